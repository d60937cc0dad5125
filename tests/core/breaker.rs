//! A failing pool is shut, left for its fallback, and returned to by probes and a ramp.

use crate::world::{Answer, Call, Ending, MINUTE, MS, SECOND, World, assert_within, call, every, find};

const POLICY: &str = "pools:
  main: {max_active: 32, breaker: {min_samples: 4, failure_rate: 50%, window: 10s, cooldown: 15s, probes: 2, ramp: 20s}}
  spare: {max_active: 100}
models: {big: {pool: main}, small: {pool: spare}}
classes: {only: {deadline: 1m, max_wait: 40s, max_queue: 2000, fallback: [{from: big, to: small, workloads: [chat]}]}}";
const NORMAL: u64 = 0;
const OPEN: u64 = 4;
const PROBING: u64 = 5;
const RAMPING: u64 = 6;

fn stage(world: &World) -> u64 {
    world.run_for(200 * MS);
    world.metric("pool_stage", &[("pool", "main")])
}

fn ask_times(world: &World, times: usize, answer: Answer) {
    world.set_main(answer);
    (0..times).for_each(|_| _ = world.ask(call("only").lasting(MS)));
}

/// Opened in its first few milliseconds, with a provider that is well again.
fn opened() -> World {
    let world = World::new(POLICY);
    ask_times(&world, 4, Answer::error(503));
    world.set_main(Answer::ok());
    world
}

fn approved() -> Call {
    call("only").with("x-weirgate-workload", "chat")
}

fn ending(ending: Ending) -> Answer {
    Answer { ending, ..Answer::ok() }
}

#[test]
fn each_kind_of_failure_opens_it_at_min_samples() {
    let in_stream = [Ending::Reset, Ending::Error(r#"{"type":"overloaded_error"}"#)].map(ending);
    for answer in [500, 503, 529, 408, 429].map(Answer::error).into_iter().chain(in_stream) {
        let world = World::new(POLICY);
        ask_times(&world, 3, answer.clone());
        assert_eq!(stage(&world), NORMAL, "{answer:?}");
        ask_times(&world, 1, answer.clone());
        assert_eq!(stage(&world), OPEN, "{answer:?}");
    }
}

#[test]
fn a_pool_that_stays_silent_to_the_deadline_opens_it() {
    let world = World::new(POLICY);
    world.set_main(Answer { first_output: 10 * MINUTE, ..Answer::ok() });
    world.send_all(every(MS, 4, call("only")));
    world.run_until(MINUTE);
    assert_eq!(stage(&world), OPEN);
}

#[test]
fn failures_count_against_the_successes_in_the_window() {
    let world = World::new(POLICY);
    ask_times(&world, 3, Answer::error(503));
    world.run_for(11 * SECOND);
    ask_times(&world, 6, Answer::ok());
    ask_times(&world, 5, Answer::error(503));
    assert_eq!(stage(&world), NORMAL);
    ask_times(&world, 1, Answer::error(503));
    assert_eq!(stage(&world), OPEN);
}

#[test]
fn bad_requests_tiny_deadlines_and_hang_ups_never_open_it() {
    let slow = Answer { first_output: 5 * SECOND, ..Answer::ok() };
    let cases = [400, 401, 404, 413, 422, 501].map(|status| (call("only"), Answer::error(status)));
    for (it, answer) in cases.into_iter().chain([
        (call("only"), ending(Ending::Error(r#"{"code":"context_length_exceeded"}"#))),
        (call("only"), Answer::error(400).with("retry-after", 60)),
        (call("only").with("x-weirgate-timeout", "20ms"), slow.clone()),
        (Call { hangs_up_after: Some(20 * MS), ..call("only") }, slow),
        (call("only").lasting(10 * MINUTE), Answer::ok()),
    ]) {
        let world = World::new(POLICY);
        world.set_main(answer.clone());
        world.send_all(every(100 * MS, 12, it));
        while world.count(|it| it.ended.is_none()) > 0 {
            assert_eq!(stage(&world), NORMAL, "{answer:?}");
        }
        assert_eq!(world.count(|it| it.waited() == Some(0)), 12, "{answer:?}");
    }
}

#[test]
fn while_it_is_open_approved_work_is_rerouted_and_the_rest_told_when_to_return() {
    let world = opened();
    let rerouted = world.ask(approved());
    assert_eq!((rerouted.pool.as_deref(), rerouted.header("x-weirgate-action")), (Some("spare"), Some("rerouted")));
    assert!(rerouted.removed_headers.contains(&"authorization".into()));
    assert_eq!(find(&rerouted.sent_headers, "authorization"), None);
    let refused = world.ask(call("only").at(5 * SECOND));
    assert_eq!(refused.refusal(), (503, "fallback_unsupported"));
    assert_within(refused.retry_after(), 10 * SECOND..11100 * MS);
}

#[test]
fn waiters_move_when_it_opens() {
    let world = World::new(&POLICY.replace("max_active: 32", "max_active: 1"));
    world.set_main(ending(Ending::Reset));
    world.send_all(every(MS, 4, call("only")));
    let [moved, refused] = [approved(), call("only")].map(|it| world.send(it.at(10 * MS)));
    world.run_until(6 * SECOND);
    assert!(world.record(moved).is_whole);
    assert_eq!(world.record(refused).refusal(), (503, "fallback_unsupported"));
}

#[test]
fn after_the_cooldown_only_the_probes_go_and_the_rest_fall_back_or_wait() {
    let world = opened();
    let calls = [call("only"), call("only"), approved(), call("only")];
    let [.., moved, waiter] = calls.map(|it| world.send(it.at(16 * SECOND)));
    world.run_until(16 * SECOND);
    assert_eq!((stage(&world), world.in_flight("main")), (PROBING, 2));
    world.run_until(19 * SECOND);
    assert_eq!([moved, waiter].map(|it| world.record(it).pool.unwrap()), ["spare", "main"]);
    assert_eq!(stage(&world), RAMPING);
}

#[test]
fn a_failed_probe_starts_a_new_cooldown() {
    let world = opened();
    world.run_until(16 * SECOND);
    ask_times(&world, 1, Answer::error(503));
    world.run_until(30 * SECOND);
    assert_eq!(stage(&world), OPEN);
    world.run_until(31 * SECOND);
    assert_eq!(stage(&world), PROBING);
}

#[test]
fn probes_that_prove_nothing_are_replaced() {
    let world = opened();
    world.send(call("only").at(16 * SECOND).lasting(MINUTE).on(0));
    world.send(Call { hangs_up_after: Some(10 * MS), ..call("only").at(16 * SECOND).on(1) });
    world.run_until(17 * SECOND);
    world.kill(0);
    world.run_until(22 * SECOND);
    assert_eq!(stage(&world), PROBING);
    ask_times(&world, 2, Answer::ok());
    assert_eq!(stage(&world), RAMPING);
}

#[test]
fn the_ramp_rises_steadily_to_the_whole_limit() {
    let world = opened();
    world.send_all(every(MS, 600, call("only").at(16 * SECOND)));
    let in_flight = [18, 23, 28, 33, 39].map(|second| {
        world.run_until(second * SECOND);
        world.in_flight("main")
    });
    assert!(in_flight.is_sorted_by(|a, b| a < b) && in_flight[0] == 2 && in_flight[4] == 32, "{in_flight:?}");
    assert_eq!(stage(&world), NORMAL);
}

#[test]
fn a_spent_quota_is_tested_after_ten_seconds_and_then_holds_for_a_minute() {
    let world = World::new(POLICY);
    ask_times(&world, 1, Answer::failing(429, r#"{"type":"insufficient_quota"}"#));
    for (second, is_sent) in [(5, false), (11, true), (70, false)] {
        let it = world.ask(call("only").at(second * SECOND));
        let is_refused = it.refusal() == (503, "fallback_unsupported") && it.body.contains("quota");
        assert_eq!((it.sent.is_some(), is_refused), (is_sent, !is_sent), "{second}");
    }
    world.run_until(72 * SECOND);
    assert_eq!(stage(&world), PROBING);
}

#[test]
fn the_pool_rests_until_the_latest_retry_after() {
    let (world, mut pauses) = (World::new(POLICY), [1, 8, 2].into_iter());
    world.set_provider(move |_| pauses.next().map_or(Answer::ok(), |it| Answer::error(429).with("retry-after", it)));
    world.send_all(every(0, 3, call("only")));
    let hurried = world.ask(call("only").at(3 * SECOND).with("x-weirgate-max-wait", "1s"));
    assert_eq!(hurried.refusal(), (429, "rate_limited"));
    assert_within(hurried.retry_after(), 5 * SECOND..5600 * MS);
    assert_eq!(world.ask(approved()).pool.unwrap(), "spare");
    assert_within(world.ask(call("only")).sent.unwrap(), 8 * SECOND..8010 * MS);
}

#[test]
fn long_calls_that_time_out_beside_good_ones_do_not_open_it() {
    let world = World::new(POLICY);
    world.set_provider(|visit| Answer {
        first_output: if visit.record.call.tenant == "slow" { 10 * MINUTE } else { MS },
        ..Answer::ok()
    });
    world.send_all(every(MS, 8, call("only").of("slow")).chain([call("only").at(SECOND)]));
    world.run_until(MINUTE);
    assert_eq!(stage(&world), NORMAL);
}

#[test]
fn a_probe_that_streams_well_passes_before_it_ends() {
    let world = opened();
    world.set_main(Answer { output_gap: Some(SECOND), ..Answer::ok() });
    world.send_all(every(MS, 2, call("only").at(16 * SECOND).lasting(50 * SECOND)));
    world.run_until(20 * SECOND);
    assert_eq!(stage(&world), PROBING);
    world.run_until(23 * SECOND);
    assert_eq!((stage(&world), world.in_flight("main")), (RAMPING, 2));
}
