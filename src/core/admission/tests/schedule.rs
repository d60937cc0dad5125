use super::fixture::*;
use crate::admission::view::TicketState;
use crate::{Duration, SECOND};

fn dismissal(fixture: &mut Fixture) -> Option<Dismissal> {
    fixture.step().and_then(|step| if let JournalEntry::Dismissed(_, why) = step { Some(why) } else { None })
}

fn victim(fixture: &mut Fixture) -> Option<TicketId> {
    fixture.step().map(|step| if let JournalEntry::Preempted(ticket) = step { ticket } else { panic!("{step:?}") })
}

fn preemptible(priority: u32) -> ClassTerms {
    ClassTerms { preemptible: true, ..class_terms(priority) }
}

#[test]
fn a_class_that_is_owed_passes_only_those_beyond_their_reserve() {
    for (reserve, passes) in [(0.0, true), (0.5, false)] {
        let classes = [ClassTerms { reserve, ..class_terms(0) }, ClassTerms { min_share: 0.5, ..class_terms(1) }];
        let mut fixture = Fixture::new(pool_terms(4), &classes);
        let (owed, above) = (fixture.wait(&claim(1)), fixture.wait(&claim(0)));
        assert_eq!(fixture.next(), Some(if passes { owed } else { above }));
    }
}

#[test]
fn a_slot_that_one_class_lacks_goes_only_to_its_equals_or_to_one_that_is_owed() {
    let reserving = |priority| ClassTerms { reserve: 0.5, ..class_terms(priority) };
    for (other, starts) in
        [(reserving(1), true), (reserving(2), false), (ClassTerms { min_share: 0.5, ..reserving(2) }, true)]
    {
        let mut fixture =
            Fixture::new(pool_terms(2), &[ClassTerms { reserve: 0.1, ..class_terms(0) }, class_terms(1), other]);
        fixture.run(&claim(1));
        fixture.serve(1, &claim(0), Duration::ZERO, Settlement::UNSENT);
        let tickets = [1, 2].map(|place| fixture.wait(&claim(place)));
        assert_eq!(fixture.next(), starts.then_some(tickets[1]));
    }
}

#[test]
fn a_waiter_expires_after_its_time_and_is_sent_away_from_a_pool_that_rests_beyond_it() {
    let mut fixture = Fixture::new(pool_terms(1), &[class_terms(0)]);
    let running = fixture.run(&claim(0));
    fixture.wait(&claim(0));
    for (now, expected) in [(at(30), None), (at(30) + Duration::from_micros(1), Some(Dismissal::Expired))] {
        fixture.now = now;
        assert_eq!(dismissal(&mut fixture), expected);
    }
    fixture.now = START;
    for (rest, expected) in
        [(Duration::from_secs(30), None), (Duration::from_secs(30) + Duration::from_micros(1), Some(Dismissal::Replan))]
    {
        fixture.apply(JournalEntry::Advised { ticket: running, pause: retry_after(rest), allowances: Vec::new() });
        assert_eq!(dismissal(&mut fixture), expected);
        assert_eq!(fixture.look_again(), expected.is_none().then_some(at(30)));
    }
}

#[test]
fn a_breaker_that_opens_sends_every_waiter_to_choose_again() {
    let mut fixture = Fixture::new(pool_terms(1), &[class_terms(0)]);
    fixture.wait(&claim(0));
    fixture.serve(4, &claim(0), Duration::ZERO, Settlement { outcome: Outcome::Failure, ..SUCCESS });
    assert_eq!(dismissal(&mut fixture), Some(Dismissal::Replan));
}

#[test]
fn a_parked_flow_is_looked_at_when_its_rate_allows_or_after_a_minute() {
    let paced = TenantLimits { requests: Some(rate(6.0, 1.0)), ..TenantLimits::default() };
    for (limits, fleet, due) in [(paced, None, at(10)), (slots(1), None, at(60)), (slots(1), Some(FLEET), at(8))] {
        let (mut fixture, request) =
            (Fixture::in_fleet(pool_terms(4), &[class_terms(0)], fleet), claim(0).under(limits));
        fixture.run(&request);
        let waiter = fixture.wait(&request);
        assert_eq!(fixture.look_again(), Some(due));
        fixture.now = due;
        if fleet.is_some() {
            assert_eq!(fixture.look_again(), Some(due + Duration::from_secs(60)));
        } else if limits == paced {
            assert_eq!(fixture.next(), Some(waiter));
        }
    }
}

#[test]
fn a_waiter_waits_for_money_that_is_held_and_leaves_once_it_is_spent() {
    let (of_class, of_tenant) = (hourly(10.0), TenantLimits { budget: hourly(10.0), ..TenantLimits::default() });
    for (budget, request) in [(of_class, claim(0).priced(6.0)), (None, claim(0).under(of_tenant).priced(6.0))] {
        let mut fixture = Fixture::new(pool_terms(4), &[ClassTerms { budget, ..class_terms(0) }]);
        let running = fixture.run(&request);
        fixture.wait(&request);
        assert_eq!(fixture.next(), None);
        fixture.end(running, Settlement { cost: money(6.0), ..SUCCESS });
        assert_eq!(dismissal(&mut fixture), Some(Dismissal::Replan));
    }
}

#[test]
fn under_a_standing_queue_a_waiter_that_cannot_finish_gives_way() {
    // Requests take 10 seconds, and there is one free slot.
    for (waiters, waited, left, is_hopeless) in [(2, 2, 9, true), (1, 2, 9, false), (2, 1, 9, false), (2, 2, 10, false)]
    {
        let mut fixture = Fixture::new(pool_terms(1), &[class_terms(0)]);
        fixture.serve(9, &claim(0), Duration::from_secs(10), SUCCESS);
        fixture.wait_many(waiters, &Claim { arrived: START - waited * SECOND, deadline: at(left), ..claim(0) });
        assert_eq!(dismissal(&mut fixture), is_hopeless.then_some(Dismissal::Hopeless));
    }
}

#[test]
fn in_the_last_third_of_their_wait_waiters_stop_the_newest_work_at_the_pools_pace() {
    let mut fixture = Fixture::new(pool_terms(4), &[class_terms(0), preemptible(1), preemptible(2)]);
    let (lowest, middle) = (fixture.run_many(3, &claim(2)), fixture.run(&claim(1)));
    fixture.wait_many(3, &claim(0));
    assert_eq!((victim(&mut fixture), fixture.look_again()), (None, Some(at(20))));
    fixture.now = at(20);
    for newest in [lowest[2], lowest[1]] {
        assert_eq!(victim(&mut fixture), Some(newest));
        fixture.apply(JournalEntry::Preempted(newest));
        assert_eq!(fixture.ledger.ticket_state(newest), Some(TicketState::Preempted));
    }
    assert_eq!((victim(&mut fixture), fixture.look_again()), (None, Some(at(30))));
    assert_eq!(fixture.ledger.ticket_state(middle), Some(TicketState::Running));
}

#[test]
fn some_work_is_never_stopped_and_some_waiters_stop_none() {
    let observed = |terms| ClassTerms { is_observed: true, ..terms };
    for (classes, running, waiter, stops) in [
        ([class_terms(0), preemptible(1)], claim(1), claim(0), true),
        ([class_terms(0), class_terms(1)], claim(1), claim(0), false),
        ([class_terms(0), preemptible(0)], claim(1), claim(0), false),
        ([observed(class_terms(0)), preemptible(1)], claim(1), claim(0), false),
        ([class_terms(0), observed(preemptible(1))], claim(1), claim(0), false),
        ([class_terms(0), ClassTerms { min_share: 0.99, ..preemptible(1) }], claim(1), claim(0), false),
        ([class_terms(0), preemptible(1)], Claim { is_subrequest: true, ..claim(1) }, claim(0), false),
        ([class_terms(0), preemptible(1)], claim(1).sized(900, 0), claim(0).sized(900, 0), false),
    ] {
        let mut fixture = Fixture::new(metered(1), &classes);
        fixture.run(&running);
        fixture.wait(&waiter);
        fixture.now = at(20);
        assert_eq!(victim(&mut fixture).is_some(), stops, "{classes:?} {running:?}");
    }
}

#[test]
fn no_class_is_pushed_below_its_share_even_by_work_that_began_above_it() {
    let mut fixture = Fixture::new(pool_terms(2), &[class_terms(0), ClassTerms { min_share: 0.48, ..preemptible(1) }]);
    let tickets = fixture.run_many(2, &claim(1));
    assert_eq!(fixture.group().victim_below(0, &|_| true, START), Some((tickets[1], POOL)));
    fixture.end(tickets[0], SUCCESS);
    assert_eq!(fixture.group().victim_below(0, &|_| true, START), None);
}
