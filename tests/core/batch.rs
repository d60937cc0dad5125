//! Embedding requests that share a call.

use fastrand::Rng;
use serde_json::{Value, json};
use weirgate_core::host::{Fetch, Fetched};

use crate::simulation::failing_seed;
use crate::world::{Answer, Call, Chaos, MS, Micros, Record, SECOND, World, call, every, fetched};

/// The provider refuses a call that has such an input.
const BAD: &str = "bad";

fn policy(pool: &str, class: &str) -> String {
    format!(
        "pools: {{main: {{{pool}}}}}\nmodels: {{'*': {{price: {{input: 1000000}}}}}}
classes: {{bulk: {{deadline: 60s, max_wait: 30s, max_queue: 1000, {class}}}}}"
    )
}

fn embed(input: Value) -> Call {
    Call { path: "/v1/embeddings", ..call("bulk") }.plain().lasting(0).tokens(1, 0).having("input", input)
}

fn numbered(count: u64, gap: Micros) -> impl Iterator<Item = Call> {
    every(gap, count, embed(Value::Null)).zip(0..).map(|(call, at)| call.having("input", format!("text {at}").into()))
}

fn list(input: &Value) -> Vec<Value> {
    input.as_array().cloned().unwrap_or_else(|| vec![input.clone()])
}

fn inputs(fetch: &Fetch) -> Vec<Value> {
    list(&serde_json::from_slice::<Value>(&fetch.body).unwrap()["input"])
}

fn is_bad(inputs: &[Value]) -> bool {
    inputs.iter().any(|input| input.as_str().is_some_and(|text| text.ends_with(BAD)))
}

fn tokens(inputs: &[Value]) -> u64 {
    inputs.iter().map(|input| input.to_string().len() as u64 / 3 + 1).sum()
}

/// Each vector is its own input, and they come in reverse.
fn vectors(fetch: &Fetch) -> Fetched {
    let inputs = inputs(fetch);
    if is_bad(&inputs) {
        return fetched(400, r#"{"error":{"code":"invalid_input"}}"#);
    }
    let data: Value = inputs.iter().enumerate().rev().map(|(at, it)| json!({"index": at, "embedding": it})).collect();
    fetched(200, json!({"data": data, "usage": {"prompt_tokens": tokens(&inputs)}}).to_string())
}

fn provide(world: World, takes: Micros) -> World {
    world.serve("main", move |_, fetch| (takes, vectors(fetch)));
    world.set_provider(|visit| match is_bad(&list(&visit.record.sent_body["input"])) {
        true => Answer::error(400),
        false => Answer::ok(),
    });
    world
}

fn world(pool: &str, class: &str, takes: Micros) -> World {
    provide(World::new(&policy(pool, class)), takes)
}

fn sizes(world: &World) -> Vec<usize> {
    world.fetches().iter().map(|(_, fetch)| inputs(fetch).len()).collect()
}

fn is_batched(record: &Record) -> bool {
    record.status == 200 && record.header("x-weirgate-action").is_some_and(|action| action.ends_with("batched"))
}

/// Checks that it got exactly its own vectors, and returns its share of the tokens.
#[track_caller]
fn share_of(record: &Record) -> u64 {
    assert!(is_batched(record), "{record:?}");
    let reply: Value = serde_json::from_str(&record.body).unwrap();
    let own = list(&record.call.fields["input"]).into_iter().zip(0..);
    assert_eq!(reply["data"], own.map(|(it, at)| json!({"index": at, "embedding": it})).collect::<Value>());
    assert_eq!(record.decisions[0]["input_tokens"], reply["usage"]["prompt_tokens"]);
    reply["usage"]["prompt_tokens"].as_u64().unwrap()
}

#[test]
fn requests_on_32_workers_share_one_call_and_its_exact_cost() {
    let world = provide(World::seeded(&policy("max_active: 1", "batch: {}"), 32, 1), 100 * MS);
    world.send_all(numbered(200, 200));
    world.finish();
    assert_eq!(sizes(&world), [200]);
    let total = tokens(&inputs(&world.fetches()[0].1));
    assert_eq!(world.records().iter().map(share_of).sum::<u64>(), total);
    assert_eq!(world.records().iter().map(|it| it.decisions[0]["cost"].as_f64().unwrap()).sum::<f64>(), total as f64);
    assert_eq!(world.metric("tokens_total", &[]), total);
    assert_eq!(["requests_total", "attempts_total", "batches_total"].map(|name| world.metric(name, &[])), [200, 1, 1]);
    let waits = [0, 199].map(|call| world.record(call).header("x-weirgate-queue-ms").unwrap().parse::<u64>().unwrap());
    assert!((50..=52).contains(&waits[0]) && (10..=12).contains(&waits[1]), "{waits:?}");
}

#[test]
fn a_batch_goes_as_soon_as_it_is_full_and_within_the_providers_limits() {
    let world = world("max_active: 9", "batch: {max_wait: 1s, max_inputs: 10}", MS);
    world.send_all(numbered(23, MS));
    world.run_until(100 * MS);
    assert_eq!(sizes(&world), [10, 10]);
    world.finish();
    world.send_all(vec![embed("x".repeat(99_000).into()); 6]);
    world.finish();
    assert_eq!(sizes(&world), [10, 10, 3, 3, 3]);

    let world = self::world("max_active: 9", "batch: {}", SECOND);
    let item = json!([{"model": "models/big", "content": {"parts": [{"text": "a"}]}}]);
    let gemini = Call { path: "/v1/models/big:batchEmbedContents", ..call("bulk") }.plain().having("requests", item);
    world.send_all(vec![gemini; 150]);
    world.run_until(60 * MS);
    let count = |fetch: &Fetch| list(&serde_json::from_slice::<Value>(&fetch.body).unwrap()["requests"]).len();
    assert_eq!(world.fetches().iter().map(|(_, fetch)| count(fetch)).collect::<Vec<_>>(), [100, 50]);
}

#[test]
fn batches_that_have_just_gone_do_not_keep_other_kinds_from_merging() {
    let world = provide(World::seeded(&policy("max_active: 9", "batch: {max_wait: 5s, max_inputs: 4}"), 8, 1), MS);
    world.send_all(numbered(400, MS).zip(0..).map(|(call, at)| call.with("openai-project", at / 4)));
    world.finish();
    assert_eq!(sizes(&world), [4; 100]);
}

#[test]
fn only_requests_that_are_alike_merge() {
    let two_classes = "pools: {main: {max_active: 99, trusted_for: [secret]}}
classes: {bulk: {priority: 1, batch: {}}, other: {priority: 2, batch: {}}}";
    let usual = || embed("text".into());
    let kinds = [
        usual(),
        usual().of("another"),
        Call { class: "other", ..usual() },
        Call { model: "small".into(), ..usual() },
        Call { authorization: "Bearer another", ..usual() },
        Call { path: "/v1/embeddings?api-version=2", ..usual() },
        usual().having("dimensions", 8.into()),
        usual().having("encoding_format", "base64".into()),
        usual().having("input", json!([[1, 2]])),
        usual().with("openai-project", "another"),
        usual().with("x-weirgate-workload", "another"),
        usual().with("x-weirgate-sensitivity", "secret"),
        usual().with("x-weirgate-max-wait", "1s"),
    ];
    let world = provide(World::new(two_classes), MS);
    for copy in 0..3 {
        world.send_all(kinds.iter().map(|call| call.clone().with("x-request-id", copy).with("traceparent", copy)));
    }
    world.finish();
    assert_eq!(sizes(&world), vec![3; kinds.len()]);
}

#[test]
fn some_requests_never_wait_for_a_batch() {
    let usual = || embed("text".into()).with("x-weirgate-workload", "index");
    for (class, call) in [
        ("", embed("text".into())),
        ("", Call { path: "/v1/chat/completions", ..usual() }),
        ("", usual().with("idempotency-key", "a")),
        ("", usual().with("x-weirgate-max-cost", "1000")),
        ("", usual().with("x-weirgate-timeout", "99ms")),
        ("", usual().having("input", json!(["a", "b", "c"]))),
        ("mode: observe", usual()),
    ] {
        let world = world("max_active: 1", &format!("batch: {{max_inputs: 3, workloads: index}}, {class}"), MS);
        let record = world.ask(call);
        assert_eq!((record.status, record.waited()), (200, Some(0)), "{record:?}");
    }
}

#[test]
fn a_bad_input_fails_only_its_own_request_and_never_the_pool() {
    let world = world("max_active: 1, breaker: {min_samples: 2}", "batch: {}", 10 * MS);
    world.send_all(numbered(63, 100));
    let bad = world.send(embed(BAD.into()).at(3 * MS));
    world.finish();
    assert_eq!((world.record(bad).status, world.count(|it| it.status == 200)), (400, 63));
    assert_eq!((world.fetches().len(), world.count(is_batched)), (11, 62));
    assert_eq!((world.metric("batches_total", &[("outcome", "halved")]), world.audit("stage").len()), (6, 0));
}

#[test]
fn a_batch_that_a_limit_cannot_hold_is_halved() {
    let world = world("max_active: 9, tokens_per_minute: 6000", "batch: {}", MS);
    world.send_all(vec![embed("x".repeat(4000).into()); 7]);
    world.finish();
    assert_eq!(world.count(|it| it.reason() == Some("too_large")), 0);
    assert!(world.count(is_batched) >= 3);
}

#[test]
fn a_failure_of_the_pool_is_shared_and_not_multiplied() {
    for (reply, expected) in [
        ((|| fetched(503, "{}")) as fn() -> Fetched, (503, "none")),
        (|| fetched(401, "{}"), (401, "none")),
        (Fetched::default, (503, "route_unavailable")),
    ] {
        let world = world("max_active: 1", "batch: {}", MS);
        world.serve("main", move |_, _| (MS, reply()));
        world.send_all(numbered(8, MS));
        world.finish();
        assert_eq!((world.count(|it| it.refusal() == expected), sizes(&world)), (8, vec![8]));
    }
}

#[test]
fn requests_go_alone_if_the_reply_cannot_be_split() {
    let world = world("max_active: 1", "batch: {}", MS);
    world.serve("main", |_, _| (MS, fetched(200, r#"{"data":[{"index":0}]}"#)));
    world.send_all(numbered(4, MS));
    world.finish();
    assert_eq!(world.count(|it| it.status == 200 && it.visits.len() == 1), 4);
    assert_eq!(world.metric("batches_total", &[("outcome", "unreadable")]), 1);
}

#[test]
fn a_merged_call_is_retried_at_a_fallback_with_that_pools_key_host_and_path() {
    let world = World::new(
        "pools:
  main: {max_active: 1}
  spare: {max_active: 1, url: 'https://Spare.test:8443/team/v1', credential: {env: SPARE}}
models: {big: {pool: main}, small: {pool: spare, upstream_name: tiny}}
classes: {bulk: {batch: {}, retry: {budget: 100%}, fallback: [{from: big, to: small}]}}",
    );
    world.serve("main", |_, _| (MS, fetched(500, "{}")));
    world.serve("spare", |_, fetch| (MS, vectors(fetch)));
    world.send_all(numbered(4, MS).map(|call| call.with(":authority", "gate.test").with("cookie", "own")));
    world.finish();

    let seen = |(_, fetch): &(Micros, Fetch)| {
        let header = |name| fetch.headers.iter().filter(move |it| it.0 == name).map(|it| it.1.clone()).collect();
        let model = serde_json::from_slice::<Value>(&fetch.body).unwrap()["model"].as_str().unwrap().to_owned();
        [header(":authority"), header(":path"), header("authorization"), header("cookie"), model]
    };
    assert_eq!(
        world.fetches().iter().map(seen).collect::<Vec<[String; 5]>>(),
        [
            ["gate.test", "/v1/embeddings", "Bearer own-key", "own", "big"],
            ["spare.test:8443", "/team/v1/embeddings", "Bearer key-of-SPARE", "", "tiny"]
        ]
    );
    for record in world.records().iter() {
        share_of(record);
        let told = ["action", "model", "attempts"].map(|name| record.header(&format!("x-weirgate-{name}")).unwrap());
        assert_eq!(told, ["rerouted,batched", "small", "2"]);
        assert_eq!([&record.decisions[0]["pool"], &record.decisions[0]["attempts"]], [&json!("spare"), &json!(2)]);
    }
}

#[test]
fn each_request_keeps_its_own_deadline_and_the_first_may_hang_up() {
    let world = world("max_active: 1", "batch: {}", SECOND);
    world.send(Call { hangs_up_after: Some(10 * MS), ..embed("gone early".into()) });
    let hurried = world.send(embed("hurried".into()).at(MS).with("x-weirgate-timeout", "300ms"));
    world.send(Call { hangs_up_after: Some(500 * MS), ..embed("gone late".into()).at(MS) });
    let patient = world.send(embed("patient".into()).at(2 * MS));
    world.finish();
    assert_eq!(sizes(&world), [3]);
    let hurried = world.record(hurried);
    assert_eq!((hurried.refusal(), hurried.ended.unwrap() / (10 * MS)), ((504, "deadline_exceeded"), 30));
    share_of(&world.record(patient));
    assert_eq!(world.metric("requests_total", &[("action", "abandoned")]), 2);
}

#[test]
fn a_call_that_nobody_awaits_leaves_the_queue_but_keeps_a_slot_that_it_has() {
    let world = world("max_active: 1", "batch: {}", SECOND);
    let leaving = |at| numbered(2, 0).map(move |call| Call { hangs_up_after: Some(200 * MS), ..call.at(at) });
    world.send_all(leaving(0).chain(leaving(100 * MS)));
    let next = world.send(call("bulk").at(400 * MS));
    world.finish();
    assert_eq!(sizes(&world), [2]);
    assert_eq!(world.record(next).sent.unwrap() / (10 * MS), 105);
    assert_eq!(world.metric("attempts_total", &[("outcome", "success")]), 2);
}

#[test]
fn a_silent_pool_is_given_up_on_and_its_slot_comes_back_when_the_call_has_ended() {
    let world = world("max_active: 1", "batch: {}, first_output_timeout: 1s", 50 * SECOND);
    world.send_all(numbered(2, 0));
    let next = world.send(call("bulk").at(400 * MS));
    world.finish();
    assert_eq!(world.count(|it| it.refusal() == (504, "upstream_stalled") && it.ended < Some(1100 * MS)), 2);
    assert_eq!(world.record(next).sent.unwrap() / (100 * MS), 13);
}

#[test]
fn requests_go_alone_rather_than_pile_up_for_a_stalled_gatherer() {
    let world = world("max_active: 16", "batch: {max_wait: 1s}", MS);
    world.send(embed("first".into()).on(0));
    world.run_for(10 * MS);
    world.stall(0, 500 * MS);
    world.send_all(vec![embed("x".repeat(20_000).into()).on(1); 60]);
    world.finish();
    assert_eq!(world.count(|it| it.status == 200), 61);
    assert_eq!(world.count(|it| !is_batched(it)), 60 - (1_usize << 20).div_ceil(20_000));
}

#[test]
fn preemption_passes_over_a_merged_call() {
    let classes = "bulk: {priority: 2, preemptible: true, batch: {}}, urgent: {priority: 1, max_wait: 1s}";
    let world = provide(World::new(&format!("pools: {{main: {{max_active: 2}}}}\nclasses: {{{classes}}}")), 9 * SECOND);
    let stream = world.send(call("bulk").lasting(9 * SECOND));
    world.send_all(numbered(2, 0));
    let urgent = world.send(call("urgent").at(SECOND));
    world.finish();
    assert_eq!((world.record(urgent).status, world.record(stream).is_whole, world.count(is_batched)), (200, false, 2));
}

#[test]
fn the_requests_of_a_gatherer_that_dies_are_batched_again() {
    let world = world("max_active: 2", "batch: {}", SECOND);
    world.send_all(numbered(12, MS));
    world.run_until(500 * MS);
    world.kill(0);
    world.finish();
    assert_eq!(sizes(&world)[0], 12);
    assert_eq!(world.records().iter().filter(|it| it.worker != 0).map(share_of).count(), 9);
}

#[test]
fn a_reload_lets_a_merged_call_finish_for_the_other_workers() {
    let policy = policy("max_active: 1", "batch: {max_wait: 100ms}");
    let mut world = provide(World::seeded(&policy, 2, 1), SECOND);
    world.send(Call { hangs_up_after: Some(300 * MS), ..embed("gatherer".into()).on(0) });
    let others = world.send_all(numbered(2, 0).map(|call| call.at(10 * MS).on(1)));
    world.run_until(200 * MS);
    world.reload(&policy);
    world.finish();
    assert_eq!(sizes(&world), [3]);
    assert!(others.into_iter().all(|call| is_batched(&world.record(call))));
}

#[test]
fn a_worker_holds_only_so_many_requests_for_batches() {
    let queue = "pools: {main: {max_active: 1}}\nclasses: {bulk: {max_queue: 20, batch: {max_inputs: 2048}}}";
    let world = provide(World::seeded(queue, 1, 1), SECOND);
    world.send_all(numbered(2048, 0).chain(numbered(52, 0).map(|call| call.at(100 * MS))));
    world.finish();
    assert_eq!(world.count(is_batched), 2048);
    assert_eq!(world.count(|it| it.reason() == Some("queue_full")), 52 - 20);
}

fn random_call(random: &mut Rng, number: usize) -> Call {
    let (tenant, key, dimensions) = (random.u8(..2), random.usize(..2), random.u8(..2));
    let mut text = |at| {
        let end = if random.u8(..40) == 0 { BAD.into() } else { "é\"".repeat(random.usize(..9)) };
        Value::from(format!("{tenant}{key}{dimensions} {number}.{at} {end}"))
    };
    let input = if number.is_multiple_of(3) { (0..1 + number % 4).map(text).collect() } else { text(0) };
    let call = Call { authorization: ["Bearer 0", "Bearer 1"][key], ..embed(input) };
    let call = call.of(&tenant.to_string()).having("dimensions", dimensions.into());
    call.at(random.u64(..400 * MS)).on(random.usize(..8))
}

/// Odd seeds add hang-ups and short deadlines, and every fourth also crashes, stalls and reloads.
fn play(seed: u64) {
    let random = &mut Rng::with_seed(seed);
    let (workers, slots, max_inputs) = (random.usize(1..8), random.usize(1..4), random.usize(2..40));
    let (is_calm, has_mishaps) = (seed.is_multiple_of(2), seed % 4 == 3);
    let class = format!("batch: {{max_wait: {}ms, max_inputs: {max_inputs}}}", random.u64(1..200));
    let policy = policy(&format!("max_active: {slots}"), &class);
    let mut world = provide(World::seeded(&policy, workers, seed), random.u64(MS..50 * MS));
    world.set_chaos(Chaos { interleavings: 0.2, lost_swaps: 0.1, ..Chaos::default() });
    world.send_all((0..120).map(|number| match (random_call(random, number), random.u8(..8)) {
        (call, 0) if !is_calm => Call { hangs_up_after: Some(random.u64(..300 * MS)), ..call },
        (call, 1) if !is_calm => call.with("x-weirgate-timeout", "400ms"),
        (call, _) => call,
    }));
    let (mut killed, mut stalled) = (None, None);
    if has_mishaps {
        world.run_for(random.u64(..200 * MS));
        world.stall(*stalled.insert(random.usize(..workers)), random.u64(..5 * SECOND));
        world.run_for(random.u64(..200 * MS));
        world.kill(*killed.insert(random.usize(..workers)));
        world.run_for(random.u64(MS..200 * MS));
        world.reload(&policy);
    }
    while !has_mishaps && world.step(10 * SECOND) {
        assert!(world.in_flight("main") <= slots);
    }
    world.finish();

    let mut billed = 0;
    for (_, fetch) in world.fetches() {
        let (inputs, body) = (inputs(&fetch), serde_json::from_slice::<Value>(&fetch.body).unwrap());
        let key = &fetch.headers.iter().find(|(name, _)| name == "authorization").unwrap().1;
        let kind = format!("{}{}{}", &inputs[0].as_str().unwrap()[..1], &key[7..], body["dimensions"]);
        assert!(inputs.iter().all(|input| input.as_str().unwrap().starts_with(&kind)), "{inputs:?}");
        assert!((2..=max_inputs).contains(&inputs.len()));
        billed += if is_bad(&inputs) { 0 } else { tokens(&inputs) };
    }
    let shared: u64 = world.records().iter().filter(|it| is_batched(it)).map(share_of).sum();
    assert!(shared == billed || !is_calm && shared < billed, "{shared} of {billed}");
    for it in world.records().iter().filter(|it| Some(it.worker) != killed) {
        let is_hurried = !it.call.headers.is_empty();
        let expected = if is_bad(&list(&it.call.fields["input"])) { 400 } else { 200 };
        assert!(it.status == expected || is_hurried || it.call.hangs_up_after.is_some(), "{it:?}");
        assert_eq!(it.decisions.len(), 1);
        let took = it.decisions[0]["duration_ms"].as_u64().unwrap();
        assert!(!is_hurried || Some(it.worker) == stalled || took <= 405, "{it:?}");
    }
}

#[test]
fn every_caller_gets_its_own_vectors_whatever_happens_to_the_others() {
    if let Some((seed, message)) = failing_seed(&std::env::var("WEIRGATE_SEEDS").unwrap_or("0..60".into()), play) {
        panic!("WEIRGATE_SEEDS={seed}..{} fails: {message}", seed + 1);
    }
}

#[test]
fn with_a_cache_each_input_is_sent_once_and_its_own_vector_is_kept() {
    let world = world("max_active: 4", "batch: {}, cache: {}", 100 * MS);
    world.send_all(numbered(5, 0).chain(numbered(5, 0)).chain(numbered(5, 0).map(|call| call.at(SECOND))));
    world.finish();
    assert_eq!((sizes(&world), world.count(is_batched)), (vec![5], 5));
    for it in world.records().iter() {
        assert_eq!(serde_json::from_str::<Value>(&it.body).unwrap()["data"][0]["embedding"], it.call.fields["input"]);
    }
}

#[test]
fn headers_that_say_only_how_a_request_travelled_do_not_split_a_batch() {
    for header in ["b3", "cf-ray", "forwarded", "x-real-ip", "x-amzn-trace-id", "sentry-trace", "x-cloud-trace-context"]
    {
        let world = world("max_active: 4", "batch: {max_wait: 50ms}", 10 * MS);
        world.send_all(numbered(40, MS).zip(0..).map(|(call, at)| call.with(header, at)));
        world.finish();
        assert_eq!(sizes(&world), [40], "{header}");
    }
}
