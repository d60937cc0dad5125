//! How a healthy fleet divides its limits.

use fastrand::Rng;

use super::network::{Fleet, Visit, load};
use crate::world::{Call, MS, SECOND, assert_within, call, every};

const TWELVE: &str = "pools: {main: {max_active: 12}}
classes: {only: {deadline: 1m, max_wait: 2s, max_queue: 200}}";
const STEADY: std::ops::Range<u64> = 5 * SECOND..40 * SECOND;

/// Plays each load at its own Envoy.
fn played(yaml: &str, loads: &[(Call, f64)]) -> Fleet {
    let (mut fleet, random) = (Fleet::new(yaml, loads.len()), &mut Rng::with_seed(7));
    for (envoy, (like, slots)) in loads.iter().enumerate().filter(|(_, (_, slots))| *slots > 0.0) {
        fleet.send(envoy, load(random, like, *slots, SECOND..STEADY.end));
    }
    fleet.run_until(STEADY.end);
    fleet
}

fn at(envoy: usize) -> impl Fn(&Visit) -> bool {
    move |visit| visit.envoy == envoy
}

#[test]
fn overload_fills_the_limit_however_it_is_spread() {
    for lasts in [100 * MS, SECOND] {
        for loads in [[8.0, 8.0, 8.0], [20.0, 3.0, 1.0], [24.0, 0.0, 0.0]] {
            let fleet = played(TWELVE, &loads.map(|slots| (call("only").lasting(lasts), slots)));
            assert_eq!(fleet.peak(|_| true), 12);
            let used = fleet.slots_used(STEADY, |_| true) / 12.0;
            assert!(used > 0.93, "{used} of the slots are in use under {loads:?} of {lasts} µs");
            assert_within(fleet.slots_used(STEADY, at(0)) / (loads[0] / 2.0), 0.8..1.2);
        }
    }
}

#[test]
fn with_plenty_requests_do_not_wait_for_the_fleet() {
    let yaml = "pools: {main: {max_active: 60, requests_per_minute: 6000, tokens_per_minute: 2000000}}
models: {big: {price: {input: 1, output: 1}}}
tenants: {anyone: {max_active: 60, tokens_per_minute: 2000000, budget: {amount: 100, per: day}}}";
    let fleet = played(yaml, &[4.0, 1.0, 0.2].map(|slots| (call("only").lasting(500 * MS), slots)));
    // An Envoy holds none of a budget until the tenant has begun to spend there.
    let waited = fleet
        .visits
        .iter()
        .filter(|it| it.call.at > 15 * SECOND)
        .filter(|it| it.ran.as_ref().is_none_or(|ran| ran.start > it.call.at))
        .count();
    assert!(waited * 100 <= fleet.visits.len(), "{waited} of {} waited", fleet.visits.len());
    assert_within(fleet.etcd.load.puts / 40, 3..16);
}

#[test]
fn capacity_follows_demand_within_two_seconds() {
    let (mut fleet, random, like) = (Fleet::new(TWELVE, 3), &mut Rng::with_seed(1), call("only").lasting(200 * MS));
    (0..3).for_each(|envoy| fleet.send(envoy, load(random, &like, 3.5, SECOND..10 * SECOND)));
    fleet.send(2, load(random, &like, 30.0, 10 * SECOND..20 * SECOND));
    fleet.run_until(20 * SECOND);
    assert_within(fleet.slots_used(11_500 * MS..12 * SECOND, at(2)), 11.0..12.1);
}

#[test]
fn more_envoys_than_slots_take_turns() {
    let yaml = TWELVE.replace("12", "3");
    for lasts in [100 * MS, SECOND] {
        let fleet = played(&yaml, &vec![(call("only").lasting(lasts), 2.0); 8]);
        assert_eq!(fleet.peak(|_| true), 3);
        assert_within(fleet.slots_used(STEADY, |_| true), 2.4..3.0);
        (0..8).for_each(|envoy| assert_within(fleet.slots_used(STEADY, at(envoy)), 0.2..0.5));
    }
}

#[test]
fn spare_slots_that_were_held_while_it_was_quiet_cost_no_turns() {
    let (mut fleet, random) = (Fleet::new(&TWELVE.replace("12", "3"), 8), &mut Rng::with_seed(1));
    let rush = 60 * SECOND..66 * SECOND;
    (0..8).for_each(|envoy| fleet.send(envoy, load(random, &call("only").lasting(150 * MS), 2.0, rush.clone())));
    fleet.run_until(rush.end);
    (0..8).for_each(|envoy| assert_within(fleet.slots_used(rush.clone(), at(envoy)), 0.1..0.6));
}

#[test]
fn idle_sidecars_get_a_slot_within_an_interactive_wait() {
    let yaml = "pools: {main: {max_active: 3}}\nclasses: {only: {deadline: 1m, max_wait: 400ms, max_queue: 9}}";
    let mut fleet = Fleet::new(yaml, 8);
    for (turn, call) in every(700 * MS, 80, call("only").plain().lasting(300 * MS).at(SECOND)).enumerate() {
        fleet.send(turn * 3 % 8, [call]);
    }
    fleet.run_until(60 * SECOND);
    assert_eq!(fleet.started(0..60 * SECOND, |_| 1), 80.0);
}

#[test]
fn a_class_that_may_not_wait_still_draws_its_share() {
    let yaml = "pools: {main: {max_active: 12}}\nclasses: {only: {deadline: 1m, max_wait: 0s}}";
    let fleet = played(yaml, &[0.0, 0.0, 30.0].map(|slots| (call("only"), slots)));
    assert_within(fleet.slots_used(STEADY, at(2)), 11.0..12.0);
}

#[test]
fn classes_rank_across_envoys_with_their_reserves_and_least_shares() {
    let yaml = "pools: {main: {max_active: 20}}
classes:
  high: {priority: 0, deadline: 1m, max_wait: 400ms, max_queue: 200, reserve: 50%}
  low: {priority: 1, deadline: 1m, max_wait: 2s, max_queue: 200, min_share: 10%}";
    let flooded = played(yaml, &[(call("high"), 60.0), (call("low"), 60.0)]);
    assert_within(flooded.slots_used(STEADY, at(1)), 1.9..2.7);

    let light = played(yaml, &[(call("high"), 3.0), (call("low").lasting(4 * SECOND), 60.0)]);
    let steady = || light.visits.iter().filter(|it| it.envoy == 0 && STEADY.contains(&it.call.at));
    let refused = steady().filter(|visit| visit.refusal.is_some()).count();
    assert!(refused * 30 < steady().count(), "{refused} of {} were refused", steady().count());
    assert_within(light.slots_used(STEADY, at(1)), 9.5..17.0);
}

#[test]
fn tenants_share_by_weight_wherever_their_requests_land() {
    let yaml = format!("{TWELVE}\ntenants: {{heavy: {{weight: 2}}}}");
    let fleet = played(&yaml, &["heavy", "wide", "wide", "wide"].map(|tenant| (call("only").of(tenant), 16.0)));
    assert_within(fleet.slots_used(STEADY, at(0)), 7.5..8.3);
}

#[test]
fn a_tenant_with_one_slot_gets_it_on_every_envoy_and_leaves_the_rest() {
    let yaml = format!("{}\ntenants: {{narrow: {{max_active: 1}}}}", TWELVE.replace("12", "4"));
    let mut loads = vec![(call("only").of("narrow").lasting(300 * MS), 2.0); 6];
    loads.push((call("only").lasting(300 * MS), 8.0));
    let fleet = played(&yaml, &loads);
    assert_eq!(fleet.peak(|visit| visit.call.tenant == "narrow"), 1);
    (0..6).for_each(|envoy| assert_within(fleet.slots_used(STEADY, at(envoy)), 0.03..0.3));
    assert_within(fleet.slots_used(STEADY, at(6)), 2.3..3.5);
}

#[test]
fn a_rate_of_requests_is_the_whole_fleets() {
    for (per_minute, holder) in [(60, "pools"), (1200, "pools"), (600, "tenants")] {
        let [of_pool, of_tenant] = ["pools", "tenants"].map(|it| if it == holder { per_minute } else { 1_000_000 });
        let yaml = format!(
            "pools: {{main: {{max_active: 100, requests_per_minute: {of_pool}}}}}
tenants: {{'*': {{requests_per_minute: {of_tenant}}}}}
classes: {{only: {{deadline: 1m, max_wait: 5s, max_queue: 200}}}}"
        );
        let fleet = played(&yaml, &vec![(call("only").lasting(100 * MS), f64::from(per_minute) / 600.0); 3]);
        let allowed = f64::from(per_minute) * 35.0 / 60.0;
        assert_within(fleet.started(STEADY, |_| 1) / allowed, 0.82..1.03);
        (0..3).for_each(|envoy| {
            assert_within(fleet.started(STEADY, |it| (it.envoy == envoy).into()) / allowed, 0.2..0.45)
        });
    }
}

#[test]
fn small_requests_on_one_envoy_do_not_starve_large_ones_on_another() {
    let yaml = "pools: {main: {max_active: 100, tokens_per_minute: 60000}}
classes: {only: {deadline: 5m, max_wait: 2m, max_queue: 50}}";
    let mut fleet = Fleet::new(yaml, 2);
    fleet.send(0, every(20 * MS, 12_000, call("only").of("small").plain().tokens(50, 50).capped(50).at(SECOND)));
    fleet.send(1, every(5 * SECOND, 48, call("only").of("large").plain().tokens(9950, 50).capped(50).at(SECOND)));
    fleet.run_until(240 * SECOND);
    let tokens = |envoy| {
        fleet.started(60 * SECOND..240 * SECOND, |it| if it.envoy == envoy { it.call.input + it.output } else { 0 })
    };
    assert_within(tokens(0) + tokens(1), 165_000.0..191_000.0);
    assert_within(tokens(1) / tokens(0), 0.7..1.4);
}

#[test]
fn a_budget_is_spent_to_its_end_and_no_further() {
    let yaml = "pools: {main: {max_active: 12}}
models: {big: {price: {input: 0, output: 1000}}}
tenants: {'*': {budget: {amount: 20, per: day}}}
classes: {only: {deadline: 1m, max_wait: 2s, max_queue: 200}}";
    let fleet = played(yaml, &vec![(call("only").tokens(10, 60).capped(100).lasting(300 * MS), 2.0); 4]);
    assert_within(fleet.started(0..STEADY.end, |visit| visit.output), 19_900.0..20_000.5);
    assert_eq!(fleet.visits.last().unwrap().refusal.as_deref(), Some("budget_exhausted"));
}
