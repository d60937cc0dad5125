use super::{ANYONE, sample};
use crate::health::Outcome::*;
use crate::health::breaker::{Breaker, Phase};
use crate::health::outcome::{Outcome, Sample};
use crate::policy::BreakerTerms;
use crate::testing::{BREAKER, START, at};
use crate::{Duration, Instant, MILLISECOND};

fn after(endings: impl IntoIterator<Item = (Outcome, Instant)>) -> Breaker {
    let mut breaker = Breaker::default();
    endings.into_iter().for_each(|(outcome, now)| breaker.end(&BREAKER, &sample(outcome, now), false, now));
    breaker
}

fn opens(outcomes: &[Outcome]) -> bool {
    after(outcomes.iter().map(|outcome| (*outcome, START))).phase(&BREAKER, START) != Phase::Normal
}

/// Probing from `at(5)`.
fn tripped() -> Breaker {
    after([(Failure, START); 4])
}

fn end_probe(breaker: &mut Breaker, outcome: Outcome, started: Instant) {
    breaker.end(&BREAKER, &Sample { is_probe: true, ..sample(outcome, started) }, false, at(6));
}

#[test]
fn it_opens_on_a_failure_that_reaches_the_rate_with_enough_samples() {
    assert!(opens(&[Failure, Overloaded, RateLimited, Silent]));
    assert!(opens(&[Success, Success, Success, Failure, Failure, Failure]));
    assert!(!opens(&[Success, Success, Success, Failure, Failure]));
    assert!(!opens(&[Failure, Failure, Failure, Success]));
    assert!(!opens(&[ClientError, OutOfTime, Abandoned, Preempted, Unsent, Failure, Failure, Failure]));
}

#[test]
fn only_failures_within_the_window_count() {
    for (times_ms, opens) in [
        ([100, 200, 300, 9_999], true),
        ([300, 3_300, 6_300, 9_300], true),
        ([7_100, 8_200, 15_300, 16_400], true),
        ([100, 200, 300, 10_000], false),
        ([100, 200, 300, 12_000], false),
        ([900, 5_000, 6_000, 11_000], false),
    ] {
        let times = times_ms.map(|ms| START + ms * MILLISECOND);
        let phase = after(times.map(|now| (Failure, now))).phase(&BREAKER, times[3]);
        assert_eq!(phase != Phase::Normal, opens, "{times_ms:?}");
    }
}

#[test]
fn it_stays_open_for_the_cooldown() {
    let mut breaker = tripped();
    assert_eq!(breaker.phase(&BREAKER, at(5) - Duration::from_micros(1)), Phase::Open { until: at(5) });
    assert!(!breaker.start(&BREAKER, ANYONE, at(5) - Duration::from_micros(1)));
    assert_eq!(breaker.phase(&BREAKER, at(5)), Phase::Probing);
}

#[test]
fn no_more_probes_go_out_than_must_still_pass() {
    let mut breaker = tripped();
    let start = |breaker: &mut Breaker| {
        assert!(!breaker.awaits_probes(&BREAKER, at(5)));
        assert!(breaker.start(&BREAKER, ANYONE, at(5)));
    };
    start(&mut breaker);
    for outcome in [Abandoned, Success] {
        start(&mut breaker);
        assert!(breaker.awaits_probes(&BREAKER, at(5)));
        end_probe(&mut breaker, outcome, at(5));
    }
    assert!(breaker.awaits_probes(&BREAKER, at(6)));
    end_probe(&mut breaker, Success, at(5));
    assert_eq!(breaker.phase(&BREAKER, at(6)), Phase::Ramping);
}

#[test]
fn a_reload_that_asks_for_fewer_probes_does_not_leave_it_waiting_for_none() {
    let mut breaker = tripped();
    breaker.start(&BREAKER, ANYONE, at(5));
    end_probe(&mut breaker, Success, at(5));
    assert!(!breaker.awaits_probes(&BreakerTerms { probes: 1, ..BREAKER }, at(6)));
}

#[test]
fn only_a_probe_of_this_episode_can_open_it_again() {
    let mut breaker = tripped();
    breaker.end(&BREAKER, &sample(Failure, at(5)), false, at(6));
    end_probe(&mut breaker, Failure, START - Duration::from_micros(1));
    assert_eq!(breaker.phase(&BREAKER, at(6)), Phase::Probing);
    end_probe(&mut breaker, Failure, START);
    assert_eq!(breaker.phase(&BREAKER, at(6)), Phase::Open { until: at(11) });
}

#[test]
fn the_ramp_grows_by_a_steady_factor_from_the_number_of_probes() {
    let mut breaker = tripped();
    assert_eq!(breaker.ramped(&BREAKER, 32, at(5)), 32);
    (0..2).for_each(|_| end_probe(&mut breaker, Success, at(5)));
    let times = [at(6), at(11), at(16), at(26) - Duration::from_micros(1), at(26)];
    assert_eq!(times.map(|now| breaker.ramped(&BREAKER, 32, now)), [2, 4, 8, 31, 32]);
    assert_eq!(breaker.ramped(&BREAKER, 1, at(6)), 1);
    assert_eq!(
        [at(26) - Duration::from_micros(1), at(26)].map(|now| breaker.phase(&BREAKER, now)),
        [Phase::Ramping, Phase::Normal]
    );
}
