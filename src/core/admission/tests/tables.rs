//! The ledger's small tables, and their bounds.

use super::fixture::*;
use crate::admission::claim::FlowId;
use crate::admission::held_by_tenant::Parking;
use crate::admission::idempotency::{IdempotencyKey, KeyFate, Keys};
use crate::admission::overrides::Overrides;
use crate::admission::retry_budget::RetryBudget;
use crate::admission::scarcity::{Impact, Scarcity};
use crate::admission::usage_estimates::UsageEstimates;
use crate::{Duration, Instant};

fn sample(guessed: u32, input: u32, output: u32, choices: u32) -> Settlement {
    Settlement { input, output, sample: Some((guessed, choices)), ..SUCCESS }
}

fn taught(claim: &Claim, sample: Settlement) -> UsageEstimates {
    let mut usage_estimates = UsageEstimates::default();
    (0..8).for_each(|_| usage_estimates.learn(claim, &sample, START));
    usage_estimates
}

#[test]
fn usage_estimates_correct_the_input_within_bounds_and_give_the_output_of_one_choice() {
    let chat = claim(0).sized(1, 1);
    for (real, corrected) in [(150, 60), (10, 20), (900, 160)] {
        let usage_estimates = taught(&chat, sample(100, real, 90, 3));
        assert_eq!(usage_estimates.input(chat.class, chat.model, 40, START), corrected);
        assert_eq!(usage_estimates.usual_input(chat.class, chat.model), Some(real.into()));
        assert_eq!(usage_estimates.output(chat.class, chat.model, START), Some(30));
    }
    let embedding = claim(0).sized(1, 0);
    assert_eq!(taught(&embedding, sample(100, 100, 0, 1)).output(chat.class, chat.model, START), None);
}

#[test]
fn a_full_table_of_usage_estimates_starts_afresh() {
    let mut usage_estimates = taught(&claim(0), sample(1, 1, 1, 1));
    let others = (1..10_000).find(|place| {
        usage_estimates.learn(&claim(*place), &sample(1, 1, 1, 1), START);
        usage_estimates.usual_input(class(0), Id::NONE).is_none()
    });
    assert_eq!(others, Some(4097));
}

fn spend_all(budget: &mut RetryBudget, tenant: Id, now: Instant) -> usize {
    (0..100).take_while(|_| budget.has_one(tenant, now).then(|| budget.add(tenant, -1.0, now)).is_some()).count()
}

#[test]
fn each_tenant_keeps_what_it_earned_and_new_names_share_four_floors() {
    let mut budget = RetryBudget::default();
    budget.add(Id::of("steady"), 3.0, START);
    let spent = ["a", "b", "c", "d", "e", "f", "steady"].map(|name| spend_all(&mut budget, Id::of(name), START));
    assert_eq!(spent, [5, 5, 5, 5, 3, 0, 3]);
}

#[test]
fn earned_retries_fade_and_the_floor_refills() {
    let left = |added: &[f64], now| {
        let mut budget = RetryBudget::default();
        added.iter().for_each(|retries| budget.add(Id::NONE, *retries, START));
        spend_all(&mut budget, Id::NONE, now)
    };
    assert_eq!([left(&[], START), left(&[10.0], START), left(&[10.0], at(10))], [5, 15, 8]);
    assert_eq!([9, 10, 25, 500].map(|second| left(&[-5.0], at(second))), [0, 1, 2, 5]);
    assert_eq!(left(&[-7.0, 3.0], START), 3);
}

fn key(tenant: &str, name: usize, holder: u64) -> IdempotencyKey {
    IdempotencyKey::new(tenant, &name.to_string(), "/", b"", holder)
}

fn use_key(keys: &mut Keys, tenant: &str, name: usize, fate: KeyFate) {
    keys.take(Id::of(tenant), &key(tenant, name, 1), START + Duration::from_micros(name as u64));
    keys.settle(&key(tenant, name, 1), fate);
}

#[test]
fn a_key_is_kept_for_its_next_attempt_or_for_a_day() {
    for (fate, until, reason) in [
        (KeyFate::KeptUntil(at(5)), at(5), Reason::DuplicateInFlight),
        (KeyFate::Spent, at(86_400), Reason::DuplicateRequest),
    ] {
        let mut keys = Keys::default();
        use_key(&mut keys, "a", 0, fate);
        let refusal = |now| keys.check(&key("a", 0, 2), now).err().map(|refusal| refusal.reason);
        assert_eq!([until - Duration::from_micros(1), until].map(refusal), [Some(reason), None]);
    }
}

#[test]
fn beyond_the_bound_the_tenant_with_the_most_keys_loses_its_oldest() {
    let mut keys = Keys::default();
    use_key(&mut keys, "quiet", 0, KeyFate::Spent);
    (1..20_002).for_each(|name| use_key(&mut keys, "busy", name, KeyFate::Spent));
    let is_kept = |(tenant, name)| keys.check(&key(tenant, name, 2), at(1)).is_err();
    assert_eq!([("quiet", 0), ("busy", 1), ("busy", 2), ("busy", 3)].map(is_kept), [true, false, false, true]);
}

#[test]
fn parked_flows_are_due_at_their_accounts_earliest_time() {
    let (mut parking, first, second) = (Parking::default(), Id::of("a"), Id::of("b"));
    let flows = [0, 1, 2].map(|place| FlowId::of(&claim(place)));
    parking.park(second, flows[2], at(5));
    parking.park(first, flows[0], at(9));
    parking.park(first, flows[1], at(2));
    assert_eq!(parking.first_due(), Some((at(2), first)));
    assert_eq!(parking.release(first), flows[..2]);
    assert_eq!(parking.first_due(), Some((at(5), second)));
}

#[test]
fn an_episode_sums_its_impact_and_only_the_latest_sixteen_are_kept() {
    let impact = |n: u64| Impact { refused: 3 * n, delayed: 4 * n, rerouted: 5 * n, reduced: 6 * n };
    let mut scarcity = Scarcity::default();
    for episode in 0..20 {
        scarcity.note(POOL, Stage::Probing, &[(class(0), impact(1))], episode, START);
        scarcity.note(POOL, Stage::Contain, &[(class(0), impact(2))], 99, at(1));
        scarcity.end(POOL);
    }
    let latest = &scarcity.ended[0];
    assert_eq!((latest.start_unix_ms, latest.last, latest.worst_stage), (19, at(1), Stage::Open));
    assert_eq!((*latest.impact.get(&class(0)).unwrap(), scarcity.ended.len()), (impact(3), 16));
}

#[test]
fn only_the_latest_overrides_to_end_are_remembered() {
    let mut overrides = Overrides::default();
    (0..300).for_each(|id| overrides.remove(id));
    assert_eq!((overrides.ended.len(), overrides.ended[0], overrides.revision), (256, 299, 300));
}
