use std::f64::consts::E;

use super::fixture::*;
use crate::admission::demand::Demand;
use crate::admission::first_outputs::FirstOutputs;
use crate::admission::traffic::Traffic;
use crate::{Duration, SECOND};

fn with_holds_of_a_second() -> Traffic {
    let mut traffic = Traffic::default();
    (0..32).for_each(|_| traffic.end(Some(SECOND), true, START));
    traffic
}

#[test]
fn a_burst_is_twice_the_peak_at_first_and_then_one_above_a_fading_peak() {
    let (mut new, mut known) = (Traffic::default(), with_holds_of_a_second());
    assert_eq!(new.burst(START), 1.0);
    for traffic in [&mut new, &mut known] {
        [10, 3].into_iter().for_each(|crowd| traffic.arrive(crowd, 0, START));
    }
    assert_eq!([new.burst(at(50)), known.burst(START)], [20.0, 11.0]);
    assert_near(known.burst(at(50)), 10.0 / E + 1.0);
}

#[test]
fn a_class_has_gone_after_twenty_of_its_gaps_within_bounds_set_by_its_holds() {
    assert!(Traffic::default().has_gone(START));
    for (arrivals, gap, timeout) in
        [(1u64, Duration::ZERO, 40), (20, SECOND / 10, 4), (20, SECOND, 20), (20, Duration::from_secs(6), 100)]
    {
        let mut traffic = with_holds_of_a_second();
        (0..arrivals).rev().for_each(|n| traffic.arrive(1, 0, at(200) - n * gap));
        let gone = |traffic: &Traffic, since: u64| {
            [0, 1].map(Duration::from_micros).map(|late| traffic.has_gone(at(since + timeout) + late))
        };
        assert_eq!(gone(&traffic, 200), [false, true]);
        traffic.end(None, true, at(203));
        assert_eq!(gone(&traffic, 203), [false, true]);
    }
}

#[test]
fn draws_fade_over_ten_seconds() {
    let mut traffic = Traffic::default();
    [START, at(10)].into_iter().for_each(|now| traffic.start(Demand::of(Tokens::default()), false, now));
    assert_near(traffic.drawn(at(20)).amount(Measure::Requests), (1.0 / E + 1.0) / E);
}

#[test]
fn the_drain_rate_moves_from_a_guess_to_what_was_measured_while_some_waited() {
    const KEPT: f64 = 63.0 / 64.0;
    let mut traffic = Traffic::default();
    let gap = |traffic: &Traffic, has_waiters, now| traffic.drain_gap(4e6, has_waiters, now).0 / 1e6;
    traffic.advance(false, START);
    assert_eq!([false, true].map(|has_waiters| gap(&traffic, has_waiters, at(6))), [4.0, 7.0]);
    (0..2).for_each(|_| traffic.start(Demand::default(), true, at(6)));
    let (time, starts) = (6.0 * KEPT * KEPT, KEPT + 1.0);
    assert_near(gap(&traffic, true, at(6)), (time + 8.0) / (starts + 2.0));
    assert_near(gap(&traffic, false, at(126)), (time / E + 8.0) / (starts / E + 2.0));
    let measured_from = (3..20).find(|_| {
        traffic.start(Demand::default(), true, at(6));
        traffic.drain_gap(0.0, true, at(6)).1
    });
    assert_eq!(measured_from, Some(9));
}

#[test]
fn first_outputs_speak_only_for_calls_of_their_own_kind() {
    let (mut known, stream) = (FirstOutputs::default(), claim(0).sized(100, 50));
    let (plain, embedding) = (Claim { streams: false, ..stream.clone() }, Claim { streams: false, ..claim(0) });
    for call in [&stream, &plain] {
        (0..8).for_each(|_| known.add(call, SECOND, START));
    }
    let other_model = Claim { model_name: Id::of("other"), ..stream.clone() };
    let others = [plain, embedding, other_model, stream.clone().by("other"), stream.clone().sized(9000, 50)];
    assert_eq!(
        (known.quickest(&stream, START), others.map(|it| known.quickest(&it, START))),
        (SECOND, [Duration::ZERO; 5])
    );
}
