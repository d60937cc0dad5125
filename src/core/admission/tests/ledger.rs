use super::fixture::*;
use crate::admission::entry::Label;
use crate::admission::idempotency::IdempotencyKey;
use crate::health::Timed;
use crate::{Duration, SECOND};

#[test]
fn a_newcomer_takes_the_lowest_free_queue_number_and_a_leaver_is_charged_all_it_held() {
    let mut fixture = Fixture::new(metered(4), &[ClassTerms { budget: hourly(10.0), ..class_terms(0) }]);
    let key = |holder| IdempotencyKey::new("tenant", "name", "/", b"", holder);
    let request = Claim { key: Some(Box::new(key(1))), ..claim(0).sized(100, 50).priced(4.0) };
    fixture.run(&request);
    for entry in [
        JournalEntry::Joined { loaded_at: START },
        JournalEntry::Left(MemberId(0)),
        JournalEntry::Joined { loaded_at: START },
    ] {
        fixture.apply(entry);
    }
    fixture.apply(JournalEntry::Beat(MemberId(2)));
    let members: Vec<_> =
        fixture.ledger.members().map(|(id, member)| (id.0, member.queue_number, member.beats)).collect();
    assert_eq!(members, [(1, 1, 0), (2, 0, 1)]);
    assert_eq!([0, 1, 3].map(|id| fixture.ledger.has_left(MemberId(id))), [true, false, false]);
    assert_eq!(fixture.ledger.remaining_budget(&request, HOUR), Some(money(6.0)));
    assert_eq!(fixture.pool().buckets.iter().map(|bucket| bucket.remaining(START)).sum::<f64>(), 850.0);
    assert_eq!(fixture.ledger.check_key(&key(2), START).unwrap_err().reason, Reason::DuplicateRequest);
}

#[test]
fn the_policy_loaded_last_holds_and_a_class_stays_while_a_worker_or_a_request_needs_it() {
    let mut fixture = Fixture::new(pool_terms(4), &[class_terms(0), class_terms(1), class_terms(2)]);
    fixture.load(at(2), pool_terms(8), &[class_terms(5)], Some(FLEET));
    fixture.load(at(1), pool_terms(6), &[class_terms(7)], None);
    assert_eq!(
        (fixture.pool().terms.max_active, fixture.queue(0).terms.priority, fixture.lease().terms),
        (8, 5, FLEET)
    );
    assert_eq!(fixture.group().queues.len(), 3);
    fixture.apply(JournalEntry::Joined { loaded_at: at(2) });
    fixture.apply(JournalEntry::Left(MemberId(0)));
    fixture.apply(JournalEntry::Arrived { owner: MemberId(1), claim: Box::new(claim(1)), mode: ArrivalMode::Starts });
    fixture.load(at(2), pool_terms(8), &[class_terms(5)], None);
    assert_eq!(fixture.group().queues.iter().map(|queue| queue.class).collect::<Vec<_>>(), [class(1), class(0)]);
}

#[test]
fn it_is_at_rest_only_when_nothing_at_all_is_held() {
    let leaks: [fn(&mut Fixture); 7] = [
        |fixture| {
            let ticket = fixture.wait(&claim(0));
            fixture.apply(JournalEntry::Dismissed(ticket, Dismissal::Expired));
        },
        |fixture| fixture.ledger.groups.pool_mut(POOL).unwrap().active = 1,
        |fixture| fixture.ledger.groups.pool_mut(POOL).unwrap().stopping = 1,
        |fixture| fixture.ledger.groups.of_mut(POOL).unwrap().queues[0].active = 1,
        |fixture| fixture.ledger.accounts.edit(&claim(0).under(slots(1)), START, |account| account.active = 1),
        |fixture| {
            fixture.ledger.accounts.edit(&claim(0).under(slots(1)), START, |account| account.balance.hold(money(1.0)))
        },
        |fixture| fixture.ledger.class_balances.get_or_default(class(0)).hold(money(1.0)),
    ];
    for leak in leaks {
        let mut fixture = Fixture::new(pool_terms(4), &[class_terms(0)]);
        fixture.serve(1, &claim(0).under(slots(1)).priced(1.0), Duration::ZERO, SUCCESS);
        assert!(fixture.ledger.is_at_rest());
        leak(&mut fixture);
        assert!(!fixture.ledger.is_at_rest());
    }
}

#[test]
fn it_shows_how_many_wait_and_since_when() {
    let mut fixture = Fixture::new(pool_terms(2), &[class_terms(0), class_terms(1)]);
    fixture.run_many(2, &claim(0));
    let arrivals = [(0, 1), (0, 5), (0, 4), (1, 3)];
    let tickets = arrivals.map(|(place, second)| fixture.wait(&Claim { arrived: at(second), ..claim(place) }));
    fixture.end(tickets[0], Settlement::UNSENT);
    assert_eq!(fixture.ledger.queued(POOL, class(0)), (2, Some(at(4))));
    assert_eq!(fixture.ledger.waiters(POOL), (3, Some(at(3))));
    assert_eq!((fixture.ledger.active(POOL), fixture.ledger.class_at(POOL, class(0), START)), (2, (2, false)));
    assert_eq!(fixture.queue(0).traffic.burst(START), 2.0 * 5.0);
}

#[test]
fn a_slow_first_output_counts_once_and_moves_the_pool_up_its_ladder() {
    let mut fixture = Fixture::new(PoolTerms { slowdown: Some(SLOWDOWN), ..pool_terms(4) }, &[class_terms(0)]);
    assert_eq!(fixture.ledger.timeout(&claim(0)), Some(Duration::from_secs(2)));
    for (second, due) in [(0, None), (0, None), (8, None), (8, None), (8, Some((POOL, Stage::Contain)))] {
        fixture.now = at(second);
        let ticket = fixture.run(&Claim { streams: false, ..claim(0) });
        fixture.apply(JournalEntry::Timed(ticket, Timed::Never));
        fixture.end(ticket, SUCCESS);
        assert_eq!(fixture.ledger.due_stage(fixture.now), due);
    }
    let view = |fixture: &Fixture| {
        let ledger = &fixture.ledger;
        (ledger.is_any_pool_slow(), ledger.force(POOL, Stage::Contain, at(12)), ledger.wants_probe(POOL, at(12)))
    };
    assert_eq!(view(&fixture), (false, 0.0, false));
    fixture.apply(JournalEntry::Staged(POOL, Stage::Contain));
    assert_eq!(view(&fixture), (true, 1.0, true));
}

#[test]
fn first_tries_earn_retries() {
    let mut fixture = Fixture::new(pool_terms(4), &[class_terms(0)]);
    fixture.run(&Claim { retry: Some(crate::admission::RetryRole::Earns(2.0)), ..claim(0) });
    let retries = (1..20).find(|_| {
        fixture.apply(JournalEntry::Retried { class: class(0), tenant: Id::NONE });
        !fixture.ledger.has_retry_left(class(0), Id::NONE, START)
    });
    assert_eq!(retries, Some(5 + 2));
}

#[test]
fn each_label_has_its_own_names() {
    let mut fixture = Fixture::new(pool_terms(4), &[class_terms(0)]);
    ["a", "b", "a"].into_iter().for_each(|name| fixture.apply(JournalEntry::Labelled(Label::Tenant, Id::of(name))));
    let of = |label| (fixture.ledger.labelled(label), fixture.ledger.is_labelled(label, Id::of("a")));
    assert_eq!([Label::Tenant, Label::Model].map(of), [(2, true), (0, false)]);
}

#[test]
fn the_end_of_a_request_sets_the_time_and_teaches_a_usage_estimate() {
    let mut fixture = Fixture::new(pool_terms(4), &[class_terms(0)]);
    fixture.serve(1, &claim(0), SECOND, Settlement { input: 70, sample: Some((50, 1)), ..SUCCESS });
    assert_eq!(
        (fixture.ledger.now(), fixture.ledger.usage_estimates().usual_input(class(0), Id::NONE)),
        (fixture.moment(), Some(70.0))
    );
}
