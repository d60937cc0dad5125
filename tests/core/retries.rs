//! Attempts behind a front hop, and what bounds them.

use serde_json::json;

use crate::world::{Answer, Call, Ending, MINUTE, MS, SECOND, World, assert_within, call, every};

const OVERLOADED: Ending = Ending::Error(r#"{"type":"overloaded_error"}"#);

fn world(retry: &str, rest: &str) -> World {
    World::new(&format!(
        "pools: {{main: {{max_active: 50, breaker: {{min_samples: 100000}}}}, spare: {{max_active: 50}}}}
models: {{big: {{pool: main, price: {{input: 0, output: 1000000}}}}, small: {{pool: spare, price: {{input: 0}}}}}}
classes: {{only: {{deadline: 30s, max_wait: 400ms, first_output_timeout: 2s, retry: {retry}, fallback: [{{from: big, to: small, workloads: [chat]}}]}}}}
{rest}"
    ))
}

/// The first `times` attempts of each call get `answer`.
fn failing(world: World, times: usize, answer: Answer) -> World {
    world.set_provider(move |visit| if visit.record.visits.len() <= times { answer.clone() } else { Answer::ok() });
    world
}

fn failures() -> [Answer; 7] {
    let (reset, close, event) = (Answer::empty(Ending::Reset), Answer::empty(Ending::Close), Answer::empty(OVERLOADED));
    [Answer::error(503), Answer::error(429), Answer::error(529), reset, close, event, Answer::after(MINUTE)]
}

fn resent(times: u32) -> Call {
    call("only").with("x-stainless-retry-count", times)
}

#[test]
fn each_failure_before_output_ends_in_one_whole_answer() {
    for failure in failures() {
        for (request, second) in [(call("only"), "main"), (call("only").with("x-weirgate-workload", "chat"), "spare")] {
            let world = failing(world("{}", ""), 1, failure.clone());
            let it = world.ask(request);
            world.finish();
            assert_eq!(
                (it.pools(), it.header("x-weirgate-attempts")),
                (vec!["main", second], Some("2")),
                "{failure:?}"
            );
            assert!(it.is_whole && it.body.matches("assistant").count() == 1, "{it:?}");
            assert_eq!((world.metric("requests_total", &[]), world.metric("attempts_total", &[])), (1, 2));
        }
    }
}

#[test]
fn the_last_failure_tells_the_caller_not_to_retry() {
    for failure in failures() {
        let world = failing(world("{max_attempts: 3}", ""), 9, failure.clone());
        let it = world.ask(call("only"));
        world.finish();
        let told = (it.header("x-weirgate-attempts"), it.header("x-should-retry"));
        assert_eq!((it.visits.len(), told, it.is_whole), (3, (Some("3"), Some("false")), false), "{failure:?}");
        assert_eq!(world.metric("requests_total", &[]), 1);
    }
}

#[test]
fn nothing_is_retried_after_output_or_for_the_callers_own_fault() {
    let after_output = [Ending::Reset, Ending::Close, OVERLOADED].map(|ending| Answer { ending, ..Answer::ok() });
    let blamed = Answer::empty(Ending::Error(r#"{"code":"context_length_exceeded"}"#));
    let quota = Answer { ending: Ending::Error(r#"{"type":"insufficient_quota"}"#), ..Answer::error(429) };
    for answer in after_output.into_iter().chain([Answer::error(400), blamed, quota]) {
        let it = failing(world("{}", ""), 1, answer.clone()).ask(call("only"));
        assert_eq!((it.visits.len(), it.is_whole), (1, false), "{answer:?}");
    }
}

#[test]
fn backoff_doubles_with_jitter() {
    let world = failing(world("{max_attempts: 4, budget: 100%}", ""), 3, Answer::error(503));
    let calls = world.send_all(every(40 * SECOND, 8, call("only")));
    world.finish();
    for (step, longest) in [100 * MS, 200 * MS, 400 * MS].into_iter().enumerate() {
        let gaps: Vec<_> =
            calls.iter().map(|call| world.record(*call).visits).map(|it| it[step + 1].1 - it[step].1).collect();
        gaps.iter().for_each(|gap| assert_within(*gap, longest / 2..longest + 5 * MS));
        assert!(gaps.iter().max().unwrap() - gaps.iter().min().unwrap() > longest / 10, "{gaps:?}");
    }
}

#[test]
fn a_retry_waits_for_retry_after_if_its_deadline_allows() {
    let in_body = r#"{"code":429,"details":[{"retryDelay":"3s"}]}"#;
    for answer in
        [Answer::error(429).with("retry-after", 3), Answer { ending: Ending::Error(in_body), ..Answer::error(429) }]
    {
        let it = failing(world("{}", ""), 1, answer.clone()).ask(call("only"));
        assert!(it.is_whole);
        assert_within(it.visits[1].1 - it.visits[0].1, 3 * SECOND..3400 * MS);
        let it = failing(world("{}", ""), 1, answer).ask(call("only").with("x-weirgate-timeout", "2s"));
        assert_eq!((it.status, it.visits.len(), it.header("x-should-retry")), (429, 1, None));
    }
}

#[test]
fn all_attempts_come_out_of_one_deadline() {
    let it = failing(world("{max_attempts: 9}", ""), 9, Answer::after(MINUTE))
        .ask(call("only").with("x-weirgate-timeout", "5s"));
    assert_eq!((it.refusal(), it.visits.len()), ((504, "deadline_exceeded"), 3));
    assert_within(it.ended.unwrap(), 5 * SECOND..5 * SECOND + 5 * MS);
}

#[test]
fn every_attempt_is_charged_and_needs_budget_left() {
    let world = failing(
        world("{max_attempts: 5}", "tenants: {anyone: {budget: {amount: 250, per: day}}}"),
        9,
        Answer::after(MINUTE),
    );
    let it = world.ask(call("only").capped(100));
    assert_eq!((it.visits.len(), it.reason()), (2, Some("budget_exhausted")));
    assert_eq!(world.metric("cost_micros_total", &[]), 200_000_000);
}

#[test]
fn retries_stay_within_their_budget_whoever_makes_them() {
    let world = failing(world("{max_attempts: 3, budget: 10%}", ""), 9, Answer::error(503));
    world.send_all(every(10 * MS, 1000, call("only")));
    world.send_all(every(10 * MS, 1000, resent(1)));
    world.finish();
    let attempts: usize = world.records().iter().map(|it| it.visits.len()).sum();
    assert_within(attempts, 1090..1000 + 100 + 5 + 2);
    assert!(world.count(|it| it.refusal() == (429, "retry_budget_exhausted")) > 890);
}

#[test]
fn a_quiet_hour_does_not_pay_for_a_storm() {
    let world = world("{budget: 10%}", "");
    world.set_provider(|visit| if visit.now < 10 * MINUTE { Answer::ok() } else { Answer::error(503) });
    world.send_all(every(500 * MS, 1200, call("only")));
    let storm = world.send_all(every(MS, 40, call("only").at(10 * MINUTE)));
    world.finish();
    assert_within(storm.iter().map(|call| world.record(*call).visits.len() - 1).sum(), 5..13);
}

#[test]
fn a_callers_retry_that_is_refused_anyway_costs_nothing_and_keeps_its_reason() {
    let world = world("{}", "tenants: {anyone: {requests_per_minute: 1}}");
    world.ask(call("only"));
    (0..20).for_each(|_| assert_eq!(world.ask(resent(1)).reason(), Some("rate_limited")));
    assert!(world.ask(resent(1).of("other")).is_whole);
}

#[test]
fn a_callers_own_retries_count_as_attempts() {
    let world = failing(world("{max_attempts: 3}", ""), 9, Answer::error(503));
    assert_eq!([1, 2].map(|times| world.ask(resent(times)).visits.len()), [2, 1]);
}

#[test]
fn hosted_tools_are_retried_only_when_they_cannot_have_run() {
    for failure in failures() {
        let searching = call("only").having("web_search_options", json!({}));
        let it = failing(world("{}", ""), 1, failure.clone()).ask(searching);
        let expected = if matches!(failure.status, 429 | 529) { (2, None) } else { (1, Some("false")) };
        assert_eq!((it.visits.len(), it.header("x-should-retry")), expected, "{failure:?}");
    }
}

#[test]
fn a_hang_up_during_the_backoff_ends_it() {
    let world = failing(world("{}", ""), 1, Answer::error(429).with("retry-after", 5));
    let it = world.ask(Call { hangs_up_after: Some(SECOND), ..call("only") });
    world.finish();
    assert_eq!((it.visits.len(), world.metric("requests_total", &[("action", "abandoned")])), (1, 1));
}
