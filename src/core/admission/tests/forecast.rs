use super::fixture::*;
use crate::admission::forecast::Forecast;
use crate::{Duration, SECOND};

fn forecast(fixture: &Fixture, claim: &Claim) -> Forecast {
    fixture.ledger.forecast(claim, fixture.moment()).unwrap()
}

/// Its two slots are taken, and each is held for four seconds.
fn busy(terms: PoolTerms, classes: &[ClassTerms]) -> Fixture {
    let mut fixture = Fixture::new(terms, classes);
    fixture.serve(1, &claim(0), Duration::from_secs(4), SUCCESS);
    fixture.run_many(2, &claim(0));
    fixture
}

#[test]
fn classes_above_go_first_as_far_as_a_min_share_lets_them() {
    // With its margin the share is a quarter: three pass for each of its own four.
    for (min_share, above, passing) in [(0.0, 20, 20), (0.23, 20, 12), (0.23, 5, 5)] {
        let classes = [class_terms(0), ClassTerms { min_share, ..class_terms(1) }, class_terms(2)];
        let mut fixture = busy(metered(2), &classes);
        fixture.wait_many(above, &claim(0).sized(300, 0));
        fixture.wait_many(3, &claim(1).sized(200, 0));
        fixture.wait_many(7, &claim(2).sized(900, 0));
        let forecast = forecast(&fixture, &claim(1).sized(50, 0));
        assert_eq!((forecast.ahead, forecast.is_measured), (3 + passing, false));
        assert_near(seconds(forecast.for_turn), f64::from(4 + passing) * 2.0);
        assert_near(seconds(forecast.for_rates), f64::from(passing * 300 + 650 - 1000) / 10.0);
    }
}

#[test]
fn other_tenants_count_by_their_turns() {
    let mut fixture = busy(pool_terms(2), &[class_terms(0)]);
    fixture.wait_many(2, &claim(0).by("own"));
    fixture.wait_many(9, &claim(0).by("other"));
    assert_eq!(forecast(&fixture, &claim(0).by("own")).ahead, 2 + 3);
}

/// Nine waiters have started over 45 seconds.
fn measured() -> Fixture {
    let mut fixture = busy(pool_terms(2), &[class_terms(0), class_terms(1)]);
    let tickets = fixture.wait_many(9, &claim(1));
    fixture.now = at(45);
    for ticket in tickets {
        fixture.apply(JournalEntry::Started(ticket, ONLY));
        fixture.end(ticket, Settlement::UNSENT);
    }
    fixture
}

#[test]
fn a_measured_drain_rate_already_allows_for_the_classes_above() {
    let mut fixture = measured();
    fixture.wait_many(5, &claim(0));
    fixture.wait_many(2, &claim(1));
    let (gap, _) = fixture.queue(1).traffic.drain_gap(2e6, true, fixture.now);
    let forecast = forecast(&fixture, &claim(1));
    assert!(forecast.is_measured && gap > 4e6);
    assert_near(forecast.for_turn.as_micros_f64(), 3.0 * gap);
}

#[test]
fn time_counts_against_the_drain_rate_only_while_some_wait() {
    for (waiters, turn) in [(0, 2.0), (1, 2.0 * (2.0 + 10.0 / 2.0))] {
        let mut fixture = busy(pool_terms(2), &[class_terms(0)]);
        fixture.wait_many(waiters, &claim(0));
        fixture.now = at(10);
        assert_near(seconds(forecast(&fixture, &claim(0)).for_turn), turn);
        let passer_by = fixture.wait(&claim(0));
        fixture.end(passer_by, Settlement::UNSENT);
        assert_near(seconds(forecast(&fixture, &claim(0)).for_turn), turn);
    }
}

#[test]
fn a_tenant_at_its_own_limit_waits_for_its_own_requests_and_slows_no_one_else() {
    let (mut fixture, limited) = (measured(), claim(1).by("limited").under(slots(2)).until(at(90)));
    fixture.run_many(2, &limited);
    fixture.wait_many(4, &limited);
    fixture.step();
    for (request, turn) in [(limited, 5.0 * 4.0 / 2.0), (claim(1), 2.0)] {
        let forecast = forecast(&fixture, &request);
        assert_eq!((seconds(forecast.for_turn), forecast.is_measured), (turn, false));
    }
}

#[test]
fn a_wait_that_the_tenants_limit_sets_is_not_a_measured_one() {
    let (mut fixture, limited) = (measured(), claim(1).by("limited").under(slots(1)));
    fixture.wait(&claim(1).by("limited").until(at(90)));
    fixture.serve(1, &claim(1).by("limited"), Duration::from_secs(40), SUCCESS);
    fixture.run(&limited);
    let forecast = forecast(&fixture, &limited);
    assert_eq!((seconds(forecast.for_turn), forecast.is_measured), (2.0 * 40.0, false));
}

#[test]
fn a_pause_adds_to_the_turn_and_a_full_queue_makes_a_wait_endless() {
    for (paused_until, max_queue, wait) in
        [(Instant::ZERO, 0, Duration::ZERO), (at(7), 1, Duration::from_secs(7) + SECOND / 2), (at(7), 0, Duration::MAX)]
    {
        let fixture = Fixture::new(pool_terms(2), &[ClassTerms { paused_until, max_queue, ..class_terms(0) }]);
        assert_eq!(fixture.ledger.expected_wait(&claim(0), fixture.moment()), wait);
    }
}
