//! What can be said afterwards: each request's record, and each pool's stages and spells of scarcity.

use serde_json::json;

use crate::world::{Answer, Call, MINUTE, MS, SECOND, World, assert_within, call, every};

const POLICY: &str = "pools: {main: {max_active: 1, breaker: {min_samples: 3, cooldown: 2s, probes: 1, ramp: 2s}}, spare: {max_active: 1}}
models: {big: {pool: main, price: {input: 1000, output: 2000}}, small: {pool: spare, price: {input: 100, output: 200}}}
classes: {only: {max_queue: 1, first_output_timeout: 1s, retry: {}, fallback: [{from: big, to: small, workloads: [chat]}]}}";

#[test]
fn a_record_sums_up_every_attempt() {
    let world = World::new(POLICY);
    world.set_provider(|visit| Answer::after(if visit.pool == "main" { MINUTE } else { 50 * MS }));
    let it = world.ask(call("only").of("acme").capped(100).with("x-weirgate-workload", "chat"));
    let expected = json!({
        "start_time": "2026-03-10T12:00:00.000Z", "class": "only", "tenant": "acme", "workload": "chat",
        "action": "rerouted", "reason": null, "model": "big", "streams": true, "pool": "spare", "served_by": "small",
        "stage": "normal", "outcome": "success",
        "attempts": 2, "queue_ms": 0, "dispatch_ms": 1000, "first_output_ms": 51, "duration_ms": 2051,
        "input_tokens": 40, "cache_read_tokens": 0, "cache_write_tokens": 0, "output_tokens": 200,
        "tokens_estimated": true, "cost": 0.242,
        "request_id": it.decisions[0]["request_id"].as_str().unwrap(), "path": "/v1/chat/completions",
        "attempt_log": [
            {"pool": "main", "outcome": "timeout", "status": 200, "dispatch_ms": 0, "duration_ms": 1000},
            {"pool": "spare", "outcome": "success", "status": 200, "dispatch_ms": 1000, "duration_ms": 1051},
        ],
    });
    assert_eq!(it.decisions, [expected]);
}

#[test]
fn an_episode_of_scarcity_has_one_start_one_end_and_its_impact() {
    let world = World::new(POLICY);
    world.ask(call("only"));
    assert!(world.audit("scarcity").is_empty());
    world.send_all(every(MS, 6, call("only").at(5 * SECOND)));
    world.run_until(10 * SECOND);
    assert_eq!(world.metric("scarce", &[("pool", "main")]), 1);
    world.run_until(MINUTE);
    let ([_], [ended]) = (&world.audit("scarcity")[..], &world.audit("scarcity_ended")[..]) else {
        panic!("not one of each")
    };
    assert_eq!(ended["what"]["impact"], json!({"only": {"refused": 4, "delayed": 1, "rerouted": 0, "reduced": 0}}));
    let second = |key: &str| ended["what"][key].as_str().unwrap()[17..19].to_owned();
    assert_eq!([second("start"), second("end")], ["05", "07"]);
    assert_eq!((world.metric("scarce", &[]), world.metric("scarcity_events_total", &[])), (0, 1));
}

#[test]
fn each_change_of_stage_is_audited_once() {
    let world = World::new(POLICY);
    world.set_provider(|visit| if visit.now < SECOND { Answer::error(503) } else { Answer::ok() });
    world.send_all(every(5 * SECOND, 2, call("only")));
    world.run_until(MINUTE);
    let stages: Vec<_> = world.audit("stage").iter().map(|line| line["what"]["to"].clone()).collect();
    assert_eq!(stages, ["open", "probing", "ramping", "normal"]);
    assert_eq!(world.audit("scarcity_ended")[0]["what"]["worst_stage"], "open");
}

#[test]
fn a_change_of_policy_never_shows_a_keys_hash() {
    let with_token = |digit: &str| format!("{POLICY}\noperators: {{ada: {{token_sha256: {}}}}}", digit.repeat(64));
    let mut world = World::new(&with_token("a"));
    world.run_for(SECOND);
    world.reload(&with_token("b").replace("max_queue: 1", "max_queue: 2"));
    world.run_for(SECOND);
    let [first, second] = &world.audit("policy")[..] else { panic!("not two policies") };
    let changes = json!([
        {"path": "classes.only.max_queue", "from": 1, "to": 2},
        {"path": "operators.ada.token_sha256", "from": "(hidden)", "to": "(hidden)"},
    ]);
    assert!(first["what"]["hash"] != second["what"]["hash"] && second["what"]["changes"] == changes, "{second}");
}

#[test]
fn a_flood_of_series_leaves_a_listed_tenant_its_label() {
    let world = World::seeded(
        "pools: {main: {max_active: 9000}}\nclasses: {a: {priority: 0}, b: {priority: 1}, c: {priority: 2}}\ntenants: {listed: {}}",
        1,
        1,
    );
    let named = |class, at: u64| Call {
        model: format!("m{}", at % 65),
        ..call(class).of(&format!("t{}", at / 65)).at(at * MS).lasting(MS)
    };
    world.send_all(["a", "b", "c"].into_iter().flat_map(|class| (0..65 * 65).map(move |at| named(class, at))));
    world.finish();
    world.ask(Call { model: "m1".into(), ..call("a").of("listed") });
    assert_within(world.series(), 20_000..20_100);
    assert_eq!(world.metric("requests_total", &[("tenant", "listed")]), 1);
}
