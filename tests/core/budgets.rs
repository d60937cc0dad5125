//! Money: the worst case is held before a call, and the real cost charged after it.

use fastrand::Rng;
use serde_json::json;

use crate::world::{Answer, Call, MINUTE, MS, SECOND, World, assert_within, call, every};

const HOUR_MS: i64 = 3_600_000;
const EXHAUSTED: (u16, &str) = (429, "budget_exhausted");

/// The same budget, on the tenant and on the class. An output token costs one unit, and input is free.
fn policies(amount: u64, per: &str) -> [String; 2] {
    let pools = "pools: {main: {max_active: 200}}\nmodels: {big: {price: {input: 0, output: 1000000}}}";
    let (class, budget) = ("deadline: 1h, max_wait: 1h", format!("budget: {{amount: {amount}, per: {per}}}"));
    [
        format!("{pools}\nclasses: {{only: {{{class}}}}}\ntenants: {{anyone: {{{budget}}}}}"),
        format!("{pools}\nclasses: {{only: {{{class}, {budget}}}}}"),
    ]
}

fn worlds(amount: u64, per: &str) -> [World; 2] {
    policies(amount, per).map(|policy| World::new(&policy))
}

fn costing(amount: u64) -> Call {
    call("only").tokens(20, amount).capped(amount)
}

/// Neither spent nor held, as told to a request that costs nothing.
fn remaining(world: &World) -> f64 {
    world.ask(costing(0)).header("x-weirgate-remaining-budget").unwrap().parse().unwrap()
}

fn step_hours(world: &World, hours: i64) {
    world.step_wall_clock(hours * HOUR_MS);
    world.run_for(200 * MS);
}

#[test]
fn parallel_calls_spend_nearly_all_of_a_budget_and_never_more() {
    for world in worlds(10_000, "day") {
        let mut random = Rng::with_seed(1);
        world.send_all(every(0, 100, call("only").capped(500)).map(|it| it.tokens(20, random.u64(1..500))));
        world.finish();
        let spent = world.started(0..world.now(), |it| it.output());
        assert_within(spent, 9000.0..10_001.0);
        assert_eq!(world.metric("cost_micros_total", &[]) as f64, spent * 1e6);
        assert_eq!(world.count(|it| it.is_whole || it.refusal() == EXHAUSTED), 100);
    }
}

#[test]
fn money_that_is_only_held_is_waited_for() {
    for world in worlds(150_000, "day") {
        world.send_all(every(0, 20, call("only").capped(64_000)));
        world.run_until(500 * MS);
        assert_eq!(world.in_flight("main"), 2);
        world.finish();
        assert_eq!((world.count(|it| it.is_whole), remaining(&world)), (20, 148_000.0));
    }
}

#[test]
fn money_that_is_spent_is_a_final_refusal() {
    for world in worlds(100, "day") {
        assert_eq!(world.ask(costing(101)).refusal(), EXHAUSTED);
        assert!(world.ask(costing(100)).is_whole);
        let refused = world.ask(costing(1));
        assert_eq!((refused.refusal(), refused.header("x-should-retry")), (EXHAUSTED, Some("false")));
    }
}

#[test]
fn a_request_with_no_cap_is_capped_to_what_can_be_paid_and_told_so() {
    for world in worlds(5000, "day") {
        let open = call("only").tokens(20, 9000);
        for (it, cap) in [(open.clone().with("x-weirgate-max-cost", 300), 300), (open.clone(), 4096), (open, 604)] {
            let it = world.ask(it);
            assert_eq!((it.sent_cap, it.header("x-weirgate-action")), (Some(cap), Some("capped")));
        }
    }
}

#[test]
fn every_choice_of_a_request_is_paid_for() {
    for world in worlds(1000, "day") {
        let three = |it: Call| it.having("n", 3.into());
        assert_eq!(world.ask(three(costing(334))).refusal(), EXHAUSTED);
        world.send(Call { hangs_up_after: Some(500 * MS), ..three(costing(100)).lasting(MINUTE).plain() });
        world.run_for(100 * MS);
        assert_eq!(remaining(&world), 700.0);
        world.finish();
        assert_eq!(remaining(&world), 700.0);
        assert_eq!(world.ask(three(call("only"))).sent_cap, Some(233));
    }
}

#[test]
fn a_cap_is_lowered_only_as_far_as_thinking_allows() {
    let thinking = Call { path: "/v1/messages", ..call("only").capped(2000) }
        .having("thinking", json!({"type": "enabled", "budget_tokens": 1500}));
    for (most, sent) in [(1025, Some(1025)), (1024, None), (1000, None)] {
        let world = World::new(&format!(
            "pools: {{main: {{max_active: 1}}}}\nclasses: {{only: {{max_output_tokens: {most}}}}}"
        ));
        let it = world.ask(thinking.clone());
        assert_eq!((it.sent_cap, it.status == 403), (sent, sent.is_none()));
    }
}

#[test]
fn a_rejected_call_is_free_and_one_cut_short_is_charged_an_estimate() {
    for world in worlds(1000, "day") {
        world.set_provider(|_| Answer::error(500));
        world.ask(costing(300));
        world.set_provider(|_| Answer::ok());
        assert_eq!(remaining(&world), 1000.0);
        world.ask(Call { hangs_up_after: Some(10 * MS), ..costing(300) });
        assert_eq!((remaining(&world), world.metric("estimated_tokens_total", &[("kind", "output")])), (700.0, 300));
    }
}

#[test]
fn a_budget_returns_when_its_period_turns_in_utc() {
    // The world starts at noon on the 10th of March.
    for (per, hours) in [("hour", 1), ("day", 12), ("month", 21 * 24 + 12)] {
        for world in worlds(100, per) {
            world.ask(costing(100));
            step_hours(&world, hours - 1);
            assert_eq!(world.ask(costing(1)).refusal(), EXHAUSTED, "{per}");
            step_hours(&world, 1);
            assert_eq!(remaining(&world), 100.0, "{per}");
        }
    }
}

#[test]
fn an_idle_tenants_spending_is_remembered_to_the_end_of_the_period() {
    let world = World::seeded(&policies(100, "hour")[0], 1, 1);
    world.ask(costing(100));
    assert_eq!(world.ask(costing(1).at(59 * MINUTE)).refusal(), EXHAUSTED);
    assert!(world.ask(costing(100).at(61 * MINUTE)).is_whole);
}

#[test]
fn a_clock_that_steps_back_and_returns_mints_nothing() {
    for world in worlds(100, "day") {
        world.ask(costing(60));
        step_hours(&world, -48);
        world.ask(costing(30));
        step_hours(&world, 48);
        assert_eq!(remaining(&world), 10.0);
    }
}

#[test]
fn a_dead_workers_calls_are_charged_their_worst_case() {
    for world in worlds(1000, "day") {
        world.send(call("only").capped(600).lasting(MINUTE).on(0));
        world.run_until(SECOND);
        world.kill(0);
        world.finish();
        assert_eq!(remaining(&world), 400.0);
    }
}

#[test]
fn a_worker_wrongly_taken_for_dead_is_charged_only_once() {
    for world in worlds(1000, "day") {
        world.send(call("only").capped(600).lasting(10 * SECOND).on(0));
        world.run_until(SECOND);
        world.stall(0, 5 * SECOND);
        world.finish();
        assert_eq!(remaining(&world), 900.0);
    }
}

#[test]
fn a_reload_keeps_what_is_spent_and_held() {
    for (mut world, raised) in worlds(1000, "day").into_iter().zip(policies(1500, "day")) {
        world.ask(costing(300));
        world.send(costing(200).lasting(MINUTE));
        world.run_for(SECOND);
        world.reload(&raised);
        assert_eq!(remaining(&world), 1000.0);
        world.finish();
        assert_eq!(remaining(&world), 1000.0);
    }
}
