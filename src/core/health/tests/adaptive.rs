use super::sample;
use crate::health::adaptive::Adaptive;
use crate::health::outcome::{Outcome, Sample};
use crate::policy::PoolTerms;
use crate::testing::{START, pool_terms};
use crate::{Instant, MILLISECOND};

const BEFORE: Instant = Instant::from_micros(START.as_micros() - 1);

fn terms() -> PoolTerms {
    PoolTerms { min_active: Some(4), ..pool_terms(64) }
}

fn refusal(others: u32) -> Sample {
    Sample { others, ..sample(Outcome::RateLimited, START) }
}

/// On a full pool.
fn answer(first_output_ms: u64) -> Sample {
    Sample { first_output: Some((first_output_ms * MILLISECOND, 0)), others: 63, ..sample(Outcome::Success, START) }
}

/// Each sample comes the given number of times.
fn limit_after(samples: &[(u32, Sample)]) -> u32 {
    let mut adaptive = Adaptive::default();
    for (times, sample) in samples {
        (0..*times).for_each(|_| _ = adaptive.learn(&terms(), sample, START));
    }
    adaptive.limit(&terms())
}

#[test]
fn a_refusal_cuts_to_what_is_in_flight_but_at_most_by_half() {
    let mut adaptive = Adaptive::default();
    let cuts = [40, 0, 0, 0, 0, 0].map(|n| (adaptive.learn(&terms(), &refusal(n), START), adaptive.limit(&terms())));
    assert_eq!(cuts, [(true, 40), (true, 20), (true, 10), (true, 5), (true, 4), (false, 4)]);
    assert!(!adaptive.learn(&pool_terms(64), &refusal(0), START));
    assert_eq!(adaptive.limit(&pool_terms(64)), 64);
}

#[test]
fn after_thirty_successes_it_tries_steps_that_double() {
    let limits = [29, 30, 31, 32, 33, 34].map(|times| limit_after(&[(1, refusal(40)), (times, answer(100))]));
    assert_eq!(limits, [40, 41, 43, 47, 55, 64]);
}

#[test]
fn a_pool_that_never_pushed_back_follows_a_raised_max_active() {
    let mut adaptive = Adaptive::default();
    (0..30).for_each(|_| _ = adaptive.learn(&terms(), &answer(100), START));
    assert_eq!(adaptive.limit(&PoolTerms { max_active: 128, ..terms() }), 128);
}

#[test]
fn it_rises_only_on_a_success_that_filled_the_present_limit() {
    for (last, limit) in [
        (Sample { others: 39, ..answer(100) }, 41),
        (Sample { others: 38, ..answer(100) }, 40),
        (Sample { others: 0, has_waiters: true, ..answer(100) }, 41),
        (Sample { started: BEFORE, ..answer(100) }, 40),
        (Sample { outcome: Outcome::Failure, ..answer(100) }, 40),
    ] {
        assert_eq!(limit_after(&[(1, refusal(40)), (29, answer(100)), (1, last)]), limit);
    }
    assert_eq!(limit_after(&[(1, refusal(40)), (29, answer(100)), (2, answer(900)), (1, answer(100))]), 40);
}

#[test]
fn four_more_slow_answers_than_quick_ones_cut_a_quarter() {
    let usual = || (10, answer(100));
    assert_eq!(limit_after(&[usual(), (4, answer(250))]), 64);
    assert_eq!(limit_after(&[usual(), (4, answer(251))]), 48);
    assert_eq!(limit_after(&[usual(), (3, answer(251)), (1, answer(100)), (1, answer(251))]), 64);
    assert_eq!(limit_after(&[(4, sample(Outcome::Silent, START))]), 48);
    assert_eq!(limit_after(&[usual(), (1, refusal(40)), (4, Sample { started: BEFORE, ..answer(251) })]), 40);
}

#[test]
fn slowness_becomes_usual_only_where_our_load_cannot_be_its_cause() {
    let usual = || (10, answer(100));
    assert_eq!(limit_after(&[usual(), (4, Sample { others: 31, ..answer(300) })]), 64);
    assert_eq!(limit_after(&[usual(), (4, Sample { others: 32, ..answer(300) })]), 48);
    assert!(limit_after(&[usual(), (4, refusal(0)), (40, answer(300))]) > 4, "at the least limit");
    let left_over = Sample { others: 0, started: BEFORE, ..answer(300) };
    assert_eq!(limit_after(&[usual(), (1, refusal(40)), (20, left_over), (4, answer(300))]), 30);
}

#[test]
fn under_load_the_usual_time_may_fall_but_rises_only_while_it_is_new() {
    assert_eq!(limit_after(&[(10, answer(1000)), (100, answer(100)), (4, answer(400))]), 48);
    assert_eq!(limit_after(&[(10, answer(100)), (50, answer(240)), (4, answer(300))]), 48);
    assert_eq!(limit_after(&[(1, answer(100)), (3, answer(240)), (4, answer(400))]), 64);
    assert_eq!(limit_after(&[(1, answer(100)), (4, answer(300))]), 48);
}

#[test]
fn only_prompts_of_a_like_size_are_compared() {
    let sized = |ms: u64, tokens| Sample { first_output: Some((ms * MILLISECOND, tokens)), ..answer(ms) };
    for (short, long, are_alike) in [
        (0, 255, true),
        (255, 256, false),
        (256, 1023, true),
        (1023, 1024, false),
        (262_143, 262_144, false),
        (262_144, u32::MAX, true),
    ] {
        assert_eq!(limit_after(&[(10, sized(100, short)), (4, sized(900, long))]) < 64, are_alike, "{short} {long}");
    }
}
