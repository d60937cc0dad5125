use super::fixture::*;
use crate::Duration;
use crate::admission::flows::{Bulk, Flows};

fn of(tenant: &str, weight: f32) -> Claim {
    Claim { weight, rank: 1, ..claim(0).by(tenant) }
}

/// Returns the last ticket.
fn add(flows: &mut Flows, count: u32, claim: &Claim) -> TicketId {
    let first = u64::from(flows.waiting());
    (first..first + u64::from(count)).for_each(|number| flows.add_waiter(claim, TicketId(number)));
    TicketId(first + u64::from(count) - 1)
}

fn with(waiters: &[(u32, &Claim)]) -> Flows {
    let mut flows = Flows::default();
    waiters.iter().for_each(|(count, claim)| _ = add(&mut flows, *count, claim));
    flows
}

fn ahead(flows: &Flows, claim: &Claim) -> (f64, f64) {
    flows.ahead_of(claim, |hold| hold.unwrap_or(10.0))
}

/// A flow that is never served. How many of it would go first shows another tenant's count of work.
fn with_yardstick() -> Flows {
    with(&[(100, &of("yardstick", 1.0))])
}

fn count_of_work(flows: &Flows, claim: &Claim) -> f64 {
    flows.ahead_of(&Claim { rank: 0, ..claim.clone() }, |_| 1.0).1 - 1.0
}

#[test]
fn turns_follow_weights_and_pass_a_parked_flow_by() {
    let (light, heavy) = (of("light", 1.0), of("heavy", 3.0));
    let mut flows = with(&[(10, &light), (10, &heavy)]);
    let turns = [(); 8].map(|()| {
        let ticket = flows.heads().next().map(|head| head.ticket).unwrap();
        let claim = if ticket.0 < 10 { &light } else { &heavy };
        flows.start(claim, 3.0);
        flows.remove_waiter(claim, ticket);
        ticket.0
    });
    assert_eq!(turns, [0, 10, 11, 12, 1, 13, 14, 15]);
    flows.set_parked(light.tenant, true);
    assert_eq!(
        (flows.heads().next().map(|head| head.ticket), flows.waiting(), flows.contending()),
        (Some(TicketId(16)), 12, 4)
    );
}

#[test]
fn work_is_charged_as_an_estimate_and_only_finished_work_raises_the_level() {
    let (mut flows, busy, newcomer) = (with_yardstick(), of("busy", 2.0), of("newcomer", 1.0));
    let ticket = add(&mut flows, 1, &busy);
    flows.start(&busy, 20.0);
    assert_eq!(count_of_work(&flows, &busy), 10.0);
    flows.end(&busy, 20.0, 50.0, Some(Duration::from_micros(7)), START);
    assert_eq!((count_of_work(&flows, &busy), flows.usual_hold(busy.tenant)), (25.0, Some(7.0)));
    flows.start(&busy, 12.0);
    flows.start(&busy, 8.0);
    flows.remove_waiter(&busy, ticket);
    assert_eq!([&busy, &newcomer].map(|claim| count_of_work(&flows, claim)), [35.0, 25.0]);
}

#[test]
fn a_leaver_moves_the_level_by_its_share_of_the_weight() {
    let (mut flows, visitor) = (with_yardstick(), of("visitor", 3.0));
    for level in [6.0, 12.0] {
        flows.start(&visitor, 12.0);
        flows.end(&visitor, 12.0, 24.0, None, START);
        assert_eq!(count_of_work(&flows, &visitor), level);
    }
}

#[test]
fn a_tenant_with_nothing_waiting_comes_back_at_the_level() {
    let (mut flows, running, visitor) = (with_yardstick(), of("running", 1.0), of("visitor", 3.0));
    flows.start(&running, 2.0);
    flows.start(&visitor, 24.0);
    flows.end(&visitor, 24.0, 24.0, None, START);
    assert_eq!(count_of_work(&flows, &running), 6.0);
}

#[test]
fn time_held_back_by_its_own_limits_earns_a_tenant_nothing() {
    for (held, count) in [(of("held", 2.0).under(slots(1)), 26.0), (of("held", 2.0), 10.0)] {
        let (mut flows, visitor) = (with_yardstick(), of("visitor", 3.0));
        add(&mut flows, 1, &held);
        flows.start(&held, 8.0);
        flows.start(&visitor, 180.0);
        flows.end(&visitor, 180.0, 180.0, None, START);
        flows.start(&held, 12.0);
        assert_eq!(count_of_work(&flows, &held), count, "the level is 30");
    }
}

#[test]
fn only_a_tenant_with_more_than_the_newcomer_would_have_is_crowded_out() {
    let (many, large) = (Claim { bytes: 10, ..of("many", 1.0) }, Claim { bytes: 40, ..of("large", 1.0) });
    let mut flows = with(&[(4, &many), (2, &large)]);
    assert_eq!(flows.crowder(&large, Bulk::Requests), Some(TicketId(3)));
    let by_bytes = [39, 40].map(|bytes| flows.crowder(&Claim { bytes, ..many.clone() }, Bulk::Bytes));
    assert_eq!(by_bytes, [Some(TicketId(5)), None]);
    flows.remove_waiter(&many, TicketId(0));
    assert_eq!(flows.crowder(&large, Bulk::Requests), None);
}

#[test]
fn a_tenants_own_waiters_are_counted_by_deadline_and_guessed_at_beyond_sixteen() {
    for (waiters, rank, expected) in
        [(5, 0, 0.0), (5, 3, 3.0), (40, 15, 15.0), (20, 19, 16.0), (40, 39, 20.0), (40, 40, 40.0)]
    {
        let mut flows = Flows::default();
        (1..=waiters).for_each(|rank| _ = add(&mut flows, 1, &Claim { rank, ..claim(0) }));
        assert_eq!(ahead(&flows, &Claim { rank, ..claim(0) }), (expected, 0.0));
    }
}

#[test]
fn others_go_first_until_they_have_had_as_much() {
    let (own, other) = (of("own", 1.5), of("other", 2.0));
    let mut flows = with(&[(10, &other)]);
    assert_eq!(ahead(&flows, &own), (0.0, 1.0));
    add(&mut flows, 3, &own);
    assert_eq!(ahead(&flows, &own), (3.0, 5.0));
    flows.start(&other, 20.0);
    assert_eq!(ahead(&flows, &own), (3.0, 3.0));
    flows.start(&own, 15.0);
    assert_eq!(ahead(&flows, &own), (3.0, 5.0));
    flows.set_parked(other.tenant, true);
    assert_eq!(ahead(&flows, &own), (3.0, 0.0));
}

#[test]
fn flows_beyond_the_sixteen_longest_count_by_their_weight() {
    let (mut flows, own) = (Flows::default(), of("own", 2.0));
    (0..20).for_each(|n| _ = add(&mut flows, 3, &of(&n.to_string(), 1.0)));
    flows.start(&own, 0.0);
    assert_eq!(ahead(&flows, &own), (0.0, 16.0 + 2.0));
    add(&mut flows, 1, &own);
    assert_eq!(ahead(&flows, &own), (1.0, 16.0 + 4.0));
    add(&mut flows, 8, &own);
    for is_parked in [false, true] {
        flows.set_parked(own.tenant, is_parked);
        assert_eq!(ahead(&flows, &own), (9.0, 60.0));
    }
}

#[test]
fn a_flow_that_has_outlasted_two_fillings_is_expected_to_refill() {
    let (own, steady) = (of("own", 1.0), of("steady", 1.0));
    for (length, starts, expected) in [(2, 16, 2.0), (2, 17, 17.0), (10, 20, 10.0), (10, 21, 21.0)] {
        let mut flows = with(&[(30, &own), (length, &steady)]);
        (0..starts).for_each(|_| flows.start(&steady, 0.0));
        assert_eq!(ahead(&flows, &own).1, expected);
        flows.set_parked(steady.tenant, true);
        assert_eq!(ahead(&flows, &own).1, 0.0);
    }
}
