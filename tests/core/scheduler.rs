//! Who starts next: priority, `min_share`, `reserve`, deadlines and preemption.

use fastrand::Rng;

use crate::world::{Answer, MINUTE, MS, Record, SECOND, World, assert_within, call, every, traffic};

/// Two classes. Their waits are long unless `high` and `low` say otherwise.
fn two_classes(pool: &str, high: &str, low: &str) -> World {
    let class = |keys: &str, priority| {
        let wait = if keys.contains("max_wait") { "" } else { "max_wait: 1h," };
        format!("{{priority: {priority}, deadline: 1h, max_queue: 10000, {wait} {keys}}}")
    };
    World::new(&format!("pools: {{main: {{{pool}}}}}\nclasses: {{high: {}, low: {}}}", class(high, 0), class(low, 1)))
}

fn is_low(it: &Record) -> bool {
    it.call.class == "low"
}

fn preempted(world: &World) -> usize {
    world.count(|it| it.body.contains("preempted"))
}

#[test]
fn waiters_start_by_priority_and_then_arrival_across_workers() {
    let world = two_classes("max_active: 1", "", "");
    let classes = ["low", "low", "high", "low", "high", "high", "low"];
    world.send_all(classes.into_iter().zip(0..).map(|(class, place)| call(class).at(place * 10 * MS)));
    world.finish();
    assert_eq!(world.start_order(), [0, 2, 4, 5, 1, 3, 6]);
}

#[test]
fn a_newcomer_cannot_take_a_slot_on_its_way_to_a_slow_worker() {
    let world = World::new("pools: {main: {max_active: 1}}");
    world.send_all([call("only").on(0), call("only").on(1).at(MS), call("only").on(2).at(1200 * MS)]);
    world.run_until(SECOND);
    world.stall(1, 500 * MS);
    world.finish();
    assert_eq!(world.start_order(), [0, 1, 2]);
}

#[test]
fn within_a_tenant_an_earlier_deadline_goes_first() {
    let world = World::new("pools: {main: {max_active: 1}}");
    let deadlines = [50, 40, 20, 30, 20, 10].map(|seconds| world.unix_ms() + seconds * 1000);
    let calls = every(10 * MS, 6, call("only")).zip(deadlines);
    world.send_all(calls.map(|(it, deadline)| it.with("x-weirgate-deadline", deadline)));
    world.finish();
    assert_eq!(world.start_order(), [0, 5, 2, 4, 3, 1]);
}

#[test]
fn a_wait_ends_at_max_wait_or_at_the_deadline() {
    let world = World::new("pools: {main: {max_active: 1}}");
    world.send(call("only").lasting(MINUTE));
    for (header, refusal) in
        [("x-weirgate-max-wait", (429, "queue_timeout")), ("x-weirgate-timeout", (504, "deadline_exceeded"))]
    {
        let it = world.ask(call("only").with(header, "2s"));
        assert_eq!(it.refusal(), refusal);
        assert_within(it.ended.unwrap() - it.call.at, 2 * SECOND..2 * SECOND + 5 * MS);
    }
}

#[test]
fn min_share_holds_on_pools_of_any_size() {
    for (slots, seconds) in [(1, 400), (2, 200), (16, 50)] {
        let world = two_classes(&format!("max_active: {slots}"), "reserve: 50%", "min_share: 10%");
        world.send_all(every(MS, slots * seconds, call("high")));
        world.send_all(every(MS, slots * seconds / 8, call("low").lasting(2 * SECOND)));
        world.run_until(seconds * SECOND);
        let share = world.slots_used(0..seconds * SECOND, is_low) / slots as f64;
        println!("min_share 10% of {slots} slots: {share:.3}");
        assert_within(share, 0.1..0.15);
    }
}

#[test]
fn min_share_holds_on_rates_behind_a_queue_longer_than_its_wait() {
    for rate in ["requests_per_minute: 300", "tokens_per_minute: 36000"] {
        let world = two_classes(&format!("max_active: 200, {rate}"), "", "min_share: 20%, max_wait: 20s");
        world.send_all(every(MS, 1200, call("high").capped(100)));
        world.send_all(every(500 * MS, 240, call("low").capped(100)));
        world.run_until(2 * MINUTE);
        let span = 20 * SECOND..2 * MINUTE;
        let share = world.started(span.clone(), |it| is_low(it).into()) / world.started(span, |_| 1);
        println!("min_share 20% of {rate}: {share:.3}");
        assert_within(share, 0.2..0.26);
    }
}

#[test]
fn a_reserve_of_slots_is_lent_recalled_and_lent_again() {
    let world = two_classes("max_active: 16", "reserve: 50%, max_wait: 1s", "");
    world.send_all(every(250 * MS, 1000, call("low").lasting(5 * SECOND)));
    world.send_all(every(250 * MS, 160, call("high").at(30 * SECOND)));
    world.run_until(3 * MINUTE);
    assert_within(world.slots_used(10 * SECOND..30 * SECOND, is_low), 15.0..16.01);
    let is_late = |it: &Record| !is_low(it) && it.waited().is_none_or(|wait| wait > 100 * MS);
    assert_eq!(world.count(|it| it.call.at > 40 * SECOND && is_late(it)), 0);
    assert_within(world.slots_used(40 * SECOND..70 * SECOND, is_low), 7.0..12.0);
    assert_within(world.slots_used(150 * SECOND..3 * MINUTE, is_low), 15.0..16.01);
}

#[test]
fn a_reserve_of_a_rate_is_lent_and_recalled() {
    for rate in ["requests_per_minute: 300, burst: 20", "tokens_per_minute: 36000"] {
        let world = two_classes(&format!("max_active: 200, {rate}"), "reserve: 50%, max_wait: 2s", "");
        world.send_all(every(MS, 1000, call("low").capped(100)));
        for burst in every(3 * SECOND, 20, call("high").capped(100).at(40 * SECOND)) {
            world.send_all(every(MS, 5, burst));
        }
        world.run_until(100 * SECOND);
        // Both rates come to five requests a second.
        assert_within(world.started(10 * SECOND..40 * SECOND, |_| 1), 145.0..155.0);
        assert_within(world.started(60 * SECOND..100 * SECOND, |_| 1), 185.0..215.0);
        let has_waited = |it: &Record| !is_low(it) && it.waited() != Some(0);
        assert_eq!(world.count(|it| it.call.at > MINUTE && has_waited(it)), 0, "{rate}");
    }
}

#[test]
fn a_deadline_behind_a_long_queue_is_refused_at_once_but_only_on_evidence() {
    let world = two_classes("max_active: 2", "", "");
    world.send_all(every(MS, 100, call("high")));
    let hurried = |at| call("high").at(at).with("x-weirgate-max-wait", "3s");
    let early = world.ask(hurried(200 * MS));
    assert_eq!(early.refusal(), (429, "queue_timeout"));
    let late = world.ask(hurried(20 * SECOND));
    assert_eq!((late.refusal(), late.ended), ((429, "deadline_unreachable"), Some(20 * SECOND)));
    assert_within(late.retry_after(), 25 * SECOND..45 * SECOND);
}

#[test]
fn a_slow_spell_refuses_short_deadlines_but_does_not_lock_them_out() {
    let world = World::new("pools: {main: {max_active: 16}}");
    world.set_provider(|visit| Answer {
        first_output: if visit.now < 20 * SECOND { 5 * SECOND } else { 50 * MS },
        ..Answer::ok()
    });
    world.send_all(every(500 * MS, 40, call("only")));
    let hurried = world.send_all(every(5 * SECOND, 60, call("only").at(30 * SECOND).with("x-weirgate-timeout", "3s")));
    world.finish();
    assert_eq!(world.record(hurried[0]).refusal(), (429, "deadline_unreachable"));
    assert!(hurried[40..].iter().all(|it| world.record(*it).is_whole));
}

#[test]
fn under_a_standing_queue_slots_go_to_work_that_can_finish() {
    let world = World::new("pools: {main: {max_active: 8}}\nclasses: {only: {deadline: 5s, max_wait: 5s}}");
    world.send_all(traffic(&mut Rng::with_seed(1), &call("only"), 24.0, 90 * SECOND));
    world.finish();
    let useful = world.slots_used(15 * SECOND..90 * SECOND, |it| it.is_whole) / 8.0;
    println!("useful capacity under a standing queue: {useful:.3}");
    assert!(useful > 0.75, "{useful}");
}

#[test]
fn preemption_stops_the_newest_request_and_tells_its_caller() {
    let world = two_classes("max_active: 3", "max_wait: 3s", "preemptible: true");
    world.send_all(every(SECOND, 3, call("low").lasting(MINUTE)));
    let urgent = world.ask(call("high").at(5 * SECOND));
    world.finish();
    assert!(urgent.is_whole);
    assert_eq!([0, 1, 2].map(|it| world.record(it).is_whole), [true, true, false]);
    assert!(world.record(2).body.contains("event: error") && preempted(&world) == 1);
    assert_eq!(world.metric("attempts_total", &[("outcome", "preempted")]), 1);
}

#[test]
fn a_request_preempted_before_its_output_is_not_a_failure_of_the_pool() {
    let world = two_classes("max_active: 1, breaker: {min_samples: 1}", "max_wait: 3s", "preemptible: true");
    world.set_provider(|visit| Answer { first_output: if is_low(visit.record) { MINUTE } else { 0 }, ..Answer::ok() });
    world.send(call("low"));
    assert!(world.ask(call("high").at(SECOND)).is_whole);
    assert_eq!((preempted(&world), world.metric("pool_stage", &[])), (1, 0));
}

#[test]
fn nothing_is_preempted_without_need_or_leave() {
    for (low, lasts, is_served) in [
        ("preemptible: true", SECOND, true),
        ("preemptible: false", MINUTE, false),
        ("preemptible: true, min_share: 100%", MINUTE, false),
    ] {
        let world = two_classes("max_active: 2", "max_wait: 3s", low);
        world.send_all(every(MS, 2, call("low").lasting(lasts)));
        assert_eq!(world.ask(call("high").at(100 * MS)).is_whole, is_served, "{low}");
        assert_eq!(preempted(&world), 0, "{low}");
    }
}

#[test]
fn work_lost_to_preemption_does_not_count_towards_min_share() {
    let world = two_classes("max_active: 4", "max_wait: 400ms, reserve: 50%", "preemptible: true, min_share: 10%");
    let mut random = Rng::with_seed(1);
    world.send_all(traffic(&mut random, &call("high").lasting(500 * MS), 8.0, 10 * MINUTE));
    world.send_all(traffic(&mut random, &call("low").lasting(4 * SECOND), 8.0, 10 * MINUTE));
    world.run_until(11 * MINUTE);
    assert!(preempted(&world) > 0);
    assert_within(world.slots_used(0..10 * MINUTE, |it| is_low(it) && it.is_whole) / 4.0, 0.1..0.2);
}

#[test]
fn preemptions_keep_to_their_rate() {
    let world = two_classes("max_active: 4, preemptions_per_minute: 6", "max_wait: 1s", "preemptible: true");
    world.send_all(every(MS, 100, call("low").lasting(10 * MINUTE)));
    world.send_all(every(2 * SECOND, 60, call("high").at(SECOND).lasting(100 * MS)));
    world.run_until(2 * MINUTE);
    assert_within(preempted(&world), 8..14);
}
