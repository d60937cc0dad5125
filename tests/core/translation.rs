//! Calls that go to another host or another protocol.

use serde_json::{Value, json};

use crate::world::{Answer, Call, MS, Record, SECOND, World, call, event, find};

const FALLBACK: &str = "pools:
  main: {max_active: 2, protocols: [messages], credential: {env: MAIN}, breaker: {min_samples: 1}}
  other: {max_active: 2, protocols: [chat], credential: {env: OTHER}}
models: {big: {pool: main}, gpt-4o: {pool: other, supports: [tools, hosted_tools]}}
classes: {only: {retry: {}, cache: {ttl: 5m}, fallback: [{from: big, to: gpt-4o}]}}";
const MIXED: &str = "pools: {other: {max_active: 9, protocols: [chat]}, main: {max_active: 1, protocols: [messages]}}
models: {big: {pools: [other, main]}}
classes: {only: {retry: {}, max_wait: 1m}}";

fn ask() -> Call {
    call("only").plain().to("/v1/messages").capped(100).having("messages", json!([{"role": "user", "content": "Hi"}]))
}

fn only_pool(pool: &str) -> World {
    World::new(&format!("pools: {{main: {{max_active: 9, {pool}}}}}"))
}

fn chat_reply() -> Answer {
    let usage = json!({"prompt_tokens": 30, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 20}});
    Answer::saying(json!({"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}], "usage": usage}))
}

fn with_main_down() -> World {
    let world = World::new(FALLBACK);
    world.set_provider(|visit| if visit.pool == "main" { Answer::error(529) } else { chat_reply() });
    world
}

fn body(record: &Record) -> Value {
    serde_json::from_str(&record.body).unwrap()
}

#[test]
fn a_fallback_is_translated_and_says_so_and_its_own_reply_is_metered() {
    let thought = json!([{"type": "thinking", "thinking": "Hm", "signature": "real"}, {"type": "text", "text": "Yes"}]);
    let turns = json!([{"role": "assistant", "content": thought}, {"role": "user", "content": "Go on"}]);
    let it = with_main_down().ask(ask().having("top_k", json!(3)).having("messages", turns));
    assert_eq!((it.status, it.pools()), (200, vec!["main", "other"]));
    assert_eq!(it.header("x-weirgate-action"), Some("rerouted,translated"));
    assert_eq!(it.header("x-weirgate-dropped"), Some("past_reasoning,top_k"));
    assert_eq!(find(&it.sent_headers, ":path"), Some("/v1/chat/completions"));
    assert_eq!(find(&it.sent_headers, "authorization"), Some("Bearer key-of-OTHER"));
    assert_eq!(body(&it)["content"][0]["text"], "Hello");
    assert_eq!(["input_tokens", "cache_read_tokens", "output_tokens"].map(|name| it.noted(name).clone()), [10, 20, 5]);
    assert_eq!(it.noted("dropped").clone(), json!(["past_reasoning", "top_k"]));
}

#[test]
fn a_cap_above_the_fallbacks_largest_is_lowered() {
    let it = with_main_down().ask(ask().capped(64_000));
    assert_eq!(it.sent_body["max_completion_tokens"], 16_384);
    assert_eq!(it.header("x-weirgate-action"), Some("capped,rerouted,translated"));
}

#[test]
fn a_fallback_that_cannot_carry_a_call_is_skipped_with_the_cause() {
    let world = with_main_down();
    world.ask(ask());
    let it = world.ask(ask().having("tools", json!([{"type": "web_search_20250305", "name": "web_search"}])));
    assert_eq!((it.reason(), it.pools()), (Some("fallback_unsupported"), vec![]));
    assert!(it.body.contains("it uses `web_search_20250305`"), "{}", it.body);
}

#[test]
fn a_call_that_no_pool_can_carry_is_refused_for_good() {
    let world = only_pool("protocols: [chat]");
    for (request, cause) in [
        (ask().having("mystery", json!(1)), "`mystery`"),
        (ask().to("/v1/messages/count_tokens"), "tokens are counted only"),
        (ask().to("/v1/embeddings"), "`protocols` lack"),
    ] {
        let it = world.ask(request);
        assert_eq!((it.status, it.reason(), it.sent), (400, Some("translation_unsupported"), None));
        assert!(it.body.contains(cause), "{}", it.body);
    }
}

#[test]
fn a_call_that_needs_no_translation_goes_as_it_came() {
    let request = ask().having("mystery", json!(1));
    let it = World::new(FALLBACK).ask(request.clone());
    assert_eq!(it.sent_body, serde_json::from_slice::<Value>(&request.body()).unwrap());
    assert_eq!((it.header("x-weirgate-action"), find(&it.sent_headers, ":path")), (Some("served"), None));
}

#[test]
fn a_pool_of_the_callers_protocol_comes_first_while_it_has_room() {
    let world = World::new(MIXED);
    world.set_provider(|visit| if visit.pool == "main" { Answer::ok() } else { chat_reply() });
    let calls = world.send_all([ask(), ask().at(100 * MS), ask().at(200 * MS).having("mystery", json!(1))]);
    world.finish();
    let records: Vec<_> = calls.into_iter().map(|it| world.record(it)).collect();
    assert_eq!(records.iter().flat_map(Record::pools).collect::<Vec<_>>(), ["main", "other", "main"]);
}

#[test]
fn a_rejected_translation_is_tried_at_another_pool_but_not_again_at_the_same() {
    let rejection = || Answer::failing(400, r#"{"message": "No such field"}"#);
    let world = World::new(MIXED);
    world.set_provider(move |visit| if visit.pool == "main" { Answer::ok() } else { rejection() });
    let calls = world.send_all([ask(), ask().at(100 * MS)]);
    world.finish();
    assert_eq!((world.record(calls[1]).status, world.record(calls[1]).pools()), (200, vec!["other", "main"]));

    let world = World::new("pools: {main: {max_active: 1, protocols: [chat]}}\nclasses: {only: {retry: {}}}");
    world.set_main(rejection());
    let it = world.ask(ask());
    assert_eq!((it.status, it.visits.len(), &body(&it)["error"]["type"]), (400, 1, &json!("invalid_request_error")));
    assert!(it.body.contains("No such field (Weirgate translated this request to Chat Completions.)"));
}

#[test]
fn a_providers_error_keeps_its_message_and_its_delay_in_the_callers_shape() {
    let world = only_pool("protocols: [gemini]");
    world.set_main(Answer::failing(429, r#"{"message": "Slow down", "details": [{"retryDelay": "36s"}]}"#));
    let it = world.ask(ask());
    assert_eq!((it.status, it.header("retry-after")), (429, Some("36")));
    assert_eq!(
        (&body(&it)["error"]["type"], &body(&it)["error"]["message"]),
        (&json!("rate_limit_error"), &json!("Slow down"))
    );
}

#[test]
fn a_bad_stream_fails_whole_before_any_output_and_with_an_error_event_after_it() {
    let word = event(json!({"choices": [{"delta": {"content": "Half"}}]}));
    let unknown = event(json!({"choices": [{"delta": {}, "finish_reason": "new"}]})) + "data: [DONE]\n\n";
    for ending in ["data: {broken\n\n", "", &unknown, &event(json!({"error": {"message": "Gone"}}))] {
        for start in [":\n\n", &word] {
            let world = only_pool("protocols: [chat]");
            world.set_main(Answer::in_pieces([(MS, start), (SECOND, ending)]));
            let it = world.ask(Call { streams: true, ..ask() });
            assert_eq!(it.status == 200, start == word, "{ending}");
            assert!(it.body.contains(r#""type":"error""#) && !it.body.contains("message_stop"), "{}", it.body);
            assert_eq!(it.noted("outcome").as_str(), Some("failure"), "{ending}");
        }
    }
}

#[test]
fn a_caller_that_is_shown_no_reasoning_still_hears_that_the_stream_lives() {
    let thought = event(json!({"choices": [{"delta": {"reasoning_content": "Hm"}}]}));
    let end = event(json!({"choices": [{"delta": {"content": "So"}, "finish_reason": "stop"}]}));
    let world = only_pool("protocols: [chat]");
    world.set_main(Answer::in_pieces((0..8).map(|at| (MS + at * 6 * SECOND, &thought)).chain([(50 * SECOND, &end)])));
    let it = world.ask(Call { streams: true, ..ask() });
    assert!(it.body.starts_with(":\n:\n:\n") && it.body.contains("message_stop"), "{}", it.body);
}

#[test]
fn a_gemini_caller_that_asks_for_a_list_gets_one() {
    let world = only_pool("protocols: [chat]");
    world.set_main(Answer::in_pieces([(
        MS,
        event(json!({"choices": [{"delta": {"content": "So"}, "finish_reason": "stop"}]})),
    )]));
    let blank =
        ["stream", "max_tokens", "messages"].into_iter().fold(call("only"), |it, name| it.having(name, Value::Null));
    let it = world.ask(
        blank.to("/v1beta/models/big:streamGenerateContent").having("contents", json!([{"parts": [{"text": "Hi"}]}])),
    );
    assert_eq!(body(&it).pointer("/1/candidates/0/finishReason"), Some(&json!("STOP")));
}

#[test]
fn a_cached_translation_still_says_so() {
    let world = World::new("pools: {main: {max_active: 1, protocols: [chat]}}\nclasses: {only: {cache: {ttl: 5m}}}");
    world.set_main(chat_reply());
    let [first, second] = [0, 1].map(|_| world.ask(ask().having("top_k", json!(3))));
    assert_eq!(
        (second.header("x-weirgate-action"), second.header("x-weirgate-dropped")),
        (Some("translated,cached"), Some("top_k"))
    );
    assert_eq!(first.body, second.body);
}

#[test]
fn the_callers_key_moves_to_the_header_that_the_pool_reads_and_its_vendors_headers_stay_behind() {
    let it = only_pool("protocols: [gemini]").ask(ask().with("anthropic-beta", "b").with("x-amz-security-token", "t"));
    assert_eq!(find(&it.sent_headers, "x-goog-api-key"), Some("own-key"));
    for name in ["authorization", "anthropic-beta", "x-amz-security-token"] {
        assert!(it.removed_headers.iter().any(|removed| removed == name) && find(&it.sent_headers, name).is_none());
    }
}

#[test]
fn a_seal_is_removed_wherever_its_conversation_goes_untranslated() {
    let sealed =
        json!([{"type": "thinking", "thinking": "", "signature": "weirgateW10="}, {"type": "text", "text": "Yes"}]);
    let request = ask()
        .having("messages", json!([{"role": "assistant", "content": sealed}, {"role": "user", "content": "Go on"}]));
    for path in ["/v1/messages", "/v1/messages/count_tokens"] {
        let it = only_pool("").ask(request.clone().to(path));
        assert_eq!(it.sent_body["messages"][0]["content"], json!([{"type": "text", "text": "Yes"}]), "{path}");
    }
}

#[test]
fn an_observed_call_is_translated_too() {
    let world = World::new("mode: observe\npools: {main: {max_active: 1, protocols: [chat]}}");
    world.set_main(chat_reply());
    assert_eq!(body(&world.ask(ask()))["content"][0]["text"], "Hello");
}

#[test]
fn a_cache_mark_at_the_top_goes_to_bedrock_on_the_last_block() {
    let mark = json!({"type": "ephemeral"});
    let it = only_pool("provider: bedrock").ask(ask().naming("claude").having("cache_control", mark.clone()));
    let turns = json!([{"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": mark}]}]);
    assert_eq!(it.sent_body, json!({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 100, "messages": turns}));
}

#[test]
fn a_tier_that_was_dropped_is_not_charged() {
    let world = World::new(
        "pools: {main: {max_active: 1, protocols: [chat]}}\nmodels: {big: {price: {input: 0, output: 1000000}}}",
    );
    world.set_main(chat_reply());
    assert_eq!(world.ask(ask().having("speed", json!("fast"))).noted("cost").as_f64(), Some(5.0));
}

#[test]
fn a_prompt_that_was_measured_in_one_protocol_is_not_held_at_that_size_in_another() {
    let long = "word ".repeat(4000);
    let turns = [
        json!({"role": "user", "content": long}),
        json!({"role": "assistant", "content": "Hello"}),
        json!({"role": "user", "content": "Go on"}),
    ];
    let holds = ["chat", "messages"].map(|second| {
        let world = World::new(&format!(
            "pools: {{a: {{max_active: 1, protocols: [chat]}}, b: {{max_active: 1, protocols: [{second}]}}}}
models: {{big: {{pools: [a, b], price: {{input: 1000000, output: 0}}}}}}
tenants: {{anyone: {{budget: {{amount: 100000, per: day}}}}}}"
        ));
        world.set_provider(|_| chat_reply());
        let [_, next] = [1, 3].map(|count| world.ask(ask().having("messages", json!(turns[..count]))));
        100_000.0 - next.header("x-weirgate-remaining-budget").unwrap().parse::<f64>().unwrap()
    });
    assert!(holds[0] < 1000.0 && holds[1] > 20_000.0, "{holds:?}");
}
