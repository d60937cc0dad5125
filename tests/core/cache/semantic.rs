//! A question that means the same gets the same reply. Here its meaning is an angle in degrees.

use serde_json::{Value, json};
use weirgate_core::host::{Fetch, Fetched};

use super::asking;
use crate::world::{Call, MS, Micros, SECOND, World, assert_within, every, fetched};

fn policy(cache: &str, similarity: f64) -> String {
    format!(
        "pools: {{main: {{max_active: 50}}, vectors: {{max_active: 1}}}}
models: {{big: {{pool: main}}, embedder: {{pool: vectors}}}}
classes: {{only: {{max_wait: 100ms, cache: {{{cache} semantic: {{model: embedder, similarity: {similarity}}}}}}}}}"
    )
}

/// All of these have the same words. The spaces after them give the angle.
fn question(degrees: i64) -> String {
    format!("Why?{}", " ".repeat(degrees.rem_euclid(360) as usize))
}

pub fn at_angle(degrees: i64) -> Call {
    asking(question(degrees))
}

pub fn angle_of(question: &Value) -> usize {
    question.as_str().unwrap().chars().rev().take_while(|it| *it == ' ').count()
}

pub fn embed(_: Micros, call: &Fetch) -> (Micros, Fetched) {
    let body: Value = serde_json::from_slice(&call.body).unwrap();
    let angle = (angle_of(&body["input"]) as f64).to_radians();
    let data = [json!({"embedding": [3.0 * angle.cos(), 3.0 * angle.sin()]})];
    (20 * MS, fetched(200, json!({"data": data, "usage": {"prompt_tokens": 7}}).to_string()))
}

/// Questions match up to 18 degrees apart.
pub fn world_with(cache: &str) -> World {
    let world = World::new(&policy(cache, 0.95));
    world.serve("vectors", embed);
    world
}

#[test]
fn the_nearest_question_above_the_threshold_answers_and_says_how_near() {
    let world = world_with("");
    let ask = |angle: u64| world.ask(at_angle(angle.cast_signed()).tokens(1, angle));
    assert_eq!([10, 30, 23, 15, 45, 60].map(|angle| ask(angle).origin()), [10, 30, 30, 10, 30, 60]);
    let (embeddings, again) = (world.fetches().len(), ask(45));
    assert_within(again.header("x-weirgate-similarity").unwrap().parse().unwrap(), 0.96..0.97);
    assert_eq!((again.action(), ask(10).header("x-weirgate-similarity")), ("cached", None));
    assert_eq!((embeddings, world.fetches().len()), (6, 6));
    assert_eq!(world.metric("tokens_total", &[("model", "embedder"), ("tenant", "anyone")]), 6 * 7);
    assert_eq!(
        (world.metric("requests_total", &[]), world.metric("cache_lookups_total", &[("outcome", "similar")])),
        (8, 4)
    );
    world.finish();
}

#[test]
fn a_response_that_could_be_continued_answers_only_its_own_question() {
    for (store, action) in [(Value::Null, "served"), (false.into(), "cached")] {
        let world = world_with("");
        let responses = Call { path: "/v1/responses", ..at_angle(0).plain().having("store", store) };
        let ask = |angle| world.ask(responses.clone().having("input", question(angle).into()));
        assert_eq!([ask(10).action(), ask(11).action(), ask(10).action()], ["served", action, "cached"]);
    }
}

#[test]
fn a_match_ends_with_its_original_and_with_a_stricter_policy() {
    let mut world = world_with("ttl: 1m,");
    world.ask(at_angle(0));
    assert_eq!(world.ask(at_angle(10).at(40 * SECOND)).header("age"), Some("39"));
    assert!(
        !world
            .ask(
                at_angle(-10).with("cache-control", "max-age=30").lasting(60 * SECOND).with("x-weirgate-timeout", "1s")
            )
            .is_cached()
    );
    world.reload(&policy("ttl: 1m,", 0.99));
    assert!(!world.ask(at_angle(10).with("cache-control", "only-if-cached")).is_cached());
    assert!(world.ask(at_angle(-5)).is_cached());
    world.run_until(63 * SECOND);
    assert_eq!((world.replies_held(), world.bytes_under("/vectors/")), (0, 1));
}

#[test]
fn identical_requests_share_one_embedding() {
    let world = world_with("");
    world.ask(at_angle(0));
    world.send_all(every(0, 20, at_angle(5)).chain(every(0, 20, at_angle(90).at(5 * SECOND))));
    world.finish();
    assert_eq!((world.fetches().len(), world.upstream_calls(), world.count(|it| it.is_cached())), (3, 2, 39));
}

#[test]
fn whatever_ails_the_embedder_the_request_goes_on() {
    for (took, status, body) in [
        (60 * SECOND, 200, r#"{"data":[{"embedding":[1,0]}]}"#),
        (MS, 500, "{}"),
        (MS, 200, "<html>"),
        (MS, 200, r#"{"data":[]}"#),
        (MS, 200, r#"{"data":[{"embedding":[0,0]}]}"#),
        (MS, 200, r#"{"data":[{"embedding":[1,0,0]}]}"#),
    ] {
        let world = world_with("");
        world.ask(at_angle(0));
        world.serve("vectors", move |_, _| (took, fetched(status, body)));
        let reply = world.ask(at_angle(1));
        assert_eq!((reply.action(), reply.is_whole), ("served", true), "{body}");
        assert_within(reply.waited().unwrap(), 0..510 * MS);
        assert!(world.ask(at_angle(1)).is_cached());
        assert_eq!(world.ask(at_angle(2).lasting(MS).with("x-weirgate-timeout", "400ms")).status, 200);
        world.finish();
    }
}

#[test]
fn the_embedder_is_under_admission_and_gets_no_key_meant_for_another_pool() {
    let world = world_with("");
    world.send_all((0..20).map(|at| at_angle(at * 18)));
    while world.step(SECOND) {
        assert!(world.in_flight("vectors") <= 1);
    }
    world.finish();
    assert_eq!(world.count(|it| it.is_whole), 20);
    assert_within(world.metric("cache_lookups_total", &[("outcome", "no_embedding")]), 14..17);
    assert!(world.fetches().iter().all(|(_, call)| call.headers.iter().all(|(name, _)| name != "authorization")));
}

#[test]
fn a_request_that_will_not_take_a_reply_does_not_wait_for_its_embedding() {
    let world = world_with("only_when_scarce: true,");
    assert_eq!(world.ask(at_angle(0).tokens(1, 1)).waited(), Some(0));
    assert_eq!(world.ask(at_angle(5).tokens(1, 2)).action(), "served");
    world.send_all(every(0, 50, at_angle(90).with("cache-control", "no-store")));
    assert_eq!(world.ask(at_angle(1).at(world.now() + MS)).origin(), 1);
    world.finish();
}

#[test]
fn a_long_question_is_matched_only_exactly() {
    let world = world_with("");
    let replies = [1, 2, 2].map(|last| world.ask(asking("0".repeat(1024) + &" ".repeat(last))).is_cached());
    assert_eq!((replies, world.fetches().len()), ([false, false, true], 0));
}

#[test]
fn a_question_whose_words_differ_misses_however_near_its_embedding_is() {
    for (first, near_miss) in [
        ("How long does it take to cycle 40 miles?", "How long does it take to cycle 45 miles?"),
        ("Which flights go from Oslo to Rome?", "Which flights go from Rome to Oslo?"),
        ("List the prices, and include tax.", "List the prices, and don't include tax."),
        ("Tell me about Turkey.", "Tell me about turkey."),
    ] {
        let world = world_with("");
        let ask = |text: &str, origin| world.ask(asking(text).tokens(1, origin));
        assert_eq!([ask(first, 1).action(), ask(near_miss, 2).action()], ["served"; 2], "{near_miss}");
        for (text, origin) in [(first, 1), (near_miss, 2)] {
            let reworded = ask(&format!("Hello, {text} Thanks!"), 3);
            assert_eq!((reworded.origin(), reworded.header("x-weirgate-similarity")), (origin, Some("1.000")));
        }
        world.finish();
    }
}

#[test]
fn a_question_in_which_any_letter_may_matter_is_not_embedded() {
    let world = world_with("");
    let replies = ["Fix this: it's me.", "Fix this: it's me", "Fix this: it's me"].map(|it| world.ask(asking(it)));
    assert_eq!((replies.map(|it| it.is_cached()), world.fetches().len()), ([false, false, true], 0));
}

#[test]
fn no_word_of_a_question_is_stored() {
    let world = world_with("");
    world.ask(asking("Where is the zebra?"));
    assert!(world.ask(asking("where is the zebra")).is_cached());
    let has_word = |bytes: &[u8]| memchr::memmem::find(bytes, b"zebra").is_some();
    assert!(world.shared_data().borrow().iter().all(|(key, it)| !has_word(key.as_bytes()) && !has_word(&it.0)));
}
