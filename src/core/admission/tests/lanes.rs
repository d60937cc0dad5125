use super::desk::*;
use crate::admission::lanes::{Bulk, Lanes};
use crate::time::Duration;

fn of(tenant: &str, weight: f32) -> Claim {
    Claim { weight, rank: 1, ..claim(0).by(tenant) }
}

/// Returns the last ticket.
fn add(lanes: &mut Lanes, count: u32, claim: &Claim) -> TicketId {
    let first = u64::from(lanes.waiting());
    (first..first + u64::from(count)).for_each(|number| lanes.add_waiter(claim, TicketId(number)));
    TicketId(first + u64::from(count) - 1)
}

fn with(waiters: &[(u32, &Claim)]) -> Lanes {
    let mut lanes = Lanes::default();
    waiters.iter().for_each(|(count, claim)| _ = add(&mut lanes, *count, claim));
    lanes
}

fn ahead(lanes: &Lanes, claim: &Claim) -> (f64, f64) {
    lanes.ahead_of(claim, |hold| hold.unwrap_or(10.0))
}

/// A lane that is never served. How many of it would go first shows another tenant's count of work.
fn with_yardstick() -> Lanes {
    with(&[(100, &of("yardstick", 1.0))])
}

fn count_of_work(lanes: &Lanes, claim: &Claim) -> f64 {
    lanes.ahead_of(&Claim { rank: 0, ..claim.clone() }, |_| 1.0).1 - 1.0
}

#[test]
fn turns_follow_weights_and_pass_a_parked_lane_by() {
    let (light, heavy) = (of("light", 1.0), of("heavy", 3.0));
    let mut lanes = with(&[(10, &light), (10, &heavy)]);
    let turns = [(); 8].map(|()| {
        let ticket = lanes.head().unwrap();
        let claim = if ticket.0 < 10 { &light } else { &heavy };
        lanes.start(claim, 3.0);
        lanes.remove_waiter(claim, ticket);
        ticket.0
    });
    assert_eq!(turns, [0, 10, 11, 12, 1, 13, 14, 15]);
    lanes.set_parked(light.tenant, true);
    assert_eq!((lanes.head(), lanes.waiting(), lanes.contending()), (Some(TicketId(16)), 12, 4));
}

#[test]
fn work_is_charged_as_an_estimate_and_only_finished_work_raises_the_level() {
    let (mut lanes, busy, newcomer) = (with_yardstick(), of("busy", 2.0), of("newcomer", 1.0));
    let ticket = add(&mut lanes, 1, &busy);
    lanes.start(&busy, 20.0);
    assert_eq!(count_of_work(&lanes, &busy), 10.0);
    lanes.end(&busy, 20.0, 50.0, Some(Duration::from_micros(7)), START);
    assert_eq!((count_of_work(&lanes, &busy), lanes.usual_hold(busy.tenant)), (25.0, Some(7.0)));
    lanes.start(&busy, 12.0);
    lanes.start(&busy, 8.0);
    lanes.remove_waiter(&busy, ticket);
    assert_eq!([&busy, &newcomer].map(|claim| count_of_work(&lanes, claim)), [35.0, 25.0]);
}

#[test]
fn a_leaver_moves_the_level_by_its_share_of_the_weight() {
    let (mut lanes, visitor) = (with_yardstick(), of("visitor", 3.0));
    for level in [6.0, 12.0] {
        lanes.start(&visitor, 12.0);
        lanes.end(&visitor, 12.0, 24.0, None, START);
        assert_eq!(count_of_work(&lanes, &visitor), level);
    }
}

#[test]
fn a_tenant_with_nothing_waiting_comes_back_at_the_level() {
    let (mut lanes, running, visitor) = (with_yardstick(), of("running", 1.0), of("visitor", 3.0));
    lanes.start(&running, 2.0);
    lanes.start(&visitor, 24.0);
    lanes.end(&visitor, 24.0, 24.0, None, START);
    assert_eq!(count_of_work(&lanes, &running), 6.0);
}

#[test]
fn time_held_back_by_its_own_limits_earns_a_tenant_nothing() {
    for (held, count) in [(of("held", 2.0).under(slots(1)), 26.0), (of("held", 2.0), 10.0)] {
        let (mut lanes, visitor) = (with_yardstick(), of("visitor", 3.0));
        add(&mut lanes, 1, &held);
        lanes.start(&held, 8.0);
        lanes.start(&visitor, 180.0);
        lanes.end(&visitor, 180.0, 180.0, None, START);
        lanes.start(&held, 12.0);
        assert_eq!(count_of_work(&lanes, &held), count, "the level is 30");
    }
}

#[test]
fn only_a_tenant_with_more_than_the_newcomer_would_have_is_crowded_out() {
    let (many, large) = (Claim { bytes: 10, ..of("many", 1.0) }, Claim { bytes: 40, ..of("large", 1.0) });
    let mut lanes = with(&[(4, &many), (2, &large)]);
    assert_eq!(lanes.crowder(&large, Bulk::Requests), Some(TicketId(3)));
    let by_bytes = [39, 40].map(|bytes| lanes.crowder(&Claim { bytes, ..many.clone() }, Bulk::Bytes));
    assert_eq!(by_bytes, [Some(TicketId(5)), None]);
    lanes.remove_waiter(&many, TicketId(0));
    assert_eq!(lanes.crowder(&large, Bulk::Requests), None);
}

#[test]
fn a_tenants_own_waiters_are_counted_by_deadline_and_guessed_at_beyond_sixteen() {
    for (waiters, rank, expected) in
        [(5, 0, 0.0), (5, 3, 3.0), (40, 15, 15.0), (20, 19, 16.0), (40, 39, 20.0), (40, 40, 40.0)]
    {
        let mut lanes = Lanes::default();
        (1..=waiters).for_each(|rank| _ = add(&mut lanes, 1, &Claim { rank, ..claim(0) }));
        assert_eq!(ahead(&lanes, &Claim { rank, ..claim(0) }), (expected, 0.0));
    }
}

#[test]
fn others_go_first_until_they_have_had_as_much() {
    let (own, other) = (of("own", 1.5), of("other", 2.0));
    let mut lanes = with(&[(10, &other)]);
    assert_eq!(ahead(&lanes, &own), (0.0, 1.0));
    add(&mut lanes, 3, &own);
    assert_eq!(ahead(&lanes, &own), (3.0, 5.0));
    lanes.start(&other, 20.0);
    assert_eq!(ahead(&lanes, &own), (3.0, 3.0));
    lanes.start(&own, 15.0);
    assert_eq!(ahead(&lanes, &own), (3.0, 5.0));
    lanes.set_parked(other.tenant, true);
    assert_eq!(ahead(&lanes, &own), (3.0, 0.0));
}

#[test]
fn lanes_beyond_the_sixteen_longest_count_by_their_weight() {
    let (mut lanes, own) = (Lanes::default(), of("own", 2.0));
    (0..20).for_each(|n| _ = add(&mut lanes, 3, &of(&n.to_string(), 1.0)));
    lanes.start(&own, 0.0);
    assert_eq!(ahead(&lanes, &own), (0.0, 16.0 + 2.0));
    add(&mut lanes, 1, &own);
    assert_eq!(ahead(&lanes, &own), (1.0, 16.0 + 4.0));
    add(&mut lanes, 8, &own);
    for is_parked in [false, true] {
        lanes.set_parked(own.tenant, is_parked);
        assert_eq!(ahead(&lanes, &own), (9.0, 60.0));
    }
}

#[test]
fn a_lane_that_has_outlasted_two_fillings_is_expected_to_refill() {
    let (own, steady) = (of("own", 1.0), of("steady", 1.0));
    for (length, starts, expected) in [(2, 16, 2.0), (2, 17, 17.0), (10, 20, 10.0), (10, 21, 21.0)] {
        let mut lanes = with(&[(30, &own), (length, &steady)]);
        (0..starts).for_each(|_| lanes.start(&steady, 0.0));
        assert_eq!(ahead(&lanes, &own).1, expected);
        lanes.set_parked(steady.tenant, true);
        assert_eq!(ahead(&lanes, &own).1, 0.0);
    }
}
