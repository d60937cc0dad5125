use super::desk::*;
use crate::admission::fact::Label;
use crate::admission::idempotency::Key;
use crate::health::Timed;
use crate::time::{Duration, SECOND};

#[test]
fn a_newcomer_takes_the_lowest_free_seat_and_a_leaver_is_charged_all_it_held() {
    let mut desk = Desk::new(metered(4), &[ClassTerms { budget: hourly(10.0), ..class_terms(0) }]);
    let key = |holder| Key::new("tenant", "name", "/", b"", holder);
    let request = Claim { key: Some(Box::new(key(1))), ..claim(0).sized(100, 50).priced(4.0) };
    desk.run(&request);
    for fact in [Fact::Joined { loaded_at: START }, Fact::Left(MemberId(0)), Fact::Joined { loaded_at: START }] {
        desk.apply(fact);
    }
    desk.apply(Fact::Beat(MemberId(2)));
    let members: Vec<_> = desk.ledger.members().map(|(id, member)| (id.0, member.seat, member.beats)).collect();
    assert_eq!(members, [(1, 1, 0), (2, 0, 1)]);
    assert_eq!([0, 1, 3].map(|id| desk.ledger.has_left(MemberId(id))), [true, false, false]);
    assert_eq!(desk.ledger.remaining_budget(&request, HOUR), Some(money(6.0)));
    assert_eq!(desk.pool().meters.iter().map(|meter| meter.remaining(START)).sum::<f64>(), 850.0);
    assert_eq!(desk.ledger.check_key(&key(2), START).unwrap_err().reason, Reason::DuplicateRequest);
}

#[test]
fn the_policy_loaded_last_holds_and_a_class_stays_while_a_worker_or_a_request_needs_it() {
    let mut desk = Desk::new(pool_terms(4), &[class_terms(0), class_terms(1), class_terms(2)]);
    desk.load(at(2), pool_terms(8), &[class_terms(5)], Some(FLEET));
    desk.load(at(1), pool_terms(6), &[class_terms(7)], None);
    assert_eq!((desk.pool().terms.max_active, desk.queue(0).terms.priority, desk.lease().terms), (8, 5, FLEET));
    assert_eq!(desk.pool().queues.len(), 3);
    desk.apply(Fact::Joined { loaded_at: at(2) });
    desk.apply(Fact::Left(MemberId(0)));
    desk.apply(Fact::Arrived { owner: MemberId(1), claim: Box::new(claim(1)), entry: Entry::Starts });
    desk.load(at(2), pool_terms(8), &[class_terms(5)], None);
    assert_eq!(desk.pool().queues.iter().map(|queue| queue.class).collect::<Vec<_>>(), [class(1), class(0)]);
}

#[test]
fn it_is_at_rest_only_when_nothing_at_all_is_held() {
    let leaks: [fn(&mut Desk); 7] = [
        |desk| {
            let ticket = desk.wait(&claim(0));
            desk.apply(Fact::Dismissed(ticket, Dismissal::Expired));
        },
        |desk| desk.ledger.pools.get_mut(&POOL).unwrap().active = 1,
        |desk| desk.ledger.pools.get_mut(&POOL).unwrap().stopping = 1,
        |desk| desk.ledger.pools.get_mut(&POOL).unwrap().queues[0].active = 1,
        |desk| desk.ledger.accounts.edit(&claim(0).under(slots(1)), START, |account| account.active = 1),
        |desk| desk.ledger.accounts.edit(&claim(0).under(slots(1)), START, |account| account.purse.hold(money(1.0))),
        |desk| desk.ledger.class_purses.entry(class(0)).or_default().hold(money(1.0)),
    ];
    for leak in leaks {
        let mut desk = Desk::new(pool_terms(4), &[class_terms(0)]);
        desk.serve(1, &claim(0).under(slots(1)).priced(1.0), Duration::ZERO, SUCCESS);
        assert!(desk.ledger.is_at_rest());
        leak(&mut desk);
        assert!(!desk.ledger.is_at_rest());
    }
}

#[test]
fn it_shows_how_many_wait_and_since_when() {
    let mut desk = Desk::new(pool_terms(2), &[class_terms(0), class_terms(1)]);
    desk.run_many(2, &claim(0));
    let arrivals = [(0, 1), (0, 5), (0, 4), (1, 3)];
    let tickets = arrivals.map(|(place, second)| desk.wait(&Claim { arrived: at(second), ..claim(place) }));
    desk.end(tickets[0], Settlement::UNSENT);
    assert_eq!(desk.ledger.queued(POOL, class(0)), (2, Some(at(4))));
    assert_eq!(desk.ledger.waiters(POOL), (3, Some(at(3))));
    assert_eq!((desk.ledger.active(POOL), desk.ledger.class_at(POOL, class(0), START)), (2, (2, false)));
    assert_eq!(desk.queue(0).traffic.burst(START), 2.0 * 5.0);
}

#[test]
fn a_slow_first_output_counts_once_and_moves_the_pool_up_its_ladder() {
    let mut desk = Desk::new(PoolTerms { slowdown: Some(SLOWDOWN), ..pool_terms(4) }, &[class_terms(0)]);
    assert_eq!(desk.ledger.patience(&claim(0)), Some(Duration::from_secs(2)));
    for (second, due) in [(0, None), (0, None), (8, None), (8, None), (8, Some((POOL, Stage::Contain)))] {
        desk.now = at(second);
        let ticket = desk.run(&Claim { streams: false, ..claim(0) });
        desk.apply(Fact::Timed(ticket, Timed::Never));
        desk.end(ticket, SUCCESS);
        assert_eq!(desk.ledger.due_stage(desk.now), due);
    }
    let view = |desk: &Desk| {
        let ledger = &desk.ledger;
        (ledger.is_any_pool_slow(), ledger.force(POOL, Stage::Contain, at(12)), ledger.wants_scout(POOL, at(12)))
    };
    assert_eq!(view(&desk), (false, 0.0, false));
    desk.apply(Fact::Staged(POOL, Stage::Contain));
    assert_eq!(view(&desk), (true, 1.0, true));
}

#[test]
fn first_tries_earn_retries() {
    let mut desk = Desk::new(pool_terms(4), &[class_terms(0)]);
    desk.run(&Claim { retry: Some(crate::admission::fact::RetryRole::Earns(2.0)), ..claim(0) });
    let retries = (1..20).find(|_| {
        desk.apply(Fact::Retried { class: class(0), tenant: Id::NONE });
        !desk.ledger.has_retry_left(class(0), Id::NONE, START)
    });
    assert_eq!(retries, Some(5 + 2));
}

#[test]
fn each_label_has_its_own_names() {
    let mut desk = Desk::new(pool_terms(4), &[class_terms(0)]);
    ["a", "b", "a"].into_iter().for_each(|name| desk.apply(Fact::Labelled(Label::Tenant, Id::of(name))));
    let of = |label| (desk.ledger.labelled(label), desk.ledger.is_labelled(label, Id::of("a")));
    assert_eq!([Label::Tenant, Label::Model].map(of), [(2, true), (0, false)]);
}

#[test]
fn the_end_of_a_request_sets_the_time_and_teaches_a_habit() {
    let mut desk = Desk::new(pool_terms(4), &[class_terms(0)]);
    desk.serve(1, &claim(0), SECOND, Settlement { input: 70, lesson: Some((50, 1)), ..SUCCESS });
    assert_eq!((desk.ledger.now(), desk.ledger.habits().usual_input(class(0), Id::NONE)), (desk.moment(), Some(70.0)));
}
