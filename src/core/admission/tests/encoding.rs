//! Two builds share a journal if its format number is the same, so they must write and apply it alike.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::fixture::*;
use crate::admission::Ledger;
use crate::admission::cap_rules::CapRule;
use crate::admission::claim::RetryRole;
use crate::admission::entry::Label;
use crate::admission::idempotency::{IdempotencyKey, KeyFate};
use crate::admission::lease::{Change, Granted, Limit, ResourceKind};
use crate::admission::overrides::{Override, Term};
use crate::admission::scarcity::Impact;
use crate::health::Scope;
use crate::policy::{Order, Power};
use crate::protocol::reply::Allowance;
use crate::replica::journal::FORMAT;
use crate::time::SECOND;

/// Every kind of entry and of change to a lease, in an order in which each takes effect.
fn story() -> Vec<JournalEntry> {
    use JournalEntry::*;
    let (owner, tenant, [first, second, third, fourth]) = (MemberId(0), Id::of("acme"), [0, 1, 2, 3].map(TicketId));
    let (requests, tokens) = (Some(rate(60.0, 5.0)), Some(rate(600.0, 900.0)));
    let limits = TenantLimits { max_active: Some(3), requests, tokens, budget: hourly(9.0) };
    let pool = PoolTerms { min_active: Some(1), requests, slowdown: Some(SLOWDOWN), ..metered(4) };
    let terms = ClassTerms { preemptible: true, budget: hourly(20.0), ..class_terms(0) };
    let request = claim(0).by("acme").under(limits).sized(30, 40).priced(1.5);
    let arrived = |name: &str, mode| {
        let key = Some(Box::new(IdempotencyKey::new("acme", name, "/", b"{}", 7)));
        Arrived { owner, claim: Box::new(Claim { key, retry: Some(RetryRole::Earns(0.5)), ..request.clone() }), mode }
    };
    let settled = Settlement {
        first_output: Some(SECOND),
        input: 31,
        output: 41,
        cost: money(1.25),
        sample: Some((30, 1)),
        cap_rule: Some(CapRule { takes_only_small: true, ..CapRule::default() }),
        ..SUCCESS
    };
    let failed = Settlement { outcome: Outcome::Failure, key: KeyFate::Spent, ..settled };
    let allowance =
        Allowance { measure: Measure::Tokens, limit: Some(500.0), remaining: 80.0, resets_in: Some(SECOND) };
    let order = Order { power: Power::Pause, json: "{}".into(), reason: "why".into() };
    let imposed =
        Override { id: 5, by: "oncall".into(), order, since_unix_ms: 6, term: Term::Until { at: at(90), unix_ms: 7 } };
    let [slots, budget] = [ResourceKind::PoolSlots, ResourceKind::TenantBudget].map(|kind| resource(&request, kind));
    let leased = |change| Leased(Box::new(change));
    vec![
        Joined { loaded_at: START },
        Configured {
            loaded_at: START,
            pools: vec![(POOL, pool)],
            classes: vec![(class(0), terms)],
            tenants: vec![(tenant, limits)],
            fleet: Some(FLEET),
        },
        Adopted(Id::of("policy"), START),
        Beat(owner),
        leased(Change::Stranded),
        leased(Change::Enrolled(Id::of("envoy"))),
        leased(Change::Opened(vec![(slots, Limit::Slots(4)), (budget, Limit::Budget(hourly(9.0).unwrap()))])),
        leased(Change::Granted(Granted { serial: 1, members: 2, lines: vec![(slots, 3.0, 1.0)], settled: vec![9] })),
        leased(Change::Renewed(at(8))),
        leased(Change::Announced(true)),
        leased(Change::Refused(vec![(request.clone(), 2)])),
        arrived("a", ArrivalMode::Starts),
        arrived("b", ArrivalMode::Resumes),
        arrived("c", ArrivalMode::Waits),
        arrived("d", ArrivalMode::Waits),
        Started(third, ONLY),
        Dismissed(fourth, Dismissal::Expired),
        Timed(first, crate::health::Timed::After(SECOND)),
        Advised { ticket: first, pause: retry_after(SECOND), allowances: vec![allowance] },
        Proved(first),
        Preempted(third),
        Ended(first, settled),
        Ended(second, failed),
        Labelled(Label::Tenant, tenant),
        Staged(POOL, Stage::Contain),
        Announced(POOL, Stage::Contain),
        Retried { class: class(0), tenant },
        Imposed(Box::new(imposed)),
        Lifted(5),
        Strained {
            pool: POOL,
            impact: vec![(class(0), Impact { refused: 1, delayed: 2, rerouted: 3, reduced: 4 })],
            unix_ms: 8,
        },
        Eased(POOL),
        leased(Change::Paused(POOL, Scope::EVERYONE, at(99))),
        leased(Change::Closed(vec![budget])),
        Stopping(crate::admission::Shutdown::Cutting),
        Left(owner),
        leased(Change::Left),
    ]
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).unwrap()
}

/// The numbers of an enum's variants. Any other is an error of its own kind.
fn variants<T: serde::de::DeserializeOwned>() -> BTreeSet<u8> {
    (0..100)
        .filter(|number| !matches!(postcard::from_bytes::<T>(&[*number]), Err(postcard::Error::SerdeDeCustom)))
        .collect()
}

#[test]
fn the_story_has_every_kind_of_entry() {
    let change = |entry| if let JournalEntry::Leased(change) = entry { Some(encode(&change)[0]) } else { None };
    assert_eq!(story().iter().map(|entry| encode(entry)[0]).collect::<BTreeSet<_>>(), variants::<JournalEntry>());
    assert_eq!(story().into_iter().filter_map(change).collect::<BTreeSet<_>>(), variants::<Change>());
}

#[test]
fn entries_and_snapshots_change_only_with_the_format_number() {
    let (mut ledger, mut entries, mut snapshots) = (Ledger::default(), Sha256::new(), Sha256::new());
    for (entry, second) in story().iter().map(encode).zip(0..) {
        ledger.apply(Moment { at: at(second), hour: HOUR }, postcard::from_bytes(&entry).unwrap());
        let snapshot = encode(&ledger);
        assert_eq!(encode(&postcard::from_bytes::<Ledger>(&snapshot).unwrap()), snapshot);
        entries.update(entry);
        snapshots.update(snapshot);
    }
    let [entries, snapshots] = [entries, snapshots].map(|hash| hex::encode(&hash.finalize()[..8]));
    assert_eq!(
        (FORMAT, entries.as_str(), snapshots.as_str()),
        (7, "a71ee8ac13b6bd07", "a95780c0b1253410"),
        "if entries are now encoded or applied differently, raise FORMAT in replica/journal.rs; then update this test"
    );
}
