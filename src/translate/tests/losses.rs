//! Each field is kept, or dropped by name, or the cause of a refusal.

use super::*;

fn saying(protocol: Protocol, part: Value) -> Value {
    match protocol {
        Chat | Messages => json!({"messages": [{"role": "user", "content": [part]}]}),
        Responses => json!({"input": [{"role": "user", "content": [part]}]}),
        Gemini => json!({"contents": [{"parts": [part]}]}),
    }
}

#[test]
fn what_would_change_the_task_is_refused_with_its_cause() {
    let prefill = json!({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Well"}]});
    let orphan = json!({"messages": [{"role": "tool", "tool_call_id": "a", "content": "Done"}]});
    let audio = saying(Chat, json!({"type": "input_audio", "input_audio": {"format": "wav", "data": "AAAA"}}));
    for (caller, more, provider, why) in [
        (Chat, json!({"guided_regex\n": "a"}), Messages, "`guided_regex` has no known counterpart"),
        (Chat, json!({"n": 2}), Gemini, "`n` asks for"),
        (Chat, json!({"logprobs": true}), Gemini, "`logprobs` asks for"),
        (Chat, json!({"web_search_options": {}}), Gemini, "`web_search_options`, a kind of tool"),
        (Chat, json!({"stop": "END"}), Responses, "no stop strings"),
        (Chat, json!({"max_tokens": 1}), Responses, "below 16"),
        (Chat, json!({"response_format": {"type": "json_object"}}), Messages, "only for a schema"),
        (Chat, json!({"temperature": "hot"}), Gemini, "`temperature` is missing, or has the wrong type"),
        (Chat, prefill.clone(), Messages, "start of the answer"),
        (Chat, orphan, Gemini, "answers no call"),
        (Chat, audio, Messages, "no audio"),
        (Chat, saying(Chat, json!({"type": "file", "file": {"file_id": "f"}})), Gemini, "`file_id` refers to state"),
        (
            Chat,
            saying(Chat, json!({"type": "image_url", "image_url": {"url": "https://a.test/b"}})),
            Gemini,
            "media type",
        ),
        (Responses, json!({"previous_response_id": "resp_1"}), Chat, "`previous_response_id` refers to state"),
        (Responses, json!({"input": [{"id": "msg_1"}]}), Chat, "`id` refers to state"),
        (Responses, json!({"tools": [{"type": "web_search"}]}), Chat, "`web_search`, a kind of tool"),
        (Messages, prefill, Chat, "start of the answer"),
        (Messages, json!({"tools": [{"type": "bash_20250124", "name": "bash"}]}), Chat, "`bash_20250124`"),
        (Messages, json!({"inference_geo": "us"}), Chat, "`inference_geo`"),
        (Gemini, json!({"cached_content": "c"}), Chat, "`cachedContent` refers to state"),
        (Gemini, json!({"tools": [{"googleSearch": {}}]}), Chat, "`googleSearch`, a kind of tool"),
        (
            Gemini,
            saying(Gemini, json!({"fileData": {"mimeType": "image/png", "fileUri": "gs://b/a"}})),
            Chat,
            "`fileUri`",
        ),
    ] {
        let cause = cause(caller, &with(hello(caller), more), provider);
        assert!(cause.contains(why), "{cause}");
    }
    assert!(
        translate(Chat, br#"{"messages": [{"role": "user", "content": "A", "content": "B"}]}"#, &usual(Gemini))
            .is_err()
    );
}

#[test]
fn what_leaves_the_task_the_same_is_dropped_by_name() {
    for (caller, more, target, names) in [
        (Chat, json!({"n": 1, "logprobs": false, "unknown": null}), usual(Gemini), &[][..]),
        (Chat, json!({"temperature": 0, "seed": 1}), usual(Gemini), &[]),
        (Chat, json!({"temperature": 0, "seed": 1}), target(Gemini, "gemini-3.6-flash"), &["temperature", "seed"]),
        (Chat, json!({"top_p": 1, "service_tier": "priority"}), usual(Messages), &["service_tier", "top_p"]),
        (Responses, json!({"store": null, "text": {"verbosity": "low"}}), usual(Chat), &["store", "verbosity"]),
        (Messages, json!({"top_k": 5, "thinking": {"type": "adaptive"}}), usual(Chat), &["reasoning_effort", "top_k"]),
        (Messages, json!({"thinking": {"type": "disabled"}}), target(Chat, "llama"), &["reasoning_effort"]),
        (
            Messages,
            json!({"thinking": {"type": "adaptive"}}),
            Target { is_picky: true, ..target(Chat, "llama") },
            &["reasoning_effort"],
        ),
        (Messages, json!({"metadata": {"user_id": "u"}}), target(Chat, "llama"), &["user"]),
        (Gemini, json!({"safetySettings": [{"category": "c"}]}), usual(Chat), &["safetySettings"]),
    ] {
        assert_eq!(translated(caller, &with(hello(caller), more), &target).unwrap().dropped.0, names);
    }
}

#[test]
fn effort_becomes_the_nearest_that_the_model_takes() {
    for (asked, protocol, model, pointer, expected) in [
        ("none", Responses, "gpt-5-mini", "/reasoning/effort", json!("minimal")),
        ("none", Responses, "gpt-5.2", "/reasoning/effort", json!("none")),
        ("max", Responses, "o3", "/reasoning/effort", json!("high")),
        ("minimal", Messages, "claude-opus-4-7", "/output_config/effort", json!("low")),
        ("high", Messages, "us.anthropic.claude-opus-4-6-v1", "/thinking/type", json!("adaptive")),
        ("high", Messages, "claude-sonnet-4-20250514", "/thinking/budget_tokens", json!(2000)),
        ("max", Gemini, "gemini-3-flash", "/generationConfig/thinkingConfig/thinkingLevel", json!("HIGH")),
        ("none", Gemini, "gemini-2.5-pro", "/generationConfig/thinkingConfig/thinkingBudget", json!(128)),
    ] {
        let body = sent_to(Chat, &with(hello(Chat), json!({"reasoning_effort": asked})), &target(protocol, model));
        assert_eq!(body.pointer(pointer), Some(&expected), "{model}");
    }
}

#[test]
fn a_models_name_gives_its_largest_cap() {
    for (name, cap) in [
        ("gpt-4o-mini-2024-07-18", Some(16_384)),
        ("openai/gpt-4.1", Some(32_768)),
        ("gpt-5-2025-08-07", Some(128_000)),
        ("o4-mini", Some(100_000)),
        ("claude-3-5-haiku@20241022", Some(8192)),
        ("claude-opus-4-20250514", Some(32_000)),
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", Some(64_000)),
        ("gemini-2.5-flash", Some(65_535)),
        ("claude-sonnet", None),
        ("gpt-oss-120b", None),
    ] {
        assert_eq!(Model::named(name).largest_cap(), cap, "{name}");
    }
}

#[test]
fn an_unknown_or_broken_ending_is_never_a_normal_one() {
    for (provider, reply) in [
        (Chat, json!({"choices": [{"message": {"content": "A"}, "finish_reason": "abort"}]})),
        (Chat, json!({"choices": [{"message": {"content": "A"}}]})),
        (Responses, json!({"status": "incomplete", "incomplete_details": {"reason": "new"}})),
        (Responses, json!({"status": "completed", "output": [{"type": "web_search_call"}]})),
        (Messages, json!({"content": [], "stop_reason": "pause_turn"})),
        (Gemini, json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})),
    ] {
        assert!(Protocol::ALL.iter().all(|caller| answer_with(terms(*caller, provider), &reply).is_err()), "{reply}");
    }
    let blocked = json!({"promptFeedback": {"blockReason": "SAFETY"}});
    assert_eq!(answer(Chat, Gemini, &blocked)["choices"][0]["finish_reason"], "content_filter");
}

#[test]
fn usage_is_written_as_each_protocol_counts_it() {
    let reply = json!({"content": [], "stop_reason": "end_turn"});
    for (caller, pointers, expected) in [
        (
            Chat,
            ["/usage/prompt_tokens", "/usage/prompt_tokens_details/cached_tokens", "/usage/completion_tokens"],
            [240, 200, 7],
        ),
        (
            Responses,
            ["/usage/input_tokens", "/usage/input_tokens_details/cache_write_tokens", "/usage/total_tokens"],
            [240, 30, 247],
        ),
        (
            Messages,
            ["/usage/input_tokens", "/usage/cache_read_input_tokens", "/usage/cache_creation_input_tokens"],
            [10, 200, 30],
        ),
        (
            Gemini,
            [
                "/usageMetadata/promptTokenCount",
                "/usageMetadata/candidatesTokenCount",
                "/usageMetadata/thoughtsTokenCount",
            ],
            [240, 5, 2],
        ),
    ] {
        let answer = answer(caller, Messages, &reply);
        assert_eq!(pointers.map(|pointer| answer.pointer(pointer).unwrap().as_u64().unwrap()), expected);
    }
}

#[test]
fn a_reply_past_its_bounds_is_refused() {
    let text = json!({"choices": [{"delta": {"content": "x".repeat(1 << 20)}}]});
    assert!(streamed(Responses, Chat, &vec![text; 17]).unwrap_err().0.contains("16 MiB"));
    let done = json!({"type": "response.output_item.done", "item": {"type": "reasoning", "id": "rs_1", "encrypted_content": "a"}});
    let next = json!({"type": "response.output_item.added", "item": {"type": "message", "id": "x".repeat(1 << 20)}});
    let events: Vec<_> = [done, next].into_iter().cycle().take(40).collect();
    assert!(streamed(Chat, Responses, &events).unwrap_err().0.contains("16 MiB"));
    let call = json!({"candidates": [{"content": {"parts": [{"functionCall": {"name": "one"}}]}}]});
    assert!(streamed(Chat, Gemini, &vec![call; 1100]).unwrap_err().0.contains("1,024 parts"));
}

#[test]
fn a_request_with_too_many_values_is_refused_but_a_long_text_is_not() {
    let parts = json!({"contents": [{"parts": vec![json!({"text": ""}); 260_000]}]});
    assert!(cause(Gemini, &parts, Chat).contains("500,000 values"));
    assert!(translated(Gemini, &saying(Gemini, json!({"text": "\\\",{".repeat(600_000)})), &usual(Chat)).is_ok());
}
