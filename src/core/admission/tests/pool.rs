use super::fixture::*;
use crate::admission::demand::Demand;
use crate::admission::lease::ResourceKind;
use crate::health::Availability;
use crate::{Duration, SECOND};

fn ending(outcome: Outcome) -> Settlement {
    Settlement { outcome, ..SUCCESS }
}

fn credit(fixture: &Fixture) -> f64 {
    fixture.queue(0).credit(fixture.now) / 1e6
}

/// With its margin the share is a quarter.
fn sharing(max_active: u32) -> Fixture {
    Fixture::new(metered(max_active), &[ClassTerms { min_share: 0.23, ..class_terms(0) }])
}

#[test]
fn work_is_the_time_on_the_scarcest_resource() {
    let (fixture, demand) = (sharing(4), Demand::of(Tokens { input: 30, output: 0, ..Tokens::default() }));
    assert_eq!(fixture.group().work_by_kind(POOL, claim(0).sized(30, 0).need(), 8e6, START), (2e6, 3e6));
    assert_eq!([8e6, 20e6].map(|hold| fixture.group().work(&claim(0), demand, hold, START)), [3e6, 5e6]);
}

#[test]
fn a_hold_is_expected_from_the_tenant_the_class_the_pool_or_a_guess() {
    let mut fixture = Fixture::new(pool_terms(9), &[class_terms(0), class_terms(1), class_terms(2)]);
    let expected = |fixture: &Fixture, place, tenant| {
        fixture.group().expected_hold(fixture.queue(place), &claim(place).by(tenant))
    };
    fixture.serve(1, &claim(0), Duration::from_secs(9), ending(Outcome::Failure));
    assert_eq!(expected(&fixture, 0, "a"), 1e6);
    fixture.wait(&claim(0).by("a"));
    for (place, tenant, hold) in [(0, "a", 2), (0, "b", 4), (1, "b", 9)] {
        fixture.serve(1, &claim(place).by(tenant), hold * SECOND, SUCCESS);
    }
    assert_eq!([expected(&fixture, 0, "a"), expected(&fixture, 0, "c"), expected(&fixture, 2, "a")], [2e6, 3e6, 5e6]);
}

#[test]
fn credit_is_earned_only_while_waiting_and_spent_on_work_that_was_kept() {
    for (outcome, left) in [(Outcome::Success, 0.5 - 0.75), (Outcome::Preempted, 0.5)] {
        let mut fixture = sharing(4);
        let ticket = fixture.wait(&claim(0));
        fixture.now = at(2);
        assert_near(credit(&fixture), 0.5);
        fixture.apply(JournalEntry::Started(ticket, ONLY));
        fixture.now = at(5);
        assert_near(credit(&fixture), 0.5 - 0.25);
        fixture.end(ticket, ending(outcome));
        assert_near(credit(&fixture), left);
    }
}

#[test]
fn credit_and_debt_are_bounded_by_two_requests_for_each_slot_of_the_share() {
    for (input, bound) in [(0, 2.0 * 3.0 / 10.0), (20, 2.0 * 2.0)] {
        let (mut fixture, request) = (sharing(10), claim(0).sized(input, 0));
        fixture.run_many(20, &request);
        assert_near(credit(&fixture), -bound);
        let ticket = fixture.wait(&request);
        fixture.now = at(100);
        fixture.apply(JournalEntry::Started(ticket, ONLY));
        assert_near(credit(&fixture), bound);
    }
}

#[test]
fn the_end_of_a_request_times_the_pool_only_if_it_shows_when_output_came() {
    let plain = |output, cap| Claim { streams: false, tokens: Tokens { output, cap, ..Tokens::default() }, ..claim(0) };
    for (request, outcome, is_slow) in [
        (claim(0), Outcome::Silent, true),
        (claim(0), Outcome::Success, false),
        (plain(9, 0), Outcome::Success, true),
        (plain(9, 0), Outcome::Failure, false),
        (plain(9, 9), Outcome::Failure, false),
        (plain(9, 9), Outcome::OutOfTime, true),
        (plain(0, 0), Outcome::Abandoned, true),
        (plain(9, 0), Outcome::Abandoned, false),
    ] {
        let mut fixture = Fixture::new(PoolTerms { slowdown: Some(SLOWDOWN), ..pool_terms(4) }, &[class_terms(0)]);
        fixture.serve(1, &request, Duration::from_secs(3), ending(outcome));
        assert_eq!(fixture.pool().health.ladder.is_calm(), !is_slow, "{outcome:?} {request:?}");
    }
}

#[test]
fn a_pool_rests_opens_and_is_rationed_while_it_recovers() {
    let mut fixture = Fixture::new(pool_terms(4), &[class_terms(0)]);
    let availability = |fixture: &Fixture| fixture.ledger.availability(POOL, claim(0).applicant(), fixture.now);
    let tickets = fixture.run_many(4, &claim(0));
    assert_eq!(availability(&fixture), Availability::Usable);
    fixture.end(tickets[0], Settlement { pause: retry_after(Duration::from_secs(7)), ..ending(Outcome::Failure) });
    assert_eq!(availability(&fixture), Availability::Paused { until: at(7) });
    tickets[1..].iter().for_each(|ticket| fixture.end(*ticket, ending(Outcome::Failure)));
    assert_eq!(availability(&fixture), Availability::Shut { until: at(7), is_quota_spent: false });
    fixture.now = at(7);
    assert_eq!(availability(&fixture), Availability::Usable);
    let probes = fixture.run_many(2, &claim(0));
    assert_eq!(availability(&fixture), Availability::Rationed);
    probes.into_iter().for_each(|probe| fixture.apply(JournalEntry::Proved(probe)));
    assert_eq!(
        (fixture.ledger.stage(POOL, fixture.now), availability(&fixture)),
        (Stage::Ramping, Availability::Rationed)
    );
}

#[test]
fn in_a_fleet_a_refusal_shows_the_whole_pools_limit_and_shrinks_the_share_alike() {
    let terms = PoolTerms { min_active: Some(1), ..pool_terms(40) };
    let mut fixture = Fixture::in_fleet(terms, &[class_terms(0)], Some(FLEET));
    assert_eq!((fixture.pool().slots(START), fixture.pool().limit(START)), (0, 1));
    fixture.grant(&claim(0), &[(ResourceKind::PoolSlots, 10.0)]);
    let tickets = fixture.run_many(8, &claim(0));
    fixture.end(tickets[0], ending(Outcome::RateLimited));
    assert_eq!((fixture.pool().soundness(START), fixture.ledger.limit(POOL, START)), (0.7, Some(7)));
}

#[test]
fn an_adaptive_limit_is_tried_higher_for_a_waiter_but_not_on_an_empty_pool() {
    for (waiters, limit) in [(0, 20), (1, 21)] {
        let mut fixture = Fixture::new(PoolTerms { min_active: Some(1), ..pool_terms(40) }, &[class_terms(0)]);
        fixture.serve(1, &claim(0), Duration::ZERO, ending(Outcome::RateLimited));
        fixture.wait_many(waiters, &claim(0));
        (0..30).for_each(|_| fixture.serve(1, &claim(0), Duration::ZERO, SUCCESS));
        assert_eq!(fixture.ledger.limit(POOL, START), Some(limit));
    }
}
