use std::f64::consts::E;

use super::fixture::*;
use crate::admission::lease::{Change, LeaseDemand, ResourceKind};
use crate::{Duration, SECOND};

fn member(pool: PoolTerms, classes: &[ClassTerms], slots: f64) -> Fixture {
    let mut fixture = Fixture::in_fleet(pool, classes, Some(FLEET));
    fixture.grant(&claim(0), &[(ResourceKind::PoolSlots, slots)]);
    fixture
}

fn lease_demand(fixture: &Fixture, claim: &Claim, kind: ResourceKind) -> LeaseDemand {
    fixture.ledger.lease_demands(fixture.moment()).remove(&resource(claim, kind)).unwrap_or_default()
}

fn wanted<const N: usize>(fixture: &Fixture, claim: &Claim, kinds: [ResourceKind; N]) -> [f64; N] {
    kinds.map(|kind| lease_demand(fixture, claim, kind).wanted())
}

#[test]
fn slots_are_asked_for_before_rates_and_grow_by_half_while_rates_are_short() {
    let request = claim(0).sized(10, 0);
    for (slots, active, waiting, expected) in
        [(3.0, 3, 0, [3.0, 0.0]), (3.0, 3, 8, [11.0, 30.0]), (20.0, 6, 8, [9.0, 80.0]), (20.0, 0, 8, [1.0, 80.0])]
    {
        let mut fixture = member(metered(50), &[class_terms(0)], slots);
        fixture.run_many(active, &request);
        let gone = fixture.wait_many(waiting + 1, &request)[0];
        fixture.apply(JournalEntry::Dismissed(gone, Dismissal::Expired));
        assert_eq!(wanted(&fixture, &request, [ResourceKind::PoolSlots, ResourceKind::PoolTokens]), expected);
    }
}

#[test]
fn a_tenants_limits_are_asked_for_first_and_only_for_waiters_that_can_start_soon() {
    let request = claim(0).by("a").under(TenantLimits { budget: hourly(99.0), ..slots(6) }).priced(0.5);
    let mut fixture = member(pool_terms(50), &[class_terms(0)], 3.0);
    fixture.run_many(3, &request);
    fixture.wait_many(20, &request);
    let kinds = [ResourceKind::TenantSlots, ResourceKind::TenantBudget, ResourceKind::PoolSlots];
    assert_eq!(wanted(&fixture, &request, kinds), [13.0, 5.0, 3.0]);
    fixture.grant(&request, &[(ResourceKind::TenantSlots, 6.0), (ResourceKind::TenantBudget, 9.0)]);
    assert_eq!(wanted(&fixture, &request, kinds), [13.0, 5.0, 6.0]);
}

#[test]
fn no_slot_is_asked_for_a_waiter_that_could_not_use_it() {
    for (terms, pause_ends, expected) in [
        (class_terms(0), Instant::ZERO, 2.0),
        (class_terms(0), at(5), 0.0),
        (ClassTerms { paused_until: at(5), ..class_terms(0) }, Instant::ZERO, 0.0),
        (ClassTerms { budget: hourly(9.0), ..class_terms(0) }, Instant::ZERO, 0.0),
    ] {
        let mut fixture = member(pool_terms(50), &[terms], 0.0);
        fixture.change(Change::Paused(POOL, crate::health::Scope::EVERYONE, pause_ends));
        fixture.wait_many(2, &claim(0).priced(1.0));
        assert_eq!(wanted(&fixture, &claim(0), [ResourceKind::PoolSlots]), [expected]);
    }
}

#[test]
fn a_contained_pool_asks_for_twice_the_slots_since_it_uses_half() {
    let mut fixture = member(PoolTerms { slowdown: Some(SLOWDOWN), ..pool_terms(50) }, &[class_terms(0)], 0.0);
    fixture.apply(JournalEntry::Staged(POOL, Stage::Contain));
    fixture.wait_many(3, &claim(0));
    assert_eq!(wanted(&fixture, &claim(0), [ResourceKind::PoolSlots]), [6.0]);
}

#[test]
fn the_lump_is_the_largest_waiter_of_the_highest_priority() {
    for (highest, other) in [(0, 1), (1, 0)] {
        let mut classes = [class_terms(5); 2];
        classes[highest].priority = 2;
        let mut fixture = member(metered(50), &classes, 20.0);
        fixture.run(&claim(highest).by("a").sized(500, 0));
        for (place, tenant, input) in [(highest, "a", 20), (highest, "a", 70), (highest, "a", 30), (other, "a", 90)] {
            fixture.wait(&claim(place).by(tenant).sized(input, 0));
        }
        ["b", "c", "d"].into_iter().for_each(|tenant| _ = fixture.wait(&claim(highest).by(tenant).sized(10, 0)));
        let LeaseDemand { lump, tiers, .. } = lease_demand(&fixture, &claim(0), ResourceKind::PoolTokens);
        let of_tenant: Vec<_> = tiers.iter().map(|tier| (tier.priority, tier.tenants[&Id::of("a")].1)).collect();
        assert_eq!((lump, of_tenant), (70.0, vec![(2, 120.0), (5, 90.0)]));
    }
}

#[test]
fn a_tier_carries_its_classes_terms_and_headroom_while_they_are_about() {
    let guarded = ClassTerms { reserve: 0.2, min_share: 0.23, ..class_terms(0) };
    let mut fixture = member(metered(50), &[guarded, guarded, guarded, class_terms(1)], 20.0);
    fixture.serve(4, &claim(0), Duration::ZERO, Settlement::UNSENT);
    fixture.serve(1, &claim(3), Duration::ZERO, Settlement::UNSENT);
    fixture.run_many(2, &claim(1));
    fixture.wait_many(3, &claim(1).sized(1, 0));
    let terms = |fixture: &Fixture, kind| {
        let tiers = lease_demand(fixture, &claim(0), kind).tiers;
        tiers.iter().map(|tier| (tier.min_share, tier.reserve, tier.headroom)).collect::<Vec<_>>()
    };
    assert_eq!(terms(&fixture, ResourceKind::PoolSlots), [(0.5, 0.4, 8.0 + 5.0)]);
    assert_eq!(terms(&fixture, ResourceKind::PoolTokens), [(0.5, 0.0, 0.0)]);
    fixture.now = at(1);
    assert_eq!(terms(&fixture, ResourceKind::PoolSlots), [(0.25, 0.2, 5.0)]);
}

#[test]
fn a_waiter_is_urgent_after_half_its_wait() {
    for (now, is_observed, urgent) in
        [(at(15) - Duration::from_micros(1), false, None), (at(15), false, Some(3)), (at(15), true, None)]
    {
        let mut fixture = member(metered(50), &[ClassTerms { is_observed, ..class_terms(3) }], 0.0);
        fixture.wait(&claim(0));
        fixture.now = now;
        assert_eq!(
            [ResourceKind::PoolSlots, ResourceKind::PoolTokens]
                .map(|kind| lease_demand(&fixture, &claim(0), kind).urgent),
            [urgent, None]
        );
    }
}

#[test]
fn refusals_are_demand_for_a_second_and_from_a_bounded_number_of_flows() {
    let mut fixture = Fixture::in_fleet(pool_terms(50), &[class_terms(0)], Some(FleetTerms { floor: 0.0, ..FLEET }));
    fixture.change(Change::Refused((0..300).map(|n| (claim(0).by(&n.to_string()), 1)).collect()));
    assert_eq!(wanted(&fixture, &claim(0), [ResourceKind::PoolSlots]), [256.0]);
    fixture.now = at(1);
    assert_eq!(wanted(&fixture, &claim(0), [ResourceKind::PoolSlots]), [0.0]);
    fixture.change(Change::Refused(vec![(claim(0), 100)]));
    fixture.now += SECOND / 2;
    fixture.change(Change::Refused(vec![(claim(0), 7)]));
    assert_eq!(wanted(&fixture, &claim(0), [ResourceKind::PoolSlots]), [(100.0 / E.sqrt() + 7.0).round()]);
}

#[test]
fn it_reports_what_its_requests_hold_and_for_how_long_they_may() {
    let request = claim(0).by("a").under(slots(9)).priced(1.5);
    let mut fixture = member(pool_terms(50), &[class_terms(0)], 9.0);
    fixture.serve(1, &request, Duration::from_secs(4), SUCCESS);
    assert_eq!(fixture.ledger.longest_hold(START), Duration::ZERO);
    fixture.run_many(2, &request);
    fixture.run(&claim(0).priced(1.0));
    let kinds = [
        ResourceKind::PoolSlots,
        ResourceKind::TenantSlots,
        ResourceKind::TenantBudget,
        ResourceKind::ClassBudget,
        ResourceKind::PoolTokens,
    ];
    assert_eq!(kinds.map(|kind| fixture.ledger.held(resource(&request, kind))), [3.0, 2.0, 3.0, 4.0, 0.0]);
    assert_eq!(
        [at(1), at(7)].map(|now| fixture.ledger.longest_hold(now)),
        [Duration::from_secs(8), Duration::from_secs(14)]
    );
}

#[test]
fn work_beyond_the_share_is_stopped_for_another_envoy_at_the_pools_pace() {
    for (slots, stopped) in [(5.0, 0), (4.0, 1), (1.0, 2)] {
        let mut fixture = member(pool_terms(50), &[ClassTerms { preemptible: true, ..class_terms(1) }], slots);
        fixture.run_many(5, &claim(0));
        let stop = |fixture: &mut Fixture| {
            fixture.ledger.victim_for_fleet(POOL, 0, START).map(|it| fixture.apply(JournalEntry::Preempted(it)))
        };
        assert_eq!((0..9).take_while(|_| stop(&mut fixture).is_some()).count(), stopped);
    }
}

#[test]
fn a_class_asks_for_the_money_that_its_refused_requests_needed() {
    let mut fixture = member(pool_terms(50), &[ClassTerms { budget: hourly(99.0), ..class_terms(0) }], 9.0);
    fixture.change(Change::Refused(vec![(claim(0).priced(1.5), 4)]));
    assert_eq!(wanted(&fixture, &claim(0), [ResourceKind::ClassBudget]), [6.0]);
}
