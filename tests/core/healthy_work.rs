//! With room to spare, a request gets whatever it would have got with no gate.

use serde_json::json;

use crate::world::{Answer, Call, MINUTE, MS, SECOND, World, assert_within, call, event, every};

fn world(class: &str) -> World {
    World::new(&format!("pools: {{main: {{max_active: 20}}}}\nclasses: {{interactive: {{{class}}}}}"))
}

fn ask() -> Call {
    call("interactive")
}

#[test]
fn a_long_answer_is_whole_unless_a_written_deadline_ends_it() {
    for (class, minutes, ends_at) in [("", 7, 7), ("", 55, 55), ("deadline: 5m", 7, 5)] {
        let world = world(class);
        world.set_main(Answer { output_gap: Some(5 * SECOND), ..Answer::ok() });
        let it = world.ask(ask().lasting(minutes * MINUTE));
        assert_eq!((it.is_whole, it.ended.unwrap() / MINUTE), (minutes == ends_at, ends_at));
    }
    assert!(world("").ask(ask().plain().lasting(25 * MINUTE)).is_whole);
}

#[test]
fn silence_ends_a_dead_stream_long_before_the_deadline() {
    for answer in [Answer::mute(), Answer::ok()] {
        let world = world("");
        world.set_main(answer);
        let it = world.ask(ask().lasting(120 * MINUTE));
        assert_eq!((it.noted("reason").as_str(), it.ended.unwrap() / MINUTE), (Some("upstream_stalled"), 15));
    }
}

#[test]
fn a_budget_that_covers_the_answer_adds_no_cap() {
    let world = World::new(
        "pools: {main: {max_active: 20}}\nmodels: {big: {price: {input: 3, output: 15}}}
tenants: {anyone: {budget: {amount: 1000, per: day}}}",
    );
    world.send_all(every(0, 20, call("only").plain().tokens(20, 6200)));
    world.finish();
    let is_untouched = |it: &crate::world::Record| it.sent_body.to_string().as_bytes() == it.call.body();
    assert_eq!(world.count(|it| is_untouched(it) && it.header("x-weirgate-action") == Some("served")), 20);
}

#[test]
fn slow_calls_say_nothing_of_another_kind_on_an_idle_pool() {
    let hurried = ask().plain().lasting(100 * MS).with("x-weirgate-timeout", "2s");
    let embedding = hurried.clone().to("/v1/embeddings").having("input", "text".into());
    for quick in [embedding, hurried.clone().capped(1), Call { streams: true, ..hurried }] {
        let world = world("");
        world.send_all(every(SECOND, 10, ask().plain().lasting(10 * SECOND)));
        assert!(world.ask(quick.at(25 * SECOND)).is_whole);
    }
}

#[test]
fn a_hosted_tools_progress_is_life() {
    for step in [
        "response.web_search_call.searching",
        "response.image_generation_call.generating",
        "response.output_item.added",
    ] {
        let world = world("first_output_timeout: 2s, stall_timeout: 2s");
        let steps = (0..12).map(|at| (at * 500 * MS, event(json!({"type": step}))));
        world.set_main(Answer::in_pieces(steps.chain([(6 * SECOND, event(json!({"type": "response.completed"})))])));
        let it = world.ask(ask().to("/v1/responses").having("input", "text".into()));
        assert!(it.is_whole && it.noted("outcome") == "success", "{step}: {it:?}");
    }
}

#[test]
fn a_providers_pings_reach_the_caller_within_thirty_seconds() {
    for class in ["first_output_timeout: 4m", "retry: {}"] {
        let world = world(class);
        let answer = event(json!({"choices": [{"delta": {"content": "word"}, "finish_reason": "stop"}]}));
        let pings = (0..4).map(|at| (at * 10 * SECOND, ": ping\n\n".to_owned()));
        world.set_main(Answer::in_pieces(pings.chain([(33 * SECOND, answer)])));
        let it = world.ask(ask());
        assert_within(it.answered.unwrap(), 0..30 * SECOND);
        assert!(it.is_whole && it.body.matches("ping").count() == 4, "{it:?}");
    }
}

#[test]
fn tenants_that_are_refused_leave_no_account_behind() {
    let world = World::seeded(
        "pools: {main: {max_active: 1}}\nclasses: {only: {max_queue: 0}}\ntenants: {'*': {requests_per_minute: 1}}",
        1,
        1,
    );
    world.send(call("only").lasting(SECOND));
    world.send_all((0..20_000).map(|name| call("only").of(&name.to_string()).at(MS)));
    world.run_until(2 * SECOND);
    assert_eq!(world.count(|it| it.refusal() == (429, "queue_full")), 20_000);
    // With a full table, these would share one account and its rate.
    assert!(["new", "newer"].iter().all(|name| world.ask(call("only").of(name)).is_whole));
}
