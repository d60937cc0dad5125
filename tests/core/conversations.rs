//! Where a conversation's turns go, in which order they start, and what is kept of them.

use serde_json::json;

use crate::world::{Call, MINUTE, MS, SECOND, World, assert_within, call, every};

const TWO: &str = "pools: {a: {max_active: 1}, b: {max_active: 1}}
models: {big: {pools: [a, b]}, a: {pool: a}, b: {pool: b}}";

#[test]
fn a_turn_waits_for_its_pool_only_while_that_costs_less_than_a_cold_read() {
    for (busy_for, reason) in [(100 * MS, "warm"), (MINUTE, "moved")] {
        let world = World::new(TWO);
        let brief = call("only").lasting(100 * MS);
        let home = world.ask(brief.clone().turn(0, 0)).pool.unwrap();
        world.send(call("only").naming(&home).lasting(busy_for));
        world.run_for(MS);
        let second = world.ask(brief.turn(0, 1));
        assert_eq!((second.noted("pool_reason"), second.pool == Some(home)), (&json!(reason), reason == "warm"));
        assert!(second.waited() < Some(SECOND));
    }
}

#[test]
fn a_prompt_is_taken_for_cold_after_five_minutes() {
    for (pause, is_first) in [(4 * MINUTE, true), (6 * MINUTE, false)] {
        let world = World::new("pools: {main: {max_active: 1}}");
        world.ask(call("only").turn(0, 0));
        let calls = [call("only"), call("only").turn(1, 0), call("only").turn(0, 1)];
        world.send_all(calls.into_iter().zip(0..).map(|(it, order)| it.at(pause + order * MS)));
        world.finish();
        assert_eq!(world.start_order()[2] == 3, is_first);
    }
}

/// The order in which `waiters` start, after the tenant `a` has begun the conversation 0.
fn order(waiters: [Call; 2]) -> Vec<usize> {
    let world = World::new("pools: {main: {max_active: 1}}");
    world.ask(call("only").of("a").turn(0, 0));
    let calls = [call("only").of("third")].into_iter().chain(waiters);
    world.send_all(calls.zip(0..).map(|(it, order)| it.at(2 * SECOND + order * MS)));
    world.finish();
    world.start_order()[2..].iter().map(|call| call - 2).collect()
}

#[test]
fn a_begun_conversation_passes_only_its_own_tenants_new_ones_and_cannot_be_forged() {
    let turn = |tenant, task, number| call("only").of(tenant).turn(task, number);
    assert_eq!(order([turn("a", 1, 0), turn("a", 0, 1)]), [1, 0]);
    assert_eq!(order([turn("b", 1, 0), turn("a", 0, 1)]), [0, 1], "it passed another tenant");
    assert_eq!(order([turn("a", 1, 0), turn("a", 2, 5)]), [0, 1], "a made-up history counted");
    assert_eq!(order([turn("b", 1, 0), turn("b", 0, 1)]), [0, 1], "another tenant's history counted");
    let named = turn("a", 2, 0).with("x-session-id", "begun").having("prompt_cache_key", json!("begun"));
    assert_eq!(order([turn("a", 1, 0), named]), [0, 1], "a name counted");
}

#[test]
fn begun_conversations_starve_no_new_one() {
    let world = World::new("pools: {main: {max_active: 1}}\nclasses: {only: {max_wait: 20s, deadline: 1m}}");
    world.ask(call("only").turn(0, 0));
    world.send_all(every(900 * MS, 60, call("only").turn(0, 1).at(2 * SECOND)));
    let new = world.ask(call("only").turn(1, 0).at(5 * SECOND));
    assert_within(new.waited().unwrap(), 5 * SECOND..15 * SECOND);
}

#[test]
fn conversations_that_share_a_cache_key_still_spread() {
    let world = World::new(&TWO.replace("max_active: 1", "max_active: 8"));
    let first = |task| call("only").turn(task, 0).having("prompt_cache_key", json!("app"));
    world.ask(first(99));
    world.send_all((0..12).map(|task| first(task).lasting(MINUTE)));
    world.run_for(SECOND);
    assert!(world.in_flight("a").min(world.in_flight("b")) >= 3);
}

#[test]
fn what_is_kept_holds_no_text() {
    let world = World::new(TWO);
    let said = json!([{"role": "user", "content": "a secret prompt ".repeat(400)}]);
    world.ask(call("only").having("messages", said).with("x-session-id", "a secret session"));
    let shared = world.shared_data().borrow();
    assert!(shared.keys().any(|key| key.contains("prefixes")));
    assert!(shared.values().all(|(value, _)| !String::from_utf8_lossy(value).contains("secret")));
}

#[test]
fn a_budget_holds_each_new_byte_of_a_known_conversation_at_its_worst() {
    let world = World::new(
        "pools: {main: {max_active: 9}}\nmodels: {big: {price: {input: 1000000, output: 0}}}
tenants: {anyone: {budget: {amount: 5000, per: day}}}",
    );
    assert_eq!(world.ask(call("only").turn(0, 0)).status, 200);
    // Of the 3,800 left, the measured prompt and 400 new bytes take half. A prompt that is not known could take more.
    assert_eq!(world.ask(call("only").turn(1, 0)).reason(), Some("budget_exhausted"));
    assert_eq!(world.ask(call("only").turn(0, 8)).reason(), Some("budget_exhausted"));
    assert_eq!(world.ask(call("only").turn(0, 1)).status, 200);
}
