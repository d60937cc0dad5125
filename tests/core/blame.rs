//! Whose failure it is: the request's, the caller's key's, the pool's or nobody's.

use serde_json::json;

use crate::world::{Answer, Call, MINUTE, MS, SECOND, World, assert_within, call, event, every};

const QUOTA: &str = r#"{"type":"insufficient_quota"}"#;
const POOLS_KEY: &str = "credential: {env: KEY},";
const FALLBACK: &str = "fallback: [{from: big, to: small}],";

fn world(pool: &str, class: &str) -> World {
    World::new(&format!(
        "pools: {{main: {{{pool} max_active: 100}}, spare: {{max_active: 100}}}}
models: {{big: {{pool: main}}, small: {{pool: spare}}}}
classes: {{interactive: {{{class}}}}}"
    ))
}

fn ask() -> Call {
    call("interactive")
}

fn attempts(world: &World, outcome: &str) -> u64 {
    world.metric("attempts_total", &[("pool", "main"), ("outcome", outcome)])
}

fn is_normal(world: &World) -> bool {
    world.run_for(200 * MS);
    world.metric("pool_stage", &[("pool", "main")]) == 0
}

#[test]
fn a_request_that_is_too_dear_or_too_large_is_final_and_costs_no_other() {
    for (status, error) in [
        (402, r#"{"message":"This request requires more credits, or fewer max_tokens"}"#),
        (402, r#"{"message":"lower max_tokens"}"#),
        (429, r#"{"code":"rate_limit_exceeded","message":"Request too large for big"}"#),
    ] {
        let world = world(POOLS_KEY, "retry: {}");
        world.set_provider(move |visit| match visit.record.sent_cap {
            Some(60_000) => Answer::failing(status, error).with("retry-after", 60),
            _ => Answer::ok(),
        });
        for _ in 0..10 {
            let it = world.ask(ask().capped(60_000));
            assert_eq!((it.status, it.visits.len(), it.header("x-should-retry")), (status, 1, Some("false")));
        }
        assert!(is_normal(&world));
        for tenant in ["anyone", "other"] {
            assert_eq!(world.ask(ask().of(tenant).capped(200)).waited(), Some(0));
        }
    }
}

#[test]
fn one_tenants_failures_on_a_quiet_pool_cost_another_nothing() {
    for breaker in ["", "breaker: {min_samples: 10},"] {
        let world = world(breaker, "");
        world.set_provider(|visit| if visit.record.call.tenant == "bad" { Answer::error(500) } else { Answer::ok() });
        world.send_all(every(100 * MS, 15, ask().of("bad")));
        world.send_all(every(2 * SECOND, 5, ask().at(SECOND)));
        world.finish();
        assert_eq!(world.count(|it| it.is_whole && it.waited() == Some(0)), 5);
    }
}

#[test]
fn what_a_provider_says_of_a_callers_own_key_holds_only_for_that_key() {
    let none_left = [("x-ratelimit-limit-requests", "9"), ("x-ratelimit-remaining-requests", "0")];
    let none_left = none_left.into_iter().fold(Answer::ok(), |it, (name, value)| it.with(name, value));
    for answer in [Answer::failing(429, QUOTA), Answer::error(429).with("retry-after", 60), none_left] {
        let (world, poor) = (world("", ""), Call { authorization: "Bearer poor", ..ask().lasting(MS) });
        world.set_provider(move |visit| match visit.record.call.authorization {
            "Bearer poor" => answer.clone().with("x-ratelimit-reset-requests", "60s"),
            _ => Answer::ok(),
        });
        world.ask(poor.clone());
        assert_eq!(world.ask(ask()).waited(), Some(0));
        assert_eq!(world.ask(poor.with("x-weirgate-max-wait", "1s")).sent, None);
        assert!(is_normal(&world));
    }
}

#[test]
fn a_pool_whose_own_key_is_rejected_is_left_for_its_fallback_and_says_why() {
    for (status, error) in [(401, "{}"), (403, "{}"), (404, r#"{"code":"DeploymentNotFound"}"#)] {
        for (retry, least) in [("", 28), ("retry: {}", 30)] {
            let world = world(POOLS_KEY, &format!("{FALLBACK} {retry}"));
            world.set_main(Answer::failing(status, error));
            world.send_all(every(100 * MS, 30, ask()));
            world.run_until(5 * SECOND);
            assert!(world.count(|it| it.is_whole) >= least, "{status} {retry}");
            assert!(!is_normal(&world) && attempts(&world, "key_rejected") > 0);
            assert!(world.audit("stage").iter().any(|line| line.to_string().contains("rejects its key")));
            world.set_main(Answer::ok());
            assert_eq!(world.ask(ask().at(20 * SECOND)).pools(), ["main"]);
            assert!(is_normal(&world));
        }
    }
}

#[test]
fn a_callers_own_wrong_key_never_earns_it_a_fallback() {
    let world = world("", &format!("{FALLBACK} retry: {{}}"));
    world.set_main(Answer::error(401));
    world.send_all(every(100 * MS, 30, ask()));
    world.finish();
    assert_eq!(world.count(|it| it.status == 401 && it.pools() == ["main"]), 30);
}

#[test]
fn callers_that_give_up_on_a_silent_pool_lead_the_next_to_its_fallback() {
    for streams in [true, false] {
        for gap in [200 * MS, 3 * SECOND] {
            let world = world("", FALLBACK);
            world.set_provider(|visit| match visit.pool == "main" && visit.now >= 30 * SECOND {
                true => Answer::mute(),
                false => Answer::ok(),
            });
            world.send_all(every(gap, 90 * SECOND / gap, Call { streams, timeout: Some(12 * SECOND), ..ask() }));
            world.finish();
            let is_rerouted = |it: &&crate::world::Record| it.is_whole && it.pools() == ["spare"];
            assert_within(world.records().iter().find(is_rerouted).unwrap().call.at, 30 * SECOND..MINUTE);
            let late = world.count(|it| it.call.at >= MINUTE);
            assert!(world.count(|it| it.call.at >= MINUTE && it.is_whole) * 10 >= late * 7);
        }
    }
}

#[test]
fn a_callers_short_patience_with_a_working_pool_counts_for_nothing() {
    let world = world("", FALLBACK);
    world.set_main(Answer::after(4 * SECOND));
    world.send_all(every(100 * MS, 300, Call { timeout: Some(2 * SECOND), ..ask() }));
    world.finish();
    assert_eq!(world.count(|it| it.pools() == ["main"]), 300);
}

#[test]
fn a_first_attempt_at_another_pool_takes_nothing_from_the_retry_budget() {
    let world = world("", &format!("{FALLBACK} retry: {{}}"));
    world.set_main(Answer::error(503));
    world.send_all(every(0, 30, ask()));
    world.finish();
    assert_eq!(world.count(|it| it.is_whole), 30);
}

#[test]
fn one_tenants_retries_leave_another_its_own() {
    let world = world("breaker: {min_samples: 10000},", "retry: {}");
    world.set_provider(|visit| match visit.record.call.tenant == "bad" || visit.record.visits.len() == 1 {
        true => Answer::error(503),
        false => Answer::ok(),
    });
    world.send_all(every(5 * MS, 1000, ask().of("bad")));
    world.send_all(every(SECOND, 4, ask().at(SECOND)));
    world.finish();
    assert_eq!(world.count(|it| it.is_whole), 4);
}

#[test]
fn a_stream_that_stays_open_after_its_last_event_is_a_success() {
    let world = world("", "stall_timeout: 1s");
    let word = event(json!({"choices": [{"delta": {"content": "word"}}]}));
    world.set_main(Answer::in_pieces([(0, &*word), (MS, "data: [DONE]\n\n"), (3 * SECOND, "")]));
    let it = world.ask(ask());
    assert!(it.is_whole && !it.body.contains("error"), "{it:?}");
    assert_eq!(attempts(&world, "success"), 1);
}

#[test]
fn blank_lines_are_no_output_and_no_answer() {
    for last in ["", "\n", r#"{"error":{"message":"The model is busy"}}"#] {
        let world = world("", "");
        world.set_main(Answer::in_pieces([(0, "\n"), (SECOND, " \n"), (2 * SECOND, last)]));
        world.ask(ask().plain());
        assert_eq!(attempts(&world, "failure"), 1, "{last:?}");
    }
    let world = world("", "first_output_timeout: 2s");
    world.set_main(Answer::in_pieces((0..20).map(|second| (second * SECOND, "\n"))));
    assert!(!world.ask(ask().plain().capped(1)).is_whole);
    assert_eq!(attempts(&world, "timeout"), 1);
}

#[test]
fn a_pause_is_followed_however_its_headers_are_spelled() {
    let of_period = |names: [&'static str; 3]| Answer::ok().with(names[0], 60).with(names[1], 0).with(names[2], 8);
    for answer in [
        Answer::error(429).with("retry-after-ms", 0).with("retry-after", 8),
        of_period([
            "x-ratelimit-limit-requests-minute",
            "x-ratelimit-remaining-requests-minute",
            "x-ratelimit-reset-requests-minute",
        ]),
        of_period([
            "x-ratelimit-limit-requests-day",
            "x-ratelimit-remaining-requests-day",
            "x-ratelimit-reset-requests-day",
        ]),
    ] {
        let world = world("", "");
        world.set_main(answer);
        world.ask(ask().lasting(MS));
        assert_within(world.ask(ask()).sent.unwrap(), 8 * SECOND..8200 * MS);
    }
}

#[test]
fn one_stray_failure_does_not_make_a_tenants_trouble_everyones() {
    for stray_at in [0, 3 * SECOND] {
        let world = world("breaker: {min_samples: 10},", "");
        world.set_provider(|visit| if visit.record.call.tenant == "new" { Answer::ok() } else { Answer::error(500) });
        world.send(ask().of("unlucky").at(stray_at));
        world.send_all(every(10 * MS, 400, ask().of("bad").at(SECOND)));
        assert!(world.ask(ask().of("new").at(4 * SECOND)).is_whole);
    }
}

#[test]
fn one_tenants_failures_do_not_keep_a_pool_shut_after_an_outage() {
    let world = world("breaker: {min_samples: 10},", "");
    world.set_provider(|visit| match visit.now < 20 * SECOND || visit.record.call.tenant == "bad" {
        true => Answer::error(500),
        false => Answer::ok(),
    });
    world.send_all(every(230 * MS, 1500, ask().of("bad")));
    world.send_all(every(310 * MS, 1000, ask().lasting(MS)));
    world.finish();
    assert_eq!(world.count(|it| it.call.tenant != "bad" && it.call.at > 3 * MINUTE && !it.is_whole), 0);
}

#[test]
fn a_flood_that_waits_for_the_providers_rate_does_not_take_anothers_place() {
    let world = world("", "max_queue: 50, max_wait: 5m");
    let spent = Answer::ok().with("x-ratelimit-limit-requests", 60).with("x-ratelimit-remaining-requests", 0);
    world.set_main(spent.with("x-ratelimit-reset-requests", "60s"));
    world.send_all(["loud", "quiet"].map(|tenant| ask().of(tenant)));
    world.send_all(every(MS, 49, ask().of("loud").at(100 * MS)));
    let quiet = world.send(ask().of("quiet").at(200 * MS));
    world.send_all(every(MS, 200, ask().of("loud").at(300 * MS)));
    world.finish();
    assert!(world.record(quiet).is_whole);
}
