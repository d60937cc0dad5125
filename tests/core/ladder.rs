//! A slow pool is contained, reduced and rerouted in turn, and returned to gradually.

use serde_json::json;

use crate::world::{Answer, Call, MINUTE, MS, Micros, Record, SECOND, World, assert_within, call, every};

const POLICY: &str = "pools:
  main: {max_active: 40, slowdown: {first_output: 1s, min_samples: 20, sustain: 10s}}
  spare: {max_active: 40}
models: {big: {pool: main}, small: {pool: spare}}
classes:
  critical: {max_wait: 20s}
  interactive:
    max_wait: 2s
    reduce: {max_output_tokens: 50, workloads: [chat]}
    fallback: [{from: big, to: small, workloads: [chat]}]
  background: {deadline: 1h, max_wait: 30m, max_queue: 5000}";

fn chat() -> Call {
    call("interactive").with("x-weirgate-workload", "chat")
}

/// The pool `main` is ten times slower from 20 s until `recovers`.
fn slow_until(recovers: Micros) -> World {
    let world = World::new(POLICY);
    world.set_provider(move |visit| {
        Answer::after(if visit.pool == "main" && (20 * SECOND..recovers).contains(&visit.now) {
            2 * SECOND
        } else {
            200 * MS
        })
    });
    world
}

/// Each stage that the pool passes through, with the second at which it began.
fn stages(world: &World, until: Micros) -> Vec<(u64, u64)> {
    let mut seen = vec![(0, 0)];
    while world.now() < until {
        world.run_for(SECOND);
        let stage = world.metric("pool_stage", &[("pool", "main")]);
        if seen.last().unwrap().0 != stage {
            seen.push((stage, world.now() / SECOND));
        }
    }
    seen
}

fn action(it: &Record) -> &str {
    it.header("x-weirgate-action").unwrap()
}

#[test]
fn it_climbs_in_order_and_comes_down_as_a_ramp() {
    let world = slow_until(80 * SECOND);
    world.send_all(every(200 * MS, 1000, chat()));
    world.send_all(every(SECOND, 200, call("critical").with("x-weirgate-workload", "chat")));
    world.send_all(every(200 * MS, 1000, call("background")));
    let seen = stages(&world, 200 * SECOND);
    world.finish();
    assert_eq!(seen.iter().map(|(stage, _)| *stage).collect::<Vec<_>>(), [0, 1, 2, 3, 2, 1, 0], "{seen:?}");
    let at = |step: usize| seen[step].1 * SECOND;
    assert_within(at(1), 30 * SECOND..37 * SECOND);
    (2..=3).chain(5..=6).for_each(|step| assert_within(at(step) - at(step - 1), 9 * SECOND..13 * SECOND));
    assert_within(at(4), 100 * SECOND..112 * SECOND);

    let records = world.records();
    let during = |from: Micros, to: Micros, class: &'static str| {
        records.iter().filter(move |it| it.call.class == class && (from..to - SECOND).contains(&it.call.at))
    };
    assert!(during(0, at(4), "critical").all(|it| action(it) == "served" && it.pools() == ["main"] && it.is_whole));
    assert!(
        during(at(1), at(2), "interactive").all(|it| it.header("x-weirgate-stage").is_some() && action(it) == "served")
    );
    for it in during(at(2), at(3) - SECOND, "interactive") {
        let told = (it.header("x-weirgate-reduced"), it.header("x-weirgate-full-class"));
        assert_eq!((action(it), it.sent_cap, told), ("reduced", Some(50), (Some("output"), Some("background"))));
    }
    for it in during(at(3), at(4), "interactive") {
        assert_eq!((action(it), it.header("x-weirgate-stage").is_some()), ("rerouted", true));
        assert!(it.first_output.unwrap() - it.call.at < 300 * MS);
    }
    let rerouted = |from, to| during(from, to + SECOND, "interactive").filter(|it| it.pools() == ["spare"]).count();
    let (early, late) = (rerouted(at(4), at(4) + 4 * SECOND), rerouted(at(4) + 4 * SECOND, at(5)));
    assert!(early > late && late > 0 && early < 20, "{early} then {late} were still rerouted");

    let background = |from, to| world.slots_used(from..to, |it| it.call.class == "background");
    assert_eq!(background(at(1) + 4 * SECOND, at(6) - SECOND), 0.0);
    let ramp: Vec<_> =
        (0..4).map(|step| background(at(6) + step * 5 * SECOND, at(6) + (step + 1) * 5 * SECOND)).collect();
    assert!(ramp[0] < 3.0 && ramp.is_sorted() && ramp[3] > 15.0, "{ramp:?}");
    assert!(records.iter().filter(|it| it.call.class == "background").all(|it| it.is_whole));
}

#[test]
fn containing_halves_the_limit_and_refuses_a_pause_that_cannot_be_sat_out() {
    let world = slow_until(10 * MINUTE);
    world.send_all(every(200 * MS, 300, call("interactive")));
    world.run_until(38 * SECOND);
    assert_eq!((world.metric("pool_stage", &[]), world.metric("limit", &[("pool", "main")])), (1, 20));
    let paused = world.ask(call("background").with("x-weirgate-max-wait", "5s"));
    assert_eq!((paused.refusal(), paused.ended), ((429, "paused"), Some(paused.call.at)));
    assert_within(paused.retry_after(), 20 * SECOND..23 * SECOND);
    assert_eq!(world.ask(call("background").with("x-weirgate-max-wait", "21s")).refusal(), (429, "paused"));
}

#[test]
fn a_pool_whose_traffic_has_all_left_still_recovers() {
    for traffic in [chat(), call("background")] {
        let world = slow_until(100 * SECOND);
        world.send_all(every(200 * MS, 1200, traffic));
        let seen = stages(&world, 240 * SECOND);
        assert!(seen.iter().any(|(stage, _)| *stage == 3), "{seen:?}");
        assert!(seen.iter().all(|(stage, at)| *stage == 3 || !(75..110).contains(at)), "{seen:?}");
        assert_within(*seen.last().unwrap(), (0, 130)..(0, 170));
    }
}

#[test]
fn a_pool_with_no_traffic_forgets_its_stage() {
    let world = slow_until(10 * MINUTE);
    world.send_all(every(200 * MS, 300, call("interactive")));
    let seen = stages(&world, 3 * MINUTE);
    assert_eq!(seen.iter().map(|(stage, _)| *stage).collect::<Vec<_>>(), [0, 1, 2, 3, 2, 1, 0]);
}

#[test]
fn large_jobs_and_impatient_callers_move_no_stage() {
    let tiny_deadline = call("interactive").with("x-weirgate-timeout", "20ms");
    let hang_up = Call { hangs_up_after: Some(100 * MS), ..call("interactive") };
    let large_prompt = call("interactive").tokens(20_000, 10);
    let long_answer = call("interactive").plain().tokens(20, 2000).lasting(20 * SECOND);
    let long_stream = call("interactive").lasting(20 * SECOND);
    let reasoning = call("interactive").having("reasoning_effort", json!("high"));
    for odd in [tiny_deadline, hang_up, large_prompt, long_answer, long_stream, reasoning] {
        let world = World::new(POLICY);
        world.set_provider(|visit| {
            let is_heavy =
                visit.record.call.input > 10_000 || visit.record.call.fields.get("reasoning_effort").is_some();
            Answer::after(if is_heavy { 5 * SECOND } else { 200 * MS })
        });
        world.send_all(every(600 * MS, 150, odd.clone()));
        world.send_all(every(10 * SECOND, 9, call("interactive")));
        assert_eq!(stages(&world, 100 * SECOND), [(0, 0)], "{odd:?}");
    }
}

#[test]
fn large_jobs_that_slow_down_do_move_it() {
    for large in
        [call("interactive").tokens(20_000, 10), call("interactive").plain().tokens(20, 200).lasting(2 * SECOND)]
    {
        let world = World::new(POLICY);
        world.set_provider(|visit| Answer::after(if visit.now < 20 * SECOND { 1500 * MS } else { 15 * SECOND }));
        world.send_all(every(500 * MS, 140, large.clone()));
        assert!(stages(&world, 70 * SECOND).len() > 1, "{large:?}");
    }
}

#[test]
fn a_short_slowness_a_minority_or_too_few_samples_move_no_stage() {
    let episode = slow_until(27 * SECOND);
    episode.send_all(every(100 * MS, 600, call("interactive")));
    let minority = World::new(POLICY);
    minority.set_provider(|visit| {
        Answer::after(if visit.record.call.at % (300 * MS) == 0 { 2 * SECOND } else { 200 * MS })
    });
    minority.send_all(every(100 * MS, 600, call("interactive")));
    let few = slow_until(10 * MINUTE);
    few.send_all(every(3 * SECOND, 20, call("interactive")));
    for world in [episode, minority, few] {
        assert_eq!(stages(&world, 70 * SECOND), [(0, 0)]);
    }
}

#[test]
fn a_reply_that_must_be_json_is_not_shortened_and_other_workloads_are_left_alone() {
    let world = slow_until(10 * MINUTE);
    world.send_all(every(200 * MS, 300, call("interactive")));
    world.run_until(45 * SECOND);
    let must_be_json = chat().having("response_format", json!({"type": "json_object"}));
    let calls = world.send_all([chat(), chat().capped(30), must_be_json, call("interactive")]);
    world.finish();
    let seen: Vec<_> = calls.into_iter().map(|call| world.record(call)).collect();
    let seen: Vec<_> = seen.iter().map(|it| (action(it), it.sent_cap)).collect();
    assert_eq!(seen, [("reduced", Some(50)), ("served", Some(30)), ("served", None), ("served", None)]);
}

#[test]
fn a_waiter_moves_once_its_pool_is_rerouted() {
    let world = World::new(
        &POLICY.replace("max_wait: 2s", "max_wait: 4m").replace("main: {max_active: 40", "main: {max_active: 8"),
    );
    world.set_provider(|visit| Answer::after(if visit.pool == "main" { 2 * SECOND } else { 200 * MS }));
    let calls = world.send_all(every(MS, 100, chat()));
    world.finish();
    let last = world.record(*calls.last().unwrap());
    assert_eq!(last.pools(), ["spare"]);
    assert_within(last.sent.unwrap(), 30 * SECOND..45 * SECOND);
}
