mod adaptive;
mod breaker;
mod ladder;
mod pauses;
mod timing;

use super::Health;
use super::breaker::Phase;
use super::outcome::{Outcome, Sample};
use super::scope::Source;
use crate::policy::PoolTerms;
use crate::testing::{START, at, pool_terms};
use crate::{Id, Instant, Stage};

const ANYONE: Source = Source { key: Id::NONE, model: Id::NONE, tenant: Id::NONE };

fn sample(outcome: Outcome, started: Instant) -> Sample {
    Sample { source: ANYONE, outcome, started, is_probe: false, first_output: None, others: 0, has_waiters: false }
}

#[test]
fn the_breakers_stage_hides_the_ladders_until_the_ramp() {
    let (terms, mut health) = (pool_terms(8), Health::default());
    (0..4).for_each(|_| health.end(&terms, &sample(Outcome::Failure, at(55)), false, at(55)));
    assert_eq!([at(59), at(60)].map(|now| health.stage(&terms, now)), [Stage::Open, Stage::Probing]);
    for _ in 0..2 {
        assert!(!health.awaits_probes(&terms, at(60)));
        assert!(health.start(&terms, ANYONE, at(60)));
    }
    assert!(health.awaits_probes(&terms, at(60)));
    (0..2).for_each(|_| health.pass_probe(&terms, ANYONE, at(60), true, at(61)));
    assert_eq!(health.stage(&terms, at(61)), Stage::Ramping);
    health.ladder.move_to(Stage::Reduce, at(61));
    assert_eq!(health.stage(&terms, at(61)), Stage::Reduce);
}

#[test]
fn silence_is_excused_only_by_the_success_of_a_later_request() {
    let mut health = Health::default();
    health.end(&pool_terms(8), &sample(Outcome::Success, at(1)), false, at(3));
    health.end(&pool_terms(8), &sample(Outcome::Failure, at(2)), false, at(3));
    assert_eq!(health.excused(Outcome::Silent, START), Outcome::OutOfTime);
    assert_eq!(health.excused(Outcome::Silent, at(1)), Outcome::Silent);
    assert_eq!(health.excused(Outcome::Failure, START), Outcome::Failure);
}

#[test]
fn refusals_open_the_breaker_only_once_the_limit_cannot_fall() {
    let (terms, mut health) = (PoolTerms { min_active: Some(1), ..pool_terms(64) }, Health::default());
    let refusals = (1..20).find(|_| {
        health.end(&terms, &sample(Outcome::RateLimited, START), false, START);
        health.phase(&terms, START) != Phase::Normal
    });
    assert_eq!(refusals, Some(6 + 4), "six halvings, then `min_samples`");
}

#[test]
fn outcomes_that_an_operator_need_not_tell_apart_share_a_label() {
    assert_eq!([Outcome::Failure, Outcome::Overloaded].map(Outcome::name), ["failure"; 2]);
    assert_eq!([Outcome::Silent, Outcome::OutOfTime].map(Outcome::name), ["timeout"; 2]);
}
