//! Faults that translating gateways are known to have had.

use super::*;
use crate::{Dropped, remove_seals};

fn chat_call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

/// A Chat request in which the model has made these calls, and got their results in the opposite order.
fn after_calls(calls: &[Value]) -> Value {
    let results = calls.iter().rev().map(|it| json!({"role": "tool", "tool_call_id": it["id"], "content": it["id"]}));
    let start =
        [json!({"role": "user", "content": "Go"}), json!({"role": "assistant", "content": null, "tool_calls": calls})];
    json!({"max_tokens": 4000, "messages": start.into_iter().chain(results).collect::<Vec<_>>()})
}

fn two_calls() -> Value {
    after_calls(&[chat_call("call_first", "one", "{}"), chat_call("call_second", "two", "{}")])
}

fn and_message(mut body: Value, message: Value) -> Value {
    body["messages"].as_array_mut().unwrap().push(message);
    body
}

fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().filter_map(|item| item.pointer(pointer)).collect()
}

fn chat_chunk(delta: Value, reason: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})
}

fn gemini_reply(parts: Value, reason: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}]})
}

fn signed_gemini_calls() -> Value {
    let parts =
        json!([{"functionCall": {"name": "one"}, "thoughtSignature": "cmVhbA=="}, {"functionCall": {"name": "one"}}]);
    gemini_reply(parts, json!("STOP"))
}

/// A Messages request that goes on from `reply`, with a result for each of its calls.
fn after_reply(reply: &Value) -> Value {
    let ids = each(&reply["content"], "/id").into_iter();
    let results: Vec<_> = ids.map(|id| json!({"type": "tool_result", "tool_use_id": id, "content": "Done"})).collect();
    let body = with(hello(Messages), json!({"thinking": {"type": "enabled", "budget_tokens": 2000}}));
    let body = and_message(body, json!({"role": "assistant", "content": reply["content"]}));
    and_message(body, json!({"role": "user", "content": results}))
}

fn taken_back(protocol: Protocol, body: &Value) -> (Value, Vec<&'static str>) {
    let mut dropped = Dropped::default();
    (
        serde_json::from_str(&remove_seals(protocol, body.to_string().as_bytes(), &mut dropped).unwrap()).unwrap(),
        dropped.0,
    )
}

#[test]
fn an_id_that_fits_is_kept_and_others_are_hashed_alike_for_call_and_result() {
    let (long, ids) = ("x".repeat(70), ["call_fine", "a.b", "a:b"]);
    let calls: Vec<_> = ids.into_iter().chain([&*long]).map(|id| chat_call(id, "one", "{}")).collect();
    let body = sent(Chat, &after_calls(&calls), Messages);
    let ids = each(&body["messages"][1]["content"], "/id");
    assert_eq!(ids, each(&body["messages"][2]["content"], "/tool_use_id"));
    assert!(ids[0] == "call_fine" && ids[1] != ids[2]);
    let is_safe = |id: &str| id.len() <= 40 && id.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    assert!(ids.iter().all(|id| is_safe(id.as_str().unwrap())), "{ids:?}");
}

#[test]
fn a_responses_item_has_an_id_of_its_own_beside_that_of_its_call() {
    let reply = json!({"content": [{"type": "tool_use", "id": "toolu_12345", "name": "one", "input": {}}], "stop_reason": "tool_use"});
    let item = &answer(Responses, Messages, &reply)["output"][0];
    assert!(item["id"].as_str().unwrap().starts_with("fc_") && item["call_id"] == "toolu_12345");
    assert!(each(&sent(Chat, &two_calls(), Responses)["input"], "/id").is_empty());
}

#[test]
fn gemini_calls_get_ids_that_differ_and_its_results_get_their_names() {
    let reply = answer(Chat, Gemini, &signed_gemini_calls());
    let ids = each(&reply["choices"][0]["message"]["tool_calls"], "/id");
    assert!(ids.len() == 2 && ids[0] != ids[1]);
    assert_eq!(
        each(&sent(Chat, &two_calls(), Gemini)["contents"][2]["parts"], "/functionResponse/name"),
        ["one", "two"]
    );

    let call = |city| json!({"functionCall": {"name": "one", "args": {"city": city}}});
    let result = |city| json!({"function_response": {"name": "one", "response": {"output": city}}});
    let turns =
        json!([{"role": "model", "parts": [call("Oslo"), call("Rome")]}, {"parts": [result("Oslo"), result("Rome")]}]);
    let messages = &sent(Gemini, &json!({"contents": turns}), Chat)["messages"];
    assert_eq!(each(&messages[0]["tool_calls"], "/id"), each(messages, "/tool_call_id"));
    assert_eq!(each(messages, "/content")[1..], ["Oslo", "Rome"]);
}

#[test]
fn parallel_results_make_one_turn_and_come_before_any_text() {
    let mut body = two_calls();
    body["messages"].as_array_mut().unwrap().insert(3, json!({"role": "user", "content": "Hurry"}));
    let messages = &sent(Chat, &body, Messages)["messages"];
    assert_eq!(each(messages, "/role").len(), 3);
    assert_eq!(each(&messages[2]["content"], "/type"), ["tool_result", "tool_result", "text"]);
    assert_eq!(each(&messages[2]["content"], "/content/0/text"), ["call_first", "call_second"]);
}

#[test]
fn gemini_gets_its_results_in_a_turn_of_their_own() {
    let contents =
        &sent(Chat, &and_message(two_calls(), json!({"role": "user", "content": "Hurry"})), Gemini)["contents"];
    assert_eq!(each(&contents[2]["parts"], "/functionResponse").len(), contents[2]["parts"].as_array().unwrap().len());
    assert_eq!(contents[3], json!({"role": "user", "parts": [{"text": "Hurry"}]}));
}

#[test]
fn blank_texts_and_empty_turns_go_and_calls_stay() {
    let mut body = two_calls();
    body["messages"][1]["content"] = json!(" \n");
    let blanks = [json!({"role": "assistant", "content": ""}), json!({"role": "user", "content": "Now"})];
    body["messages"].as_array_mut().unwrap().splice(1..1, blanks);
    let messages = &sent(Chat, &body, Messages)["messages"];
    assert_eq!(each(&messages[0]["content"], "/text"), ["Go", "Now"]);
    assert_eq!(each(&messages[1]["content"], "/type"), ["tool_use", "tool_use"]);
}

#[test]
fn no_arguments_are_an_empty_object_and_broken_ones_are_never_passed_for_whole() {
    assert_eq!(
        sent(Chat, &after_calls(&[chat_call("a", "one", "")]), Messages)["messages"][1]["content"][0]["input"],
        json!({})
    );
    for broken in ["[1]", "{}{}", r#"{"a":"#] {
        assert!(cause(Chat, &after_calls(&[chat_call("a", "one", broken)]), Messages).contains("not a JSON object"));
    }
    let reply = |arguments, reason| json!({"choices": [{"message": {"tool_calls": [chat_call("a", "one", arguments)]}, "finish_reason": reason}]});
    assert_eq!(
        answer(Gemini, Chat, &reply("", "tool_calls")).pointer("/candidates/0/content/parts/0/functionCall/args"),
        Some(&json!({}))
    );
    assert!(answer_with(terms(Messages, Chat), &reply("{\"a\":", "tool_calls")).is_err());
    let cut = answer(Messages, Chat, &reply("{\"a\":", "length"));
    assert!(cut["stop_reason"] == "max_tokens" && each(&cut["content"], "/input").is_empty());
}

fn with_schema(schema: &Value, is_strict: bool) -> Value {
    with(
        hello(Chat),
        json!({"tools": [{"type": "function", "function": {"name": "one", "parameters": schema, "strict": is_strict}}]}),
    )
}

#[test]
fn a_lax_schema_passes_untouched_and_a_property_may_be_named_like_a_keyword() {
    let schema = json!({"$schema": "x", "type": "object", "properties": {"a": {"const": 1, "exclusiveMinimum": 0}}, "propertyNames": {}});
    assert_eq!(
        sent(Chat, &with_schema(&schema, false), Gemini)["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"],
        schema
    );

    let older =
        json!({"type": "OBJECT", "properties": {"nullable": {"type": "ARRAY", "min_items": "1", "nullable": true}}});
    let body =
        with(hello(Gemini), json!({"tools": [{"function_declarations": [{"name": "one", "parameters": older}]}]}));
    let expected = json!({"type": "object", "properties": {"nullable": {"type": ["array", "null"], "minItems": 1}}});
    assert_eq!(sent(Gemini, &body, Messages)["tools"][0]["input_schema"], expected);
}

#[test]
fn a_strict_schema_that_the_target_cannot_enforce_is_refused() {
    let holding =
        |property: Value| json!({"type": "object", "properties": {"minimum": property}, "required": ["minimum"]});
    let closed = sent(Chat, &with_schema(&holding(json!({"type": "string"})), true), Messages);
    assert_eq!(closed["tools"][0]["input_schema"]["additionalProperties"], false);
    let deep = (0..40).fold(json!({}), |inner, _| json!({"items": inner}));
    for (schema, provider, why) in [
        (holding(json!({"minimum": 1})), Messages, "`minimum`"),
        (holding(json!({"oneOf": []})), Messages, "`oneOf`"),
        (holding(json!({"$ref": "#"})), Messages, "itself"),
        (holding(json!({"pattern": "a"})), Gemini, "`pattern`"),
        (holding(json!({"type": "object"})), Responses, "any property"),
        (holding(deep), Gemini, "32 levels"),
        (json!({"anyOf": [{"type": "object"}]}), Responses, "root"),
        (json!({"type": "object", "properties": {"a": {}}}), Responses, "optional"),
    ] {
        assert!(cause(Chat, &with_schema(&schema, true), provider).contains(why), "{schema}");
    }
}

#[test]
fn gemini_gets_its_own_signature_back_or_a_pass_on_the_first_call() {
    let signatures =
        |body: Value| each(&body["contents"][1]["parts"], "/thoughtSignature").into_iter().cloned().collect::<Vec<_>>();
    assert_eq!(
        signatures(sent(Messages, &after_reply(&answer(Messages, Gemini, &signed_gemini_calls())), Gemini)),
        ["cmVhbA=="]
    );
    assert_eq!(signatures(sent(Chat, &two_calls(), Gemini)), ["skip_thought_signature_validator"]);
}

#[test]
fn a_signature_reaches_no_one_but_its_maker() {
    let body = after_reply(&answer(Messages, Gemini, &signed_gemini_calls()));
    for target in [usual(Chat), usual(Responses), target(Gemini, "gemini-3-pro")] {
        let Translated { body, dropped, .. } = translated(Messages, &body, &target).unwrap();
        assert!(
            !body.contains("cmVhbA") && !body.contains("weirgate") && dropped.0.contains(&"past_reasoning"),
            "{body}"
        );
    }
    assert_eq!(each(&taken_back(Messages, &body).0["messages"][1]["content"], "/type"), ["tool_use", "tool_use"]);

    let thought = json!({"type": "thinking", "thinking": "Hm", "signature": "real"});
    let reply = json!({"content": [thought, {"type": "tool_use", "id": "toolu_12345", "name": "one", "input": {}}], "stop_reason": "tool_use"});
    let items = taken_back(Responses, &json!({"input": answer(Responses, Messages, &reply)["output"]})).0;
    assert_eq!(each(&items["input"], "/type"), ["function_call"]);
    let turns =
        taken_back(Gemini, &json!({"contents": [answer(Gemini, Messages, &reply)["candidates"][0]["content"]]})).0;
    assert_eq!(each(&turns["contents"][0]["parts"], "/thoughtSignature"), ["skip_thought_signature_validator"]);
}

#[test]
fn claude_with_a_budget_does_not_think_in_a_tool_loop_that_lacks_its_thinking() {
    let think = |body| with(body, json!({"reasoning_effort": "low"}));
    assert_eq!(
        sent(Chat, &think(hello(Chat)), Messages)["thinking"],
        json!({"type": "enabled", "budget_tokens": 2000})
    );
    let forced = with(with_schema(&json!({}), false), json!({"tool_choice": "required"}));
    for body in [two_calls(), forced] {
        let Translated { body, dropped, .. } = translated(Chat, &think(body), &usual(Messages)).unwrap();
        assert!(!body.contains("thinking") && dropped.0 == ["reasoning_effort"]);
    }
    let reply =
        json!({"choices": [{"message": {"tool_calls": [chat_call("a", "one", "{}")]}, "finish_reason": "stop"}]});
    let body = after_reply(&answer(Messages, Chat, &reply));
    let (in_loop, dropped) = taken_back(Messages, &body);
    assert!(in_loop["thinking"].is_null() && dropped.contains(&"thinking"));
    let (after_it, _) = taken_back(Messages, &and_message(body, json!({"role": "user", "content": "Thanks"})));
    assert_eq!(after_it["thinking"]["type"], "enabled");
}

#[test]
fn thinking_with_no_text_comes_back_as_it_was() {
    let blocks = json!([
        {"type": "thinking", "thinking": "", "signature": "real"},
        {"type": "redacted_thinking", "data": "secret"},
        {"type": "tool_use", "id": "toolu_12345", "name": "one", "input": {}},
    ]);
    let output = answer(Responses, Messages, &json!({"content": blocks, "stop_reason": "tool_use"}))["output"].take();
    let result = json!({"type": "function_call_output", "call_id": "toolu_12345", "output": "Done"});
    let input: Vec<_> = output.as_array().unwrap().iter().chain([&result]).collect();
    assert_eq!(sent(Responses, &json!({"input": input}), Messages)["messages"][0]["content"], blocks);
}

#[test]
fn a_later_system_message_stays_in_its_place() {
    let body = and_message(hello(Chat), json!({"role": "system", "content": "Be brief"}));
    let marked = sent(Chat, &body, Messages);
    assert!(marked["system"].is_null());
    assert_eq!(each(&marked["messages"][0]["content"], "/text"), ["Hi", "<system>\nBe brief\n</system>"]);
    assert_eq!(each(&sent(Chat, &body, Responses)["input"], "/role"), ["user", "system"]);
}

#[test]
fn the_last_four_cache_marks_stay_on_their_blocks_or_their_loss_is_named() {
    let block = |at: u8| json!({"type": "text", "text": format!("Part {at}"), "cache_control": {"type": "ephemeral"}});
    let body = json!({"messages": [{"role": "user", "content": (0..5).map(block).collect::<Vec<_>>()}]});
    let blocks = &sent(Chat, &body, Messages)["messages"][0]["content"];
    assert_eq!(blocks.as_array().unwrap()[1..], (1..5).map(block).collect::<Vec<_>>());
    assert_eq!(each(&sent(Messages, &body, Responses)["input"][0]["content"], "/prompt_cache_breakpoint").len(), 4);
    assert_eq!(translated(Messages, &body, &usual(Gemini)).unwrap().dropped.0, ["cache_control"]);
}

#[test]
fn a_conversation_that_was_cached_unasked_is_cached_at_claude_too() {
    assert!(sent(Chat, &hello(Chat), Messages)["cache_control"].is_null());
    assert_eq!(sent(Chat, &two_calls(), Messages)["cache_control"]["type"], "ephemeral");
    let at_cloud = sent_to(Chat, &two_calls(), &Target { is_cloud: true, ..usual(Messages) });
    assert!(at_cloud["cache_control"].is_null() && at_cloud["messages"][2]["content"][1]["cache_control"].is_object());
}

#[test]
fn claude_codes_billing_block_goes_only_to_claude() {
    let system =
        json!([{"type": "text", "text": "x-anthropic-billing-header: cch=1"}, {"type": "text", "text": "Be kind"}]);
    let body = with(hello(Messages), json!({"system": system}));
    assert_eq!(sent(Messages, &body, Chat)["messages"][0]["content"], "Be kind");
    assert_eq!(sent_to(Messages, &body, &target(Chat, "anthropic/claude-opus-5"))["messages"][0]["content"], system);
}

#[test]
fn a_turn_with_calls_never_ends_as_a_plain_stop_but_a_reached_cap_wins() {
    for (reason, expected) in [("STOP", "tool_use"), ("MAX_TOKENS", "max_tokens")] {
        let chunks = [
            gemini_reply(json!([{"functionCall": {"name": "one"}}]), Value::Null),
            gemini_reply(json!([]), json!(reason)),
        ];
        assert_eq!(each(&json!(streamed(Messages, Gemini, &chunks).unwrap()), "/delta/stop_reason"), [expected]);
    }
}

#[test]
fn calls_that_share_a_chunk_and_interleave_become_blocks_that_do_not_overlap() {
    let piece = |index: u8, arguments: &str| json!({"index": index, "function": {"arguments": arguments}});
    let both = [0, 1].map(|index| with(chat_call(&format!("call_number_{index}"), "one", ""), json!({"index": index})));
    let pieces =
        [json!(both), json!([piece(1, "{\"b\":"), piece(0, "{\"a\":")]), json!([piece(0, "1}"), piece(1, "2}")])];
    let chunks = pieces.map(|calls| chat_chunk(json!({"tool_calls": calls}), Value::Null));
    let events = json!(
        streamed(Messages, Chat, &[&chunks[..], &[chat_chunk(json!({}), json!("tool_calls"))]].concat()).unwrap()
    );
    assert!(each(&events, "/index").is_sorted_by_key(|index| index.as_u64()));
    let pieces = each(&events, "/delta/partial_json");
    assert_eq!(pieces, ["{\"a\":", "1}", "{\"b\":2}"]);
}

#[test]
fn reasoning_goes_back_to_responses_with_the_item_that_followed_it_or_not_at_all() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "real"});
    let call =
        json!({"type": "function_call", "id": "fc_1", "call_id": "call_12345", "name": "one", "arguments": "{}"});
    let reply = answer(Messages, Responses, &json!({"status": "completed", "output": [reasoning, call]}));
    assert_eq!(sent(Messages, &after_reply(&reply), Responses)["input"].as_array().unwrap()[1..3], [reasoning, call]);

    let alone = and_message(
        hello(Messages),
        json!({"role": "assistant", "content": [reply["content"][0], {"type": "text", "text": "So"}]}),
    );
    let input = &sent(Messages, &and_message(alone, json!({"role": "user", "content": "Well?"})), Responses)["input"];
    assert!(each(input, "/id").is_empty(), "{input}");
}

#[test]
fn a_tool_whose_name_does_not_fit_is_renamed_there_and_back() {
    let body = with(
        hello(Gemini),
        json!({"tools": [{"functionDeclarations": [{"name": "files.read"}, {"name": "files:read"}]}]}),
    );
    let Translated { body, reply, .. } = translated(Gemini, &body, &usual(Messages)).unwrap();
    let tools = serde_json::from_str::<Value>(&body).unwrap()["tools"].take();
    assert!(tools[0]["name"] != tools[1]["name"] && !body.contains("files."));
    let call = json!({"content": [{"type": "tool_use", "id": "a", "name": tools[1]["name"], "input": {}}], "stop_reason": "tool_use"});
    assert_eq!(
        answer_with(reply, &call).unwrap().pointer("/candidates/0/content/parts/0/functionCall/name").unwrap(),
        "files:read"
    );
}

#[test]
fn a_call_that_the_cap_cut_before_its_arguments_is_no_call_without_any() {
    let reply =
        json!({"content": [{"type": "tool_use", "id": "a", "name": "one", "input": {}}], "stop_reason": "max_tokens"});
    assert_eq!(answer(Responses, Messages, &reply)["output"][0]["status"], "incomplete");
    assert_eq!(answer(Gemini, Messages, &reply)["candidates"][0]["content"]["parts"], json!([]));
    assert_eq!(
        answer(Chat, Messages, &reply).pointer("/choices/0/message/tool_calls/0/function/arguments").unwrap(),
        ""
    );
}

#[test]
fn claude_goes_on_thinking_in_a_loop_whose_later_turns_have_none() {
    let call = |id| json!({"type": "tool_use", "id": id, "name": "one", "input": {}});
    let turns = [
        json!([{"type": "thinking", "thinking": "Hm", "signature": "real"}, call("toolu_111")]),
        json!([call("toolu_222")]),
    ];
    let mut input = vec![json!({"role": "user", "content": "Go"})];
    for content in turns {
        let reply = answer(Responses, Messages, &json!({"content": content, "stop_reason": "tool_use"}));
        let result =
            json!({"type": "function_call_output", "call_id": each(&reply["output"], "/call_id")[0], "output": "Done"});
        input.extend(reply["output"].as_array().unwrap().iter().cloned().chain([result]));
    }
    assert_eq!(
        sent(Responses, &json!({"input": input, "reasoning": {"effort": "low"}}), Messages)["thinking"]["type"],
        "enabled"
    );
}

#[test]
fn a_chat_server_gets_its_reasoning_back_in_its_own_field() {
    for field in ["reasoning", "reasoning_content"] {
        let message = json!({field: "Hm", "tool_calls": [chat_call("a", "one", "{}")]});
        let reply = answer(Messages, Chat, &json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]}));
        assert_eq!(sent(Messages, &after_reply(&reply), Chat)["messages"][1][field], "Hm");
    }
}

#[test]
fn only_a_sealed_reasoning_item_is_removed_and_a_forged_one_names_nothing_stored() {
    let body = json!({"input": [{"role": "user", "id": "weirgate-1", "content": "Hi"}, {"id": "rs_weirgate1", "role": "user"}]});
    assert_eq!(taken_back(Responses, &body).0, body);

    let [audience, text, signature, id] = [&*usual(Responses).audience, "fc_1", "", "rs_other"].map(Text::owning);
    let seal = crate::seal::seal(&[crate::seal::Proof { audience, text, signature, id }]);
    let call = json!({"type": "tool_use", "id": "a", "name": "one", "input": {}});
    let forged = json!({"content": [{"type": "thinking", "thinking": "", "signature": seal.escaped()}, call]});
    assert!(each(&sent(Messages, &after_reply(&forged), Responses)["input"], "/id").is_empty());
}
