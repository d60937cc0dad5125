//! A refusal says what happened, to whose limit, and what the caller can do.

use serde_json::json;

use crate::world::{Answer, Call, MINUTE, MS, Record, World, call};

fn with_budget(amount: u32) -> World {
    World::new(&format!(
        "pools: {{main: {{max_active: 9}}}}\nmodels: {{big: {{price: {{input: 0, output: 1000000}}}}}}
classes: {{only: {{max_wait: 1s}}}}\ntenants: {{anyone: {{budget: {{amount: {amount}, per: day}}}}}}"
    ))
}

#[track_caller]
fn assert_says(it: &Record, reason: &str, parts: &[&str]) {
    assert!(it.reason() == Some(reason) && parts.iter().all(|part| it.body.contains(part)), "{}", it.body);
    let is_final = it.header("x-should-retry") == Some("false");
    assert!(!(is_final && it.body.to_lowercase().contains("retry after")), "{}", it.body);
}

#[test]
fn a_wait_for_held_money_names_the_budget() {
    let world = with_budget(3000);
    world.send(call("only").capped(2000).lasting(MINUTE));
    assert_says(&world.ask(call("only").capped(2000).at(MS)), "queue_timeout", &["tenant's budget is held"]);
}

#[test]
fn a_budget_says_whose_it_is_what_was_needed_and_when_it_turns() {
    let world = with_budget(100);
    world.ask(call("only").capped(98));
    let parts = ["cost 50.", "the tenant `anyone`", "only 2.", "until 2026-03-11T00:00"];
    assert_says(&world.ask(call("only").capped(50)), "budget_exhausted", &parts);

    let none = with_budget(0).ask(call("only"));
    assert_says(&none, "budget_exhausted", &["the tenant `anyone` is 0", "ask the operator"]);
    assert!(!none.body.contains("shorten"));
}

#[test]
fn a_request_that_a_budget_cannot_price_is_told_so() {
    let it = with_budget(100).ask(call("only").to("/v1/batches"));
    assert_says(&it, "policy_denied", &["tenant `anyone` has a budget"]);
}

#[test]
fn a_rate_says_whose_it_is() {
    let spent = Answer::ok().with("x-ratelimit-limit-requests", 1).with("x-ratelimit-remaining-requests", 0);
    for (pool, tenant, answer, owner) in [
        ("", "", spent, "provider"),
        ("requests_per_minute: 1,", "", Answer::ok(), "pool"),
        ("", "requests_per_minute: 1", Answer::ok(), "tenant"),
    ] {
        let world = World::new(&format!(
            "pools: {{main: {{{pool} max_active: 9}}}}\nclasses: {{only: {{max_wait: 1s}}}}\ntenants: {{anyone: {{{tenant}}}}}"
        ));
        world.set_main(answer);
        world.ask(call("only"));
        assert_says(&world.ask(call("only")), "rate_limited", &[owner, "Retry after"]);
    }
}

#[test]
fn a_last_attempt_does_not_advise_another() {
    let world = World::new("pools: {main: {max_active: 9}}\nclasses: {only: {first_output_timeout: 1s, retry: {}}}");
    world.set_main(Answer::mute());
    let it = world.ask(call("only"));
    assert_eq!(it.header("x-should-retry"), Some("false"));
    assert_says(&it, "upstream_stalled", &["no further attempt"]);
}

#[test]
fn a_refusal_says_what_its_fallback_lacks() {
    let world = World::new(
        "pools: {main: {max_active: 1}, spare: {max_active: 9}}\nmodels: {big: {pool: main}, small: {pool: spare}}
classes: {only: {max_wait: 1s, fallback: [{from: big, to: small, spill_after: 100ms}]}}",
    );
    world.send(call("only").lasting(MINUTE));
    let with_tools: Call =
        call("only").at(MS).having("tools", json!([{"type": "function", "function": {"name": "f"}}]));
    assert_says(&world.ask(with_tools), "queue_timeout", &["`small`", "`tools`", "`supports`"]);
}
