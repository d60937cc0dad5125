use super::fixture::*;
use crate::admission::arrival::Admission;
use crate::admission::lease::{Change, Granted, LeaseLine, LeaseValidity, Limit, Resource, ResourceKind};
use crate::{Duration, SECOND};

fn member(pool: PoolTerms) -> Fixture {
    Fixture::in_fleet(pool, &[class_terms(0)], Some(FLEET))
}

fn line(fixture: &Fixture, claim: &Claim, kind: ResourceKind) -> LeaseLine {
    *fixture.lease().lines.get(&resource(claim, kind)).unwrap()
}

fn funded() -> Claim {
    claim(0).by("funded").under(TenantLimits { budget: hourly(10.0), ..TenantLimits::default() })
}

fn grant(lines: Vec<(Resource, f64, f64)>, settled: Vec<u64>) -> Change {
    Change::Granted(Granted { serial: 2, members: 2, lines, settled })
}

#[test]
fn slots_fall_to_the_floor_when_validity_ends_and_rise_to_it_later() {
    for (allowed, floor, expected) in
        [(50.0, 0.25, [20, 5, 5, 5]), (2.0, 0.25, [2, 2, 2, 5]), (2.0, 0.01, [2, 1, 1, 1]), (2.0, 0.0, [2, 0, 0, 0])]
    {
        let validity = LeaseValidity { until: at(8), rises_at: at(13), floor };
        assert_eq!(
            [at(8) - Duration::from_micros(1), at(8), at(13) - Duration::from_micros(1), at(13)]
                .map(|now| validity.slots(allowed, 20, now)),
            expected
        );
    }
}

#[test]
fn a_renewal_covers_four_fifths_of_the_lease_from_when_it_was_sent() {
    let mut fixture = member(pool_terms(20));
    assert!(!fixture.lease().is_connected(START));
    fixture.grant(&claim(0), &[]);
    for (now, lapses) in [(at(3), 0), (at(10), 1)] {
        fixture.now = now;
        fixture.change(Change::Renewed(now - SECOND));
        let (lease, until) = (fixture.lease(), now + Duration::from_secs(7));
        assert_eq!([until - Duration::from_micros(1), until].map(|now| lease.is_connected(now)), [true, false]);
        assert_eq!(
            (lease.validity.rises_at, lease.validity.floor, lease.lapses),
            (until + Duration::from_secs(5), 0.25, lapses)
        );
    }
    assert_eq!(fixture.lease().pace(), SECOND / 10);
}

#[test]
fn a_reload_keeps_the_shares_unless_it_names_another_fleet() {
    for (id, slots) in [(FLEET.id, 3), (Id::of("other"), 0)] {
        let mut fixture = member(pool_terms(20));
        fixture.grant(&claim(0), &[(ResourceKind::PoolSlots, 3.0)]);
        fixture.load(at(1), pool_terms(20), &[class_terms(0)], Some(FleetTerms { id, floor: 0.1, ..FLEET }));
        assert_eq!((fixture.pool().slots(START), fixture.lease().terms.floor), (slots, 0.1));
    }
}

#[test]
fn a_rate_is_drawn_from_stock_and_corrected_at_the_end() {
    let (mut fixture, of) = (member(metered(20)), |input| claim(0).sized(input, 0));
    fixture.grant(&claim(0), &[(ResourceKind::PoolSlots, 9.0), (ResourceKind::PoolTokens, 300.0)]);
    fixture.serve(2, &of(100), Duration::ZERO, Settlement { input: 40, ..SUCCESS });
    assert_eq!([220, 221].map(|input| fixture.starts(&of(input))), [true, false]);
    fixture.wait_many(2, &of(250));
    assert_eq!(fixture.look_again(), Some(at(8)));
    assert_near(seconds(fixture.ledger.forecast(&of(260), fixture.moment()).unwrap().for_rates), 76.0);
}

#[test]
fn stock_is_not_lost_to_rounding() {
    let mut fixture = member(pool_terms(20));
    fixture.grant(&funded(), &[(ResourceKind::PoolSlots, 9.0), (ResourceKind::TenantBudget, 0.3)]);
    fixture.serve(1, &funded(), Duration::ZERO, Settlement { cost: money(0.1), ..SUCCESS });
    assert_eq!([0.2, 0.200001].map(|price| fixture.starts(&funded().priced(price))), [true, false]);
}

#[test]
fn without_validity_a_rate_is_paced_at_its_floor() {
    let of = |input| claim(0).sized(input, 0).until(at(600));
    let wait = |fixture: &Fixture| seconds(fixture.ledger.forecast(&of(100), fixture.moment()).unwrap().for_rates);
    let [mut fixture, floorless] = [0.5, 0.0].map(|floor| {
        let mut fixture = Fixture::in_fleet(metered(20), &[class_terms(0)], Some(FleetTerms { floor, ..FLEET }));
        fixture.grant(&claim(0), &[]);
        fixture.change(Change::Stranded);
        assert_eq!(fixture.starts(&of(200)), floor > 0.0);
        fixture
    });
    assert!((60.0..=120.0).contains(&wait(&floorless)));
    // A quarter of the rate is 2.5 tokens a second, from a bucket of 250.
    fixture.run(&of(200));
    assert_near(wait(&fixture), 20.0);
    fixture.wait(&of(100));
    assert_near(wait(&fixture), 20.0 + 40.0);
}

#[test]
fn a_tenant_is_held_to_its_share_of_slots_and_rates() {
    let request = claim(0).by("a").under(TenantLimits { requests: Some(rate(60.0, 60.0)), ..slots(9) });
    for (slots, requests, started) in [(2.0, 9.0, 2), (9.0, 3.0, 3)] {
        let mut fixture = member(pool_terms(20));
        fixture.grant(
            &request,
            &[
                (ResourceKind::PoolSlots, 20.0),
                (ResourceKind::TenantSlots, slots),
                (ResourceKind::TenantRequests, requests),
            ],
        );
        assert_eq!(
            (0..20).take_while(|_| fixture.starts(&request).then(|| fixture.run(&request)).is_some()).count(),
            started
        );
    }
}

#[test]
fn a_budget_counts_the_whole_fleets_spend_and_its_stock_outlives_validity() {
    let (mut fixture, budget) = (member(pool_terms(20)), resource(&funded(), ResourceKind::TenantBudget));
    fixture.grant(&funded(), &[(ResourceKind::PoolSlots, 9.0)]);
    fixture.change(grant(vec![(budget, 4.0, 3.0)], Vec::new()));
    fixture.serve(1, &funded(), Duration::ZERO, Settlement { cost: money(1.0), ..SUCCESS });
    fixture.run(&funded().priced(1.0));
    assert_eq!([HOUR, HOUR + 1].map(|hour| fixture.unspent(&funded(), hour)), [6.0, 10.0].map(money));
    assert_eq!(fixture.refusal(&funded().priced(3.1)), None);
    fixture.change(Change::Stranded);
    assert!(fixture.starts(&funded().priced(2.0)));
    let refusals = [2.1, 3.0, 3.1].map(|price| fixture.refusal(&funded().priced(price)));
    assert_eq!(refusals, [None, None, Some(Reason::StoreUnavailable)]);
}

#[test]
fn a_resumed_request_takes_back_what_it_was_charged_when_it_was_lost() {
    let mut fixture = member(pool_terms(20));
    fixture.serve(1, &funded(), Duration::ZERO, Settlement { cost: money(5.0), ..SUCCESS });
    fixture.enter(&funded().priced(2.0), ArrivalMode::Resumes);
    assert_eq!(line(&fixture, &funded(), ResourceKind::TenantBudget).used, 3.0);
}

#[test]
fn a_new_incarnation_has_no_shares_and_remembers_its_spend_as_anothers() {
    let (mut fixture, budget) = (member(pool_terms(20)), resource(&funded(), ResourceKind::TenantBudget));
    fixture.serve(1, &funded(), Duration::ZERO, Settlement { cost: money(2.0), ..SUCCESS });
    fixture.change(grant(vec![(budget, 4.0, 3.0)], Vec::new()));
    fixture.change(Change::Enrolled(Id::of("next")));
    let LeaseLine { allowed, used, elsewhere, .. } = line(&fixture, &funded(), ResourceKind::TenantBudget);
    assert_eq!((allowed, used, elsewhere, fixture.lease().heard), (0.0, 0.0, 5.0, 0));
}

#[test]
fn a_closed_budget_line_stays_until_its_spend_is_stored() {
    let mut fixture = member(pool_terms(20));
    fixture.grant(&funded(), &[]);
    let first = line(&fixture, &funded(), ResourceKind::TenantBudget).serial;
    fixture.change(Change::Closed(fixture.lease().lines.keys().copied().collect()));
    fixture.grant(&funded(), &[]);
    let second = line(&fixture, &funded(), ResourceKind::TenantBudget).serial;
    for (settled, lines, closed) in [(vec![], 2, 1), (vec![first], 2, 0), (vec![second], 1, 0)] {
        fixture.change(grant(Vec::new(), settled));
        assert_eq!((fixture.lease().lines.len(), fixture.lease().closed.len()), (lines, closed));
    }
}

#[test]
fn a_full_lease_opens_no_line_for_a_waiter_and_gives_it_no_floor() {
    let paced = |name| claim(0).by(name).under(TenantLimits { requests: Some(rate(60.0, 60.0)), ..Default::default() });
    let mut fixture = member(pool_terms(20));
    let lines = |names: std::ops::Range<usize>| names.map(|n| resource(&claim(n), ResourceKind::ClassBudget));
    let opened = |names| Change::Opened(lines(names).map(|it| (it, Limit::Budget(hourly(1.0).unwrap()))).collect());
    fixture.grant(&paced("known"), &[]);
    fixture.change(opened(0..2045));
    fixture.change(Change::Closed(lines(0..100).collect()));
    fixture.change(Change::Stranded);
    assert!(fixture.starts(&paced("new")));
    fixture.change(opened(2045..2046));
    assert_eq!(["known", "new"].map(|name| fixture.starts(&paced(name))), [true, false]);
    fixture.now = at(1);
    ["known", "new"].into_iter().for_each(|name| _ = fixture.wait(&paced(name)));
    assert_eq!(
        (fixture.lease().lines.len(), line(&fixture, &paced("known"), ResourceKind::TenantRequests).touched),
        (1948, at(1))
    );
}

#[test]
fn what_others_spent_counts_before_any_spend_here_and_stock_ends_with_its_period() {
    let mut fixture = member(pool_terms(20));
    fixture.grant(&funded(), &[(ResourceKind::PoolSlots, 9.0)]);
    fixture.change(grant(vec![(resource(&funded(), ResourceKind::TenantBudget), 4.0, 3.0)], Vec::new()));
    assert_eq!(fixture.ledger.remaining_budget(&funded(), HOUR), Some(money(7.0)));
    let starts =
        |hour| matches!(fixture.ledger.judge(&funded().priced(1.0), Moment { at: START, hour }), Admission::Start(_));
    assert_eq!([HOUR, HOUR + 1].map(starts), [true, false]);
}
