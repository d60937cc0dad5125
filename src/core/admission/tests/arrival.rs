use super::fixture::*;
use crate::admission::arrival::Admission;
use crate::{Duration, SECOND};

fn full_pool(terms: ClassTerms) -> Fixture {
    let mut fixture = Fixture::new(pool_terms(1), &[terms]);
    fixture.run(&claim(0));
    fixture
}

#[test]
fn a_deadline_before_the_quickest_first_output_is_refused_at_once() {
    let mut fixture = Fixture::new(pool_terms(1), &[class_terms(0)]);
    fixture.serve(8, &claim(0), Duration::ZERO, Settlement { first_output: Some(Duration::from_secs(2)), ..SUCCESS });
    assert_eq!(fixture.ledger.quickest_output(&claim(0), START), Duration::from_secs(2));
    assert!(fixture.starts(&Claim { deadline: at(2), ..claim(0) }));
    assert_eq!(
        fixture.refusal(&Claim { deadline: at(2) - Duration::from_micros(1), ..claim(0) }),
        Some(Reason::DeadlineUnreachable)
    );
}

#[test]
fn a_request_that_may_not_wait_is_told_why() {
    assert_eq!(full_pool(class_terms(0)).refusal(&claim(0).until(START + Duration::from_micros(1))), None);
    assert_eq!(full_pool(class_terms(0)).refusal(&claim(0).until(START)), Some(Reason::QueueTimeout));
    assert_eq!(full_pool(ClassTerms { max_queue: 0, ..class_terms(0) }).refusal(&claim(0)), Some(Reason::QueueFull));

    let mut money_is_held = Fixture::new(pool_terms(4), &[ClassTerms { budget: hourly(10.0), ..class_terms(0) }]);
    money_is_held.run(&claim(0).priced(6.0));
    assert_eq!(money_is_held.refusal(&claim(0).priced(6.0).until(START)), Some(Reason::QueueTimeout));
}

#[test]
fn a_rate_refuses_what_it_could_not_serve_in_time_even_with_every_refund() {
    for (max_queue, request, refusal) in [
        (9, claim(0).sized(800, 0), None),
        (9, claim(0).sized(801, 0), Some(Reason::RateLimited)),
        (0, claim(0).sized(1, 0), Some(Reason::RateLimited)),
        (9, claim(0).sized(1, 0).until(START), Some(Reason::RateLimited)),
    ] {
        let mut fixture = Fixture::new(metered(4), &[ClassTerms { max_queue, ..class_terms(0) }]);
        fixture.run(&claim(0).sized(500, 500));
        assert_eq!(fixture.refusal(&request), refusal);
    }
}

#[test]
fn a_pause_refuses_only_what_cannot_outwait_it() {
    for (paused_until, max_queue, refusal) in [
        (at(30), 9, None),
        (at(30) + Duration::from_micros(1), 9, Some(Reason::Paused)),
        (at(1), 0, Some(Reason::Paused)),
    ] {
        let mut fixture = Fixture::new(pool_terms(1), &[ClassTerms { paused_until, max_queue, ..class_terms(0) }]);
        assert_eq!(fixture.refusal(&claim(0)), refusal);
    }
}

#[test]
fn a_full_queue_takes_a_quieter_tenant_in_place_of_the_busiest() {
    let of = |tenant, bytes| Claim { bytes, ..claim(0).by(tenant) };
    for (max_queue, overflow) in [(3, 0), (9, 101)] {
        let mut fixture = full_pool(ClassTerms { max_queue, ..class_terms(0) });
        let last = fixture.wait_many(3, &of("busy", 300))[2];
        assert_eq!(fixture.refusal(&of("busy", 100)), (max_queue == 3).then_some(Reason::QueueFull));
        assert_eq!(fixture.refusal(&of("busy", overflow)), Some(Reason::QueueFull));
        assert_eq!(fixture.refusal(&of("quiet", 1001)), Some(Reason::QueueFull));
        let crowds_out = |verdict| matches!(verdict, Admission::After(JournalEntry::Dismissed(it, Dismissal::Crowded)) if it == last);
        assert!(crowds_out(fixture.verdict(&of("quiet", overflow))));
        assert_eq!(crowds_out(fixture.verdict(&of("quiet", 1000))), max_queue == 3);
    }
}

/// One slot, which waiters have taken in turn for a second each. Their first output came after half a second.
fn draining(classes: &[ClassTerms], last: &Claim, waiters: u32) -> Fixture {
    let mut fixture = Fixture::new(pool_terms(1), classes);
    fixture.now = START - Duration::from_secs(20);
    for ticket in fixture.wait_many(20, &claim(0)) {
        fixture.apply(JournalEntry::Started(ticket, ONLY));
        fixture.now += SECOND;
        fixture.end(ticket, Settlement { first_output: Some(SECOND / 2), ..SUCCESS });
    }
    fixture.run(last);
    fixture.wait_many(waiters, &claim(0));
    fixture
}

#[test]
fn a_measured_queue_refuses_early_what_would_miss_its_deadline_or_twice_its_wait() {
    const LATE: Option<Reason> = Some(Reason::DeadlineUnreachable);
    for (waiters, if_wait_is_missed) in [(7, None), (8, LATE)] {
        let mut fixture = draining(&[class_terms(0)], &claim(0), waiters);
        let turn = fixture.ledger.forecast(&claim(0), fixture.moment()).unwrap().for_turn;
        let by = |deadline| Claim { deadline: START + turn + deadline, ..claim(0) };
        assert_eq!(
            [SECOND / 2, SECOND / 2 - Duration::from_micros(1)].map(|left| fixture.refusal(&by(left))),
            [None, LATE]
        );
        let waits =
            [turn / 2, turn / 2 - Duration::from_micros(1)].map(|wait| fixture.refusal(&claim(0).until(START + wait)));
        assert_eq!(waits, [None, if_wait_is_missed]);
    }
}

#[test]
fn no_forecast_refuses_while_it_is_a_guess_or_work_can_be_stopped() {
    let hurried = claim(0).until(at(1));
    let mut unmeasured = full_pool(class_terms(0));
    unmeasured.wait_many(20, &claim(0));
    assert_eq!(unmeasured.refusal(&hurried), None);
    let classes = [class_terms(0), ClassTerms { preemptible: true, ..class_terms(1) }];
    assert_eq!(draining(&classes, &claim(1), 20).refusal(&hurried), None);
}

#[test]
fn while_a_bucket_fills_for_a_waiter_only_those_above_it_may_draw() {
    for (min_share, reserve, starts) in [(0.0, 0.0, true), (0.9, 0.0, false), (0.9, 0.5, true)] {
        let waiting = ClassTerms { min_share, ..class_terms(1) };
        let classes = [ClassTerms { reserve, ..class_terms(0) }, waiting, class_terms(1), class_terms(2)];
        let mut fixture = Fixture::new(metered(9), &classes);
        fixture.wait(&claim(1).sized(100, 0));
        fixture.now = at(20);
        fixture.run(&claim(3).sized(950, 0));
        assert_eq!([0, 2, 3].map(|place| fixture.starts(&claim(place).sized(1, 0))), [starts, false, false]);
    }
}

#[test]
fn a_newcomer_does_not_pass_its_own_tenants_parked_waiter() {
    let limits = TenantLimits { tokens: Some(rate(600.0, 1000.0)), ..TenantLimits::default() };
    let (mut fixture, of) =
        (Fixture::new(pool_terms(4), &[class_terms(0)]), |input| claim(0).under(limits).sized(input, 0));
    fixture.run(&of(900));
    fixture.wait(&of(200));
    assert_eq!([of(1), claim(0).by("other")].map(|request| fixture.starts(&request)), [false, true]);
}

#[test]
fn all_queues_share_one_bound_and_the_largest_gives_way() {
    let classes = [0, 1].map(|priority| ClassTerms { max_bytes_in_all: 1000, ..class_terms(priority) });
    for (flooding, other) in [(0, 1), (1, 0)] {
        let sized = |class| Claim { bytes: 100, ..claim(class) };
        let mut fixture = Fixture::new(pool_terms(1), &classes);
        fixture.run(&claim(0));
        fixture.wait_many(10, &sized(flooding));
        assert_eq!(fixture.refusal(&sized(flooding)), Some(Reason::QueueFull));
        for _ in 0..5 {
            let now = fixture.moment();
            let Admission::After(dismissal) = fixture.ledger.judge(&sized(other), now) else { panic!("none gave way") };
            fixture.ledger.apply(now, dismissal);
            fixture.wait_many(1, &sized(other));
        }
        assert_eq!([0, 1].map(|it| fixture.ledger.queued_first_for(POOL, class(it)).0), [5, 5]);
        assert_eq!([0, 1].map(|it| fixture.refusal(&sized(it))), [Some(Reason::QueueFull); 2]);
    }
}
