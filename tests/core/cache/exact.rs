//! What is stored, for how long, and who gets it.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{asking, policy, world_with};
use crate::world::{Answer, Call, Ending, MINUTE, MS, SECOND, World, every};

const PRICED: &str = "models: {big: {price: {input: 1000000, output: 1000000}}}";

#[test]
fn a_repeat_gets_the_same_bytes_and_is_charged_nothing() {
    for request in [asking("q"), asking("q").plain(), asking("q").having("stream_options", json!(null))] {
        let world = World::new(&format!("{}\n{PRICED}", policy("max_active: 1", "", "")));
        let first = world.ask(request.clone());
        let charged = || (world.metric("tokens_total", &[]), world.metric("cost_micros_total", &[]));
        assert_eq!(charged(), (120, 120_000_000));
        let second = world.ask(request.at(30 * SECOND));
        assert_ne!(first.worker, second.worker);
        assert_eq!((second.status, second.action(), &second.body), (200, "cached", &first.body));
        assert_eq!((second.header("age"), second.header("x-weirgate-attempts")), (Some("30"), Some("0")));
        assert_eq!((charged(), world.upstream_calls()), ((120, 120_000_000), 1));
        assert_eq!((&second.decisions[0]["action"], &second.decisions[0]["cost"]), (&json!("cached"), &json!(0.0)));
        assert_eq!(["miss", "hit"].map(|outcome| world.metric("cache_lookups_total", &[("outcome", outcome)])), [1, 1]);
        world.finish();
    }
}

#[test]
fn a_reply_is_erased_when_its_time_is_up() {
    let world = world_with("ttl: 1m");
    let stored = world.ask(asking("q")).ended.unwrap();
    world.step_wall_clock(86_400_000);
    assert!(world.ask(asking("q").at(stored + MINUTE - MS)).is_cached());
    assert_eq!((world.replies_held(), world.metric("cache_bytes", &[]) > 0), (1, true));
    let late = asking("q").at(stored + MINUTE).with("cache-control", "only-if-cached, max-stale");
    assert_eq!(world.ask(late).refusal(), (504, "not_cached"));
    world.run_for(2 * SECOND);
    assert_eq!((world.replies_held(), world.metric("cache_bytes", &[])), (0, 0));
}

#[test]
fn the_oldest_replies_make_room_for_new_ones() {
    let world = world_with("max_bytes: 5000");
    for question in 0..50 {
        world.ask(asking(question).lasting(MS));
        assert!(world.replies_held() <= 10);
    }
    let is_held = |question| world.ask(asking(question).with("cache-control", "only-if-cached")).is_cached();
    assert_eq!((0..50).filter(|question| is_held(*question)).collect::<Vec<_>>(), (40..50).collect::<Vec<_>>());

    world.set_provider(|_| Answer { output_gap: Some(5 * MS), ..Answer::ok() });
    assert!(world.ask(asking(50)).body.len() > 5000);
    assert_eq!((is_held(50), is_held(40)), (false, true));
    world.finish();
}

#[test]
fn the_shared_keys_stop_growing() {
    let world = World::seeded(&policy("max_active: 100", "", "ttl: 1h"), 1, 1);
    let keys_after = |questions: std::ops::Range<u64>| {
        let start = world.now();
        world.send_all(questions.zip(0..).map(|(it, at)| asking(it).plain().lasting(MS).at(start + at * MS)));
        world.finish();
        world.shared_data().borrow().keys().filter(|key| key.contains("/cache/")).count()
    };
    assert_eq!(keys_after(0..32_800), keys_after(32_800..33_000));
    assert_eq!([33_000 - 32_768, 100].map(|question| world.ask(asking(question).plain()).is_cached()), [true, false]);
}

#[test]
fn a_request_says_what_it_will_take() {
    // The stored reply is ten seconds old, and has 51 left. `first` is the directive of the request that got it.
    for (first, second, action, is_replaced) in [
        ("", "max-age=11", "cached", false),
        ("", "max-age=9", "served", true),
        ("", "max-age=0", "served", true),
        ("", "min-fresh=50", "cached", false),
        ("", "min-fresh=52", "served", true),
        ("", "no-cache", "served", true),
        ("", "no-store", "served", false),
        ("", "only-if-cached", "cached", false),
        ("", "only-if-cached, no-store", "cached", false),
        ("", "only-if-cached, max-age=9", "refused", false),
        ("no-cache", "", "cached", false),
        ("no-store", "", "served", true),
    ] {
        let world = world_with("ttl: 1m");
        world.ask(asking("q").tokens(1, 1).with("cache-control", first));
        let reply = world.ask(asking("q").tokens(1, 2).at(10 * SECOND).with("cache-control", second));
        assert_eq!((reply.action(), world.ask(asking("q")).origin() == 2), (action, is_replaced), "{first}; {second}");
    }
}

#[test]
fn a_provider_may_forbid_storing_or_shorten_it_and_its_age_counts() {
    for (headers, age) in [
        (&[("cache-control", "no-store")][..], None),
        (&[("cache-control", "no-cache")], Some("10")),
        (&[("cache-control", "max-age=9")], None),
        (&[("cache-control", "max-age=9, s-maxage=11")], Some("10")),
        (&[("age", "100")], Some("110")),
        (&[("age", "100"), ("cache-control", "max-age=105")], None),
    ] {
        let world = world_with("");
        world
            .set_provider(move |_| headers.iter().fold(Answer::ok(), |answer, (name, value)| answer.with(name, value)));
        world.ask(asking("q"));
        assert_eq!(world.ask(asking("q").at(10 * SECOND)).header("age"), age, "{headers:?}");
    }
}

#[test]
fn some_requests_are_never_cached() {
    let approved = asking("q").with("x-weirgate-workload", "faq");
    for (request, is_cached) in [
        (approved.clone().having("tools", json!([{"type": "function"}])), true),
        (asking("q"), false),
        (approved.clone().with("x-weirgate-sensitivity", "secret"), false),
        (approved.clone().having("tools", json!([{"type": "web_search"}])), false),
        (approved.clone().having("previous_response_id", json!("r1")), false),
        (approved.clone().having("store", json!(true)), false),
    ] {
        let world = world_with("workloads: [faq]");
        world.send_all(every(0, 2, request.clone()));
        world.finish();
        assert_eq!(world.ask(request.clone()).is_cached(), is_cached);
        assert_eq!(
            (world.upstream_calls(), world.replies_held()),
            if is_cached { (1, 1) } else { (3, 0) },
            "{request:?}"
        );
    }
}

#[test]
fn errors_and_cut_streams_are_never_stored() {
    let ending = |ending| Answer { ending, ..Answer::ok() };
    for (request, answer) in [
        (asking("q"), Answer::error(500)),
        (asking("q"), Answer::error(400)),
        (asking("q"), ending(Ending::Reset)),
        (asking("q"), ending(Ending::Close)),
        (asking("q"), ending(Ending::Error("{}"))),
        (asking("q").plain(), ending(Ending::Error("{}"))),
        (asking("q").plain(), Answer { status: 202, ..Answer::ok() }),
        (asking("q").with("x-weirgate-timeout", "500ms"), Answer::ok()),
        (Call { hangs_up_after: Some(500 * MS), ..asking("q") }, Answer::ok()),
    ] {
        let (world, played) = (world_with(""), answer.clone());
        world.set_provider(move |_| played.clone());
        world.ask(request.clone());
        assert_eq!((world.ask(request).is_cached(), world.upstream_calls()), (false, 2), "{answer:?}");
        world.finish();
    }
}

#[test]
fn a_capped_reply_says_so_and_one_that_a_budget_cut_short_is_not_kept() {
    let world = World::new(&format!("{}\n{PRICED}", policy("max_active: 1", "max_output_tokens: 90,", "")));
    let twice = |request: Call| [world.ask(request.clone()), world.ask(request)].map(|it| it.action().to_owned());
    assert_eq!(twice(asking("a")), ["capped", "capped,cached"]);
    assert_eq!(twice(asking("b").with("x-weirgate-max-cost", 80)), ["capped", "capped"]);
    assert_eq!(twice(asking("nearly").with("x-weirgate-max-cost", 80).tokens(1, 60)), ["capped", "capped"]);
    assert_eq!(twice(asking("c").with("x-weirgate-max-cost", 80).tokens(1, 5)), ["capped", "capped,cached"]);
}

#[test]
fn a_request_that_is_due_a_refusal_still_gets_it() {
    let classes = "classes: {only: {priority: 0, cache: {}}, other: {priority: 1}}";
    let mut world = World::new(&format!("pools: {{main: {{max_active: 1}}}}\n{classes}"));
    world.ask(asking("q").with("idempotency-key", "k"));
    assert_eq!(world.ask(asking("q").with("idempotency-key", "k")).refusal(), (409, "duplicate_request"));
    assert_eq!(world.ask(asking("q").with("x-weirgate-timeout", "0s")).refusal(), (504, "deadline_exceeded"));
    assert!(world.ask(asking("q").with("idempotency-key", "new")).is_cached());
    for stricter in ["tenants: {anyone: {classes: [other]}}", "models: {small: {}}"] {
        world.reload(&format!("pools: {{main: {{max_active: 1}}}}\n{classes}\n{stricter}"));
        assert_eq!(world.ask(asking("q")).refusal(), (403, "policy_denied"));
    }
}

#[test]
fn only_when_scarce_answers_only_what_could_not_start_at_once() {
    let world = World::new(&policy("max_active: 1, breaker: {min_samples: 1}", "", "only_when_scarce: true"));
    assert_eq!([1, 2].map(|output| world.ask(asking("q").tokens(1, output)).origin()), [1, 2]);
    world.send(asking("takes the slot"));
    assert_eq!(world.ask(asking("q").at(world.now() + MS)).origin(), 2);
    world.finish();
    assert_eq!(world.ask(asking("q").tokens(1, 3)).origin(), 3);

    world.set_provider(|_| Answer::error(500));
    world.ask(asking("opens the breaker").at(MINUTE));
    assert_eq!(world.ask(asking("new")).refusal(), (503, "route_unavailable"));
    assert_eq!(world.ask(asking("q")).origin(), 3);
}

#[test]
fn a_new_policy_keeps_the_replies_that_it_would_have_stored() {
    for (next, is_cached, held) in [
        (policy("max_active: 2", "", ""), true, 1),
        (policy("max_active: 1", "", "ttl: 5s"), false, 1),
        (policy("max_active: 1", "max_output_tokens: 5,", ""), false, 1),
        (policy("max_active: 1", "", "") + "\nmodels: {big: {upstream_name: bigger}}", false, 1),
        (policy("max_active: 1, url: 'http://elsewhere'", "", ""), false, 1),
        ("pools: {main: {max_active: 1}}".into(), false, 0),
    ] {
        let mut world = World::new(&policy("max_active: 1", "", ""));
        world.ask(asking("q"));
        world.reload(&next);
        world.finish();
        assert_eq!((world.replies_held(), world.ask(asking("q")).is_cached()), (held, is_cached), "{next}");
    }
}

#[test]
fn an_observed_class_reports_its_hits_and_keeps_no_reply() {
    let mut world = World::new(&policy("max_active: 1", "mode: observe,", ""));
    let seen = [1, 2].map(|output| world.ask(asking("q").tokens(1, output)));
    assert_eq!(seen.each_ref().map(|it| (it.action(), it.origin())), [("served", 1), ("served", 2)]);
    assert_eq!(seen.each_ref().map(|it| it.header("x-weirgate-would")), [Some("served"), Some("cached")]);
    assert_eq!(world.ask(asking("new").with("cache-control", "only-if-cached")).status, 200);
    assert_eq!(world.replies_held(), 0);
    world.reload(&policy("max_active: 1", "", ""));
    assert_eq!(world.ask(asking("q")).action(), "served");
    world.finish();
}

#[test]
fn the_stored_encoding_changes_only_with_its_format_number() {
    let world = super::semantic::world_with("");
    world.ask(asking("Who?").on(0));
    world.send_all(every(MS, 2, asking("Why?").at(world.now()).on(0)));
    world.run_for(SECOND / 2);
    let data = world.shared_data().borrow();
    let mut stored: Vec<_> = data.iter().filter_map(|(key, it)| Some((key.split_once("/cache/")?.1, &it.0))).collect();
    stored.sort();
    let hash = stored.iter().fold(Sha256::new(), |hash, (key, value)| hash.chain_update(key).chain_update(value));
    assert_eq!(
        (&stored[0].0[..2], stored.len(), &hex::encode(hash.finalize())[..16]),
        ("5/", 6, "4fa0cc23564084ef"),
        "if the cache's values are now encoded differently, raise FORMAT in the cache's store/cells.rs; then update this test"
    );
}

#[test]
fn a_ring_with_impossible_numbers_stops_no_request() {
    let numbers = [0, 1, 9, u64::MAX];
    for ring in
        numbers.iter().flat_map(|oldest| numbers.map(|next| numbers.map(|bytes| (*oldest, next, bytes)))).flatten()
    {
        let world = world_with("ttl: 1s");
        world.ask(asking("before"));
        let mut data = world.shared_data().borrow_mut();
        let (_, (value, _)) = data.iter_mut().find(|(key, _)| key.ends_with("/ring")).unwrap();
        *value = postcard::to_allocvec(&ring).unwrap();
        drop(data);
        assert!((0..3).all(|question| world.ask(asking(question)).is_whole), "{ring:?}");
        world.finish();
    }
}

#[test]
fn an_answer_that_the_provider_broke_off_is_neither_kept_nor_a_success() {
    let chat = |reason| json!({"choices": [{"message": {"content": "word"}, "finish_reason": reason}]});
    let gemini = |reason| json!({"candidates": [{"content": {"parts": [{"text": "word"}]}, "finishReason": reason}]});
    for (path, reply, outcome, is_kept) in [
        ("/v1/chat/completions", chat("stop"), "success", true),
        ("/v1/chat/completions", chat("insufficient_system_resource"), "failure", false),
        ("/v1/chat/completions", chat("content_filter"), "success", false),
        ("/v1beta/models/big:generateContent", gemini("STOP"), "success", true),
        ("/v1beta/models/big:generateContent", gemini("MALFORMED_FUNCTION_CALL"), "failure", false),
    ] {
        let (world, request) = (world_with(""), asking("q").plain().to(path));
        world.set_main(Answer::saying(&reply));
        assert_eq!(world.ask(request.clone()).noted("outcome"), outcome, "{reply}");
        assert_eq!(world.ask(request).is_cached(), is_kept, "{reply}");
    }
}
