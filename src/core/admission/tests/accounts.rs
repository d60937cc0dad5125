use super::fixture::*;
use crate::admission::accounts::TenantBlock;
use crate::admission::balance::{self, Funds};
use crate::policy::Payer;
use crate::{DAY, HOUR as AN_HOUR};

fn fixture() -> Fixture {
    Fixture::new(pool_terms(100), &[class_terms(0), class_terms(1)])
}

fn paced() -> TenantLimits {
    TenantLimits { tokens: Some(rate(600.0, 1000.0)), ..TenantLimits::default() }
}

fn tenant_block(fixture: &Fixture, claim: &Claim) -> Option<TenantBlock> {
    let (_, queue) = fixture.ledger.place_of(claim).unwrap();
    fixture.ledger.tenant_block(claim, queue, fixture.ledger.next_ticket(), fixture.moment())
}

#[test]
fn a_tenant_is_held_by_its_budget_then_its_slots_then_its_rate() {
    let (mut fixture, request) = (fixture(), claim(0).under(TenantLimits { budget: hourly(10.0), ..slots(2) }));
    fixture.serve(1, &request, Duration::ZERO, Settlement { cost: money(3.0), ..SUCCESS });
    fixture.run(&request.clone().priced(2.0));
    let budget = |funds| Some(TenantBlock::Budget(funds));
    let by_price = [5.0, 5.1, 7.0, 7.1].map(|price| tenant_block(&fixture, &request.clone().priced(price)));
    assert_eq!(by_price, [None, budget(Funds::Held), budget(Funds::Held), budget(Funds::Spent)]);
    assert_eq!(fixture.ledger.remaining_budget(&request, HOUR), Some(money(5.0)));
    fixture.run(&request);
    assert_eq!(tenant_block(&fixture, &request), Some(TenantBlock::Slots));
}

#[test]
fn room_is_left_for_the_tenants_foremost_waiter_in_another_queue() {
    let (mut fixture, request) = (fixture(), |place, input| claim(place).under(paced()).sized(input, 0));
    fixture.run(&request(0, 900));
    let waiter = fixture.wait(&request(0, 500));
    assert_eq!(tenant_block(&fixture, &request(0, 100)), None);
    assert_eq!(tenant_block(&fixture, &request(1, 100)), Some(TenantBlock::Rate { until: at(50) }));
    fixture.end(waiter, Settlement::UNSENT);
    assert_eq!(tenant_block(&fixture, &request(1, 100)), None);
    assert_eq!(fixture.ledger.remaining_rate(&request(1, 0), Measure::Tokens, at(3)), Some(130));
    assert_eq!(fixture.ledger.remaining_rate(&request(1, 0), Measure::Requests, at(3)), None);
}

#[test]
fn the_demand_ahead_is_that_of_waiters_of_the_same_or_a_higher_priority() {
    let mut fixture = fixture();
    let tickets =
        [(0, 10), (0, 20), (1, 400)].map(|(place, input)| fixture.wait(&claim(place).under(paced()).sized(input, 0)));
    fixture.end(tickets[0], Settlement::UNSENT);
    let account = fixture.ledger.accounts.of(Id::NONE).unwrap();
    assert_eq!([0, 1].map(|priority| account.demand_ahead(priority).amount(Measure::Tokens)), [20.0, 420.0]);
}

#[test]
fn an_account_is_forgotten_once_it_is_as_good_as_new() {
    let budget = |per| TenantLimits { budget: Some(Budget { amount: money(9.0), per }), ..TenantLimits::default() };
    for (limits, cost, kept_for) in [
        (paced(), 0.0, Duration::from_secs(50)),
        (budget(Period::Hour), 0.0, Duration::ZERO),
        (budget(Period::Hour), 1.0, AN_HOUR),
        (budget(Period::Month), 1.0, 31 * DAY),
    ] {
        let mut fixture = fixture();
        fixture.serve(
            1,
            &claim(0).under(limits),
            Duration::ZERO,
            Settlement { input: 500, cost: money(cost), ..SUCCESS },
        );
        let is_open = [0, 1].map(|late| {
            fixture.ledger.accounts.forget_idle(START + kept_for + Duration::from_micros(late));
            fixture.ledger.accounts.of(Id::NONE).is_some()
        });
        assert_eq!(is_open, [true, false], "{limits:?}");
    }
}

#[test]
fn an_account_with_a_request_is_never_forgotten() {
    for mode in [ArrivalMode::Waits, ArrivalMode::Starts] {
        let mut fixture = fixture();
        fixture.enter(&claim(0).under(slots(1)), mode);
        fixture.ledger.accounts.forget_idle(at(100_000));
        assert!(fixture.ledger.accounts.of(Id::NONE).is_some());
    }
}

#[test]
fn a_full_table_has_room_only_for_the_tenants_in_it() {
    let mut fixture = fixture();
    let opened = (1..30_000).find(|n| {
        fixture.ledger.accounts.prepare(&claim(0).by(&n.to_string()).under(slots(1)), START);
        !fixture.ledger.has_account_room(Id::of("new"))
    });
    assert_eq!(opened, Some(20_000));
    assert!(fixture.ledger.has_account_room(Id::of("7")));
}

#[test]
fn an_override_of_a_tenants_limits_reaches_its_waiters() {
    let (mut fixture, request) = (fixture(), claim(0).under(slots(1)));
    fixture.run(&request);
    let waiter = fixture.wait(&request);
    assert_eq!(fixture.next(), None);
    let tenants = vec![(request.tenant, slots(2))];
    fixture.apply(JournalEntry::Configured {
        loaded_at: START,
        pools: Vec::new(),
        classes: Vec::new(),
        tenants,
        fleet: None,
    });
    assert_eq!(fixture.next(), Some(waiter));
}

#[test]
fn a_request_that_was_given_up_for_lost_is_charged_once_when_it_resumes() {
    let mut fixture = Fixture::new(pool_terms(9), &[ClassTerms { budget: hourly(20.0), ..class_terms(0) }]);
    let request = claim(0).under(TenantLimits { budget: hourly(10.0), ..paced() }).sized(100, 0).priced(4.0);
    fixture.serve(1, &request, Duration::ZERO, Settlement { input: 100, cost: money(4.0), ..SUCCESS });
    let ticket = fixture.enter(&request, ArrivalMode::Resumes);
    fixture.end(ticket, Settlement { input: 100, cost: money(1.0), ..SUCCESS });
    assert_eq!(fixture.unspent(&request, HOUR), money(9.0));
    assert_eq!(fixture.ledger.unspent(Payer::Class(class(0)), &hourly(20.0).unwrap(), HOUR), money(19.0));
    assert_eq!(fixture.ledger.remaining_rate(&request, Measure::Tokens, START), Some(900));
}

#[test]
fn periods_are_those_of_the_utc_calendar() {
    /// 2028-02-01T00:00Z.
    const FEBRUARY: u32 = 1_832_976_000 / 3600;
    let hour = FEBRUARY + 9 * 24 + 5;
    assert_eq!(balance::period(Period::Hour, hour), (hour, hour + 1));
    assert_eq!(balance::period(Period::Day, hour), (hour - 5, hour + 19));
    assert_eq!(balance::period(Period::Month, hour), (FEBRUARY, FEBRUARY + 29 * 24));
    assert_eq!(balance::period(Period::Month, FEBRUARY - 1), (FEBRUARY - 31 * 24, FEBRUARY));
}

#[test]
fn a_claim_brings_its_tenants_latest_limits() {
    let mut fixture = fixture();
    fixture.run(&claim(0).under(slots(1)));
    assert_eq!([2, 1].map(|limit| fixture.starts(&claim(0).under(slots(limit)))), [true, false]);
}

#[test]
fn a_request_that_was_never_sent_does_not_count_against_a_rate() {
    let mut fixture = fixture();
    let request = claim(0).under(TenantLimits { requests: Some(rate(6.0, 6.0)), ..TenantLimits::default() });
    [Settlement::UNSENT, SUCCESS]
        .into_iter()
        .for_each(|settlement| fixture.serve(1, &request, Duration::ZERO, settlement));
    assert_eq!(fixture.ledger.remaining_rate(&request, Measure::Requests, START), Some(5));
}
