//! What stops, crashes and outages cost a budget.

use fastrand::Rng;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::network::{Fleet, load};
use crate::world::{Call, MINUTE, MS, SECOND, assert_within, call, every};

const POLICY: &str = "pools: {main: {max_active: 30}}
models: {big: {price: {input: 0, output: 1000}}}
tenants: {busy: {budget: {amount: 1000000, per: month}}, idle: {budget: {amount: 1000000, per: month}}}
classes: {only: {deadline: 1m, max_wait: 0s}}
operators: {oncall: {token_sha256: 2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b, may: [pause, revoke]}}";

/// It costs a tenth, and holds twice that.
fn paid(tenant: &str) -> Call {
    call("only").of(tenant).plain().tokens(10, 100).capped(200).lasting(500 * MS)
}

/// What `busy` and `idle` have lost beyond what they were billed, after twenty restarts of three Envoys.
fn lost_by(restart: fn(&mut Fleet, usize)) -> (Fleet, [f64; 2]) {
    let (mut fleet, random) = (Fleet::new(POLICY, 3), &mut Rng::with_seed(5));
    for envoy in 0..3 {
        fleet.send(envoy, load(random, &paid("busy"), 1.0, SECOND..12 * MINUTE));
        fleet.send(envoy, [paid("idle").at(SECOND)]);
    }
    fleet.run_until(70 * SECOND);
    for turn in 0..20 {
        restart(&mut fleet, turn % 3);
        fleet.run_for(30 * SECOND);
    }
    fleet.run_until(14 * MINUTE);
    let billed = |name: &str| fleet.started(0..fleet.now(), |it| (it.call.tenant == name).into()) / 10.0;
    let billed = [billed("busy"), billed("idle")];
    let records = fleet.etcd.records();
    let spent = |name: &str| {
        let owner = weirgate_core::Id::of(name).to_string();
        let stored = records.iter().filter(|(key, _)| key.contains("/spends/") && key.contains(&owner));
        let grants = records.iter().filter(|(key, _)| key.contains("/grants/"));
        let lines = grants.flat_map(|(_, grant)| grant["record"]["lines"].as_object().unwrap().values());
        let held = lines.filter(|line| line["pot"][0]["owner"] == owner).map(|line| &line["allowed"]);
        stored.map(|(_, it)| &it["record"]["spent"]).chain(held).map(|it| it.as_f64().unwrap()).sum::<f64>()
    };
    let lost = [spent("busy") - billed[0], spent("idle") - billed[1]];
    (fleet, lost)
}

#[test]
fn orderly_stops_cut_nothing_and_lose_nothing() {
    let (fleet, lost) = lost_by(Fleet::stop_in_order);
    lost.into_iter().for_each(|lost| assert_within(lost, -1e-6..1e-6));
    assert!(fleet.visits.iter().all(|it| it.ran.as_ref().is_none_or(|ran| ran.end - ran.start == it.call.lasts)));
}

#[test]
fn a_crash_costs_a_minute_of_its_own_spend_and_an_idle_tenant_nothing() {
    let (_, [busy, idle]) = lost_by(Fleet::restart);
    // Each Envoy spends 12 a minute.
    assert_within(busy / 20.0, 5.0..13.0);
    assert_within(idle, -1e-6..1e-6);
}

#[test]
fn an_active_tenant_is_served_through_a_short_outage_of_etcd() {
    for begins in (60..90).step_by(5).map(|second| second * SECOND) {
        let mut fleet = Fleet::new(POLICY, 1);
        fleet.send(0, every(200 * MS, 900, paid("busy").at(SECOND)));
        fleet.run_until(begins);
        fleet.etcd_down_until = 10 * MINUTE;
        fleet.run_until(3 * MINUTE);
        let first_refused = fleet.visits.iter().find(|visit| visit.refusal.is_some()).unwrap();
        assert_within(first_refused.call.at - begins, 25 * SECOND..65 * SECOND);
    }
}

#[test]
fn a_new_envoy_obeys_the_fleets_overrides_from_its_first_request() {
    let [leaked, kept] = ["leaked", "kept"].map(|key| hex::encode(Sha256::digest(key)));
    let keys = json!({"busy": [{"name": "ci", "sha256": leaked}, kept]});
    let operator = Call { authorization: "Bearer secret", ..call("only") };
    let orders = [
        (r#"{"revoke": "ci", "reason": "test"}"#, [Some("policy_denied"), Some("policy_denied"), None]),
        (r#"{"pause": "only", "for": "5m", "reason": "test"}"#, [Some("paused"), None, Some("paused")]),
    ];
    for (order, refusals) in orders {
        let mut fleet = Fleet::new(&POLICY.replace("max_wait: 0s", "max_wait: 10s"), 1);
        fleet.policy["identity"] = json!({"tenant": {"api_keys": keys}});
        fleet.restart(0);
        fleet.run_for(SECOND);
        assert!(fleet.route(0, &operator, "POST", "overrides", order)["id"].is_string());
        fleet.run_for(SECOND);
        fleet.restart(0);
        let with = |authorization| Call { authorization, ..paid("busy").at(2 * SECOND) };
        let counted = with("Bearer leaked").to("/v1/messages/count_tokens");
        fleet.send(0, [with("Bearer leaked"), counted, with("Bearer kept")]);
        fleet.run_for(20 * SECOND);
        assert_eq!(fleet.visits.iter().map(|it| it.refusal.as_deref()).collect::<Vec<_>>(), refusals, "{order}");
        assert!(fleet.visits.iter().all(|it| it.refusal.is_some() != it.ran.is_some()));
    }
}

#[test]
fn a_new_envoy_that_cannot_reach_etcd_holds_requests_for_one_lease_at_most() {
    let mut fleet = Fleet::new(POLICY, 1);
    fleet.etcd_down_until = MINUTE;
    fleet.send(0, [call("only").to("/v1/messages/count_tokens")]);
    fleet.run_for(20 * SECOND);
    assert_within(fleet.visits[0].ran.clone().unwrap().start, SECOND..5200 * MS);
}
