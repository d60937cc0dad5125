use std::f64::consts::E;

use super::desk::*;
use crate::admission::lease::Change;
use crate::admission::lease::appetite::Appetite;
use crate::admission::lease::resource::Kind;
use crate::time::{Duration, SECOND};

fn member(pool: PoolTerms, classes: &[ClassTerms], slots: f64) -> Desk {
    let mut desk = Desk::in_fleet(pool, classes, Some(FLEET));
    desk.grant(&claim(0), &[(Kind::PoolSlots, slots)]);
    desk
}

fn appetite(desk: &Desk, claim: &Claim, kind: Kind) -> Appetite {
    desk.ledger.appetites(desk.moment()).remove(&resource(claim, kind)).unwrap_or_default()
}

fn wanted<const N: usize>(desk: &Desk, claim: &Claim, kinds: [Kind; N]) -> [f64; N] {
    kinds.map(|kind| appetite(desk, claim, kind).wanted())
}

#[test]
fn slots_are_asked_for_before_rates_and_grow_by_half_while_rates_are_short() {
    let request = claim(0).sized(10, 0);
    for (slots, active, waiting, expected) in
        [(3.0, 3, 0, [3.0, 0.0]), (3.0, 3, 8, [11.0, 30.0]), (20.0, 6, 8, [9.0, 80.0]), (20.0, 0, 8, [1.0, 80.0])]
    {
        let mut desk = member(metered(50), &[class_terms(0)], slots);
        desk.run_many(active, &request);
        let gone = desk.wait_many(waiting + 1, &request)[0];
        desk.apply(Fact::Dismissed(gone, Dismissal::Expired));
        assert_eq!(wanted(&desk, &request, [Kind::PoolSlots, Kind::PoolTokens]), expected);
    }
}

#[test]
fn a_tenants_limits_are_asked_for_first_and_only_for_waiters_that_can_start_soon() {
    let request = claim(0).by("a").under(TenantLimits { budget: hourly(99.0), ..slots(6) }).priced(0.5);
    let mut desk = member(pool_terms(50), &[class_terms(0)], 3.0);
    desk.run_many(3, &request);
    desk.wait_many(20, &request);
    let kinds = [Kind::TenantSlots, Kind::TenantBudget, Kind::PoolSlots];
    assert_eq!(wanted(&desk, &request, kinds), [13.0, 5.0, 3.0]);
    desk.grant(&request, &[(Kind::TenantSlots, 6.0), (Kind::TenantBudget, 9.0)]);
    assert_eq!(wanted(&desk, &request, kinds), [13.0, 5.0, 6.0]);
}

#[test]
fn no_slot_is_asked_for_a_waiter_that_could_not_use_it() {
    for (terms, rests_until, expected) in [
        (class_terms(0), Instant::ZERO, 2.0),
        (class_terms(0), at(5), 0.0),
        (ClassTerms { paused_until: at(5), ..class_terms(0) }, Instant::ZERO, 0.0),
        (ClassTerms { budget: hourly(9.0), ..class_terms(0) }, Instant::ZERO, 0.0),
    ] {
        let mut desk = member(pool_terms(50), &[terms], 0.0);
        desk.change(Change::Rested(POOL, crate::health::Scope::EVERYONE, rests_until));
        desk.wait_many(2, &claim(0).priced(1.0));
        assert_eq!(wanted(&desk, &claim(0), [Kind::PoolSlots]), [expected]);
    }
}

#[test]
fn a_contained_pool_asks_for_twice_the_slots_since_it_uses_half() {
    let mut desk = member(PoolTerms { slowdown: Some(SLOWDOWN), ..pool_terms(50) }, &[class_terms(0)], 0.0);
    desk.apply(Fact::Staged(POOL, Stage::Contain));
    desk.wait_many(3, &claim(0));
    assert_eq!(wanted(&desk, &claim(0), [Kind::PoolSlots]), [6.0]);
}

#[test]
fn the_lump_is_the_largest_waiter_of_the_highest_priority() {
    for (highest, other) in [(0, 1), (1, 0)] {
        let mut classes = [class_terms(5); 2];
        classes[highest].priority = 2;
        let mut desk = member(metered(50), &classes, 20.0);
        desk.run(&claim(highest).by("a").sized(500, 0));
        for (place, tenant, input) in [(highest, "a", 20), (highest, "a", 70), (highest, "a", 30), (other, "a", 90)] {
            desk.wait(&claim(place).by(tenant).sized(input, 0));
        }
        ["b", "c", "d"].into_iter().for_each(|tenant| _ = desk.wait(&claim(highest).by(tenant).sized(10, 0)));
        let Appetite { lump, tiers, .. } = appetite(&desk, &claim(0), Kind::PoolTokens);
        let of_tenant: Vec<_> = tiers.iter().map(|tier| (tier.priority, tier.tenants[&Id::of("a")].1)).collect();
        assert_eq!((lump, of_tenant), (70.0, vec![(2, 120.0), (5, 90.0)]));
    }
}

#[test]
fn a_tier_carries_its_classes_terms_and_headroom_while_they_are_about() {
    let guarded = ClassTerms { reserve: 0.2, min_share: 0.23, ..class_terms(0) };
    let mut desk = member(metered(50), &[guarded, guarded, guarded, class_terms(1)], 20.0);
    desk.serve(4, &claim(0), Duration::ZERO, Settlement::UNSENT);
    desk.serve(1, &claim(3), Duration::ZERO, Settlement::UNSENT);
    desk.run_many(2, &claim(1));
    desk.wait_many(3, &claim(1).sized(1, 0));
    let terms = |desk: &Desk, kind| {
        let tiers = appetite(desk, &claim(0), kind).tiers;
        tiers.iter().map(|tier| (tier.min_share, tier.reserve, tier.headroom)).collect::<Vec<_>>()
    };
    assert_eq!(terms(&desk, Kind::PoolSlots), [(0.5, 0.4, 8.0 + 5.0)]);
    assert_eq!(terms(&desk, Kind::PoolTokens), [(0.5, 0.0, 0.0)]);
    desk.now = at(1);
    assert_eq!(terms(&desk, Kind::PoolSlots), [(0.25, 0.2, 5.0)]);
}

#[test]
fn a_waiter_is_urgent_after_half_its_wait() {
    for (now, is_observed, urgent) in
        [(at(15) - Duration::from_micros(1), false, None), (at(15), false, Some(3)), (at(15), true, None)]
    {
        let mut desk = member(metered(50), &[ClassTerms { is_observed, ..class_terms(3) }], 0.0);
        desk.wait(&claim(0));
        desk.now = now;
        assert_eq!(
            [Kind::PoolSlots, Kind::PoolTokens].map(|kind| appetite(&desk, &claim(0), kind).urgent),
            [urgent, None]
        );
    }
}

#[test]
fn refusals_are_demand_for_a_second_and_from_a_bounded_number_of_lanes() {
    let mut desk = Desk::in_fleet(pool_terms(50), &[class_terms(0)], Some(FleetTerms { floor: 0.0, ..FLEET }));
    desk.change(Change::Refused((0..300).map(|n| (claim(0).by(&n.to_string()), 1)).collect()));
    assert_eq!(wanted(&desk, &claim(0), [Kind::PoolSlots]), [256.0]);
    desk.now = at(1);
    assert_eq!(wanted(&desk, &claim(0), [Kind::PoolSlots]), [0.0]);
    desk.change(Change::Refused(vec![(claim(0), 100)]));
    desk.now += SECOND / 2;
    desk.change(Change::Refused(vec![(claim(0), 7)]));
    assert_eq!(wanted(&desk, &claim(0), [Kind::PoolSlots]), [(100.0 / E.sqrt() + 7.0).round()]);
}

#[test]
fn it_reports_what_its_requests_hold_and_for_how_long_they_may() {
    let request = claim(0).by("a").under(slots(9)).priced(1.5);
    let mut desk = member(pool_terms(50), &[class_terms(0)], 9.0);
    desk.serve(1, &request, Duration::from_secs(4), SUCCESS);
    assert_eq!(desk.ledger.longest_hold(START), Duration::ZERO);
    desk.run_many(2, &request);
    desk.run(&claim(0).priced(1.0));
    let kinds = [Kind::PoolSlots, Kind::TenantSlots, Kind::TenantBudget, Kind::ClassBudget, Kind::PoolTokens];
    assert_eq!(kinds.map(|kind| desk.ledger.held(resource(&request, kind))), [3.0, 2.0, 3.0, 4.0, 0.0]);
    assert_eq!(
        [at(1), at(7)].map(|now| desk.ledger.longest_hold(now)),
        [Duration::from_secs(8), Duration::from_secs(14)]
    );
}

#[test]
fn work_beyond_the_share_is_stopped_for_another_envoy_at_the_pools_pace() {
    for (slots, stopped) in [(5.0, 0), (4.0, 1), (1.0, 2)] {
        let mut desk = member(pool_terms(50), &[ClassTerms { preemptible: true, ..class_terms(1) }], slots);
        desk.run_many(5, &claim(0));
        let stop =
            |desk: &mut Desk| desk.ledger.victim_for_fleet(POOL, 0, START).map(|it| desk.apply(Fact::Preempted(it)));
        assert_eq!((0..9).take_while(|_| stop(&mut desk).is_some()).count(), stopped);
    }
}

#[test]
fn a_class_asks_for_the_money_that_its_refused_requests_needed() {
    let mut desk = member(pool_terms(50), &[ClassTerms { budget: hourly(99.0), ..class_terms(0) }], 9.0);
    desk.change(Change::Refused(vec![(claim(0).priced(1.5), 4)]));
    assert_eq!(wanted(&desk, &claim(0), [Kind::ClassBudget]), [6.0]);
}
