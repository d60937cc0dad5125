//! Random requests of every generating API, reduced and then checked as parsed trees. `SEED` picks other ones.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::protocol::request::body::Changes;
use crate::protocol::request::effort::Effort;
use crate::protocol::request::tests::Api::{self, *};
use crate::protocol::request::tests::{edited, read, savings};

const LEVELS: [&str; 5] = ["minimal", "low", "medium", "high", "xhigh"];

/// Where an API keeps its turns, their parts, and a level of effort.
fn keys(api: Api) -> (&'static str, &'static str, &'static str) {
    match api {
        Chat => ("messages", "content", "/reasoning_effort"),
        Responses => ("input", "content", "/reasoning/effort"),
        Messages => ("messages", "content", "/output_config/effort"),
        _ => ("contents", "parts", "/generationConfig/thinkingConfig/thinkingLevel"),
    }
}

fn text(random: &mut Rng) -> String {
    let (words, times) = random.choice([("yes", 1), ("go on", 1), ("a \"b\"],\n", 60), ("é{", 200)]).unwrap();
    words.repeat(times)
}

fn part(api: Api, random: &mut Rng) -> Value {
    match (api, random.u8(..5) == 0) {
        (Chat, true) => json!({"type": "image_url", "image_url": {"url": "u"}}),
        (Responses, true) => json!({"type": "input_image", "image_url": "u"}),
        (Messages, true) => json!({"type": "image", "source": {"type": "url", "url": "u"}}),
        (Gemini, true) => json!({"inlineData": {"mimeType": "image/png", "data": "d"}}),
        (Gemini, _) => json!({"text": text(random)}),
        (Responses, _) => json!({"type": "input_text", "text": text(random)}),
        _ => json!({"type": "text", "text": text(random)}),
    }
}

fn message(api: Api, role: &str, random: &mut Rng) -> Value {
    let role = if (api, role) == (Gemini, "assistant") { "model" } else { role };
    let content = match api != Gemini && random.u8(..3) == 0 {
        true => text(random).into(),
        false => (0..random.u8(1..4)).map(|_| part(api, random)).collect::<Value>(),
    };
    json!({"role": role, keys(api).1: content})
}

fn tool_round(api: Api, random: &mut Rng) -> [Value; 2] {
    let (said, result) = (part(api, random), text(random));
    match api {
        Chat => [
            json!({"role": "assistant", "content": [said], "tool_calls": [{"id": "TOOL"}]}),
            json!({"role": "tool", "tool_call_id": "TOOL", "content": result}),
        ],
        Responses => [
            json!({"type": "function_call", "call_id": "TOOL", "arguments": result}),
            json!({"type": "function_call_output", "call_id": "TOOL", "output": [said]}),
        ],
        Messages => [
            json!({"role": "assistant", "content": [said, {"type": "tool_use", "id": "TOOL"}]}),
            json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "TOOL", "content": result}, said]}),
        ],
        _ => [
            json!({"role": "model", "parts": [said, {"functionCall": {"name": "TOOL"}}]}),
            json!({"role": "user", "parts": [{"functionResponse": {"name": "TOOL", "response": {"r": result}}}]}),
        ],
    }
}

/// A turn that binds all before it: a cache breakpoint, or signed reasoning.
fn binding_turn(api: Api, random: &mut Rng) -> Value {
    let part = match (api, random.bool()) {
        (Responses, true) => return json!({"type": "reasoning", "id": "BINDS", "summary": []}),
        (Messages, true) => json!({"type": "thinking", "thinking": "BINDS", "signature": "s"}),
        (Messages, _) => json!({"type": "text", "text": "BINDS", "cache_control": {"type": "ephemeral"}}),
        (Gemini, _) => return json!({"role": "model", "parts": [{"text": "BINDS", "thoughtSignature": "s"}]}),
        _ => json!({"type": "text", "text": "BINDS", "prompt_cache_breakpoint": {"mode": "explicit"}}),
    };
    json!({"role": "assistant", "content": [part]})
}

/// Returns the request, and how many turns at its end belong to the last question.
fn request(api: Api, random: &mut Rng) -> (Value, usize) {
    let mut turns = Vec::new();
    let exchange = [message(api, "user", random), message(api, "assistant", random)];
    for _ in 0..random.u8(..7) {
        match random.u8(..12) {
            0 if api != Gemini => turns.extend(vec![message(api, "system", random); 2]),
            1 => turns.extend(vec![message(api, "user", random); 2]),
            2 => turns.extend([message(api, "user", random), binding_turn(api, random)]),
            3 | 4 => {
                turns.push(message(api, "user", random));
                turns.extend(tool_round(api, random));
                turns.push(message(api, "assistant", random));
            }
            5..8 => turns.extend(exchange.clone()),
            _ => turns.extend([message(api, "user", random), message(api, "assistant", random)]),
        }
    }
    let history = turns.len();
    turns.push(if random.bool() { exchange[0].clone() } else { message(api, "user", random) });
    turns.extend(random.bool().then(|| tool_round(api, random)).into_iter().flatten());
    let (level, schema) = (LEVELS[random.usize(1..5)], json!({"description": text(random)}));
    let mut body = match api {
        Chat => json!({"reasoning_effort": level, "stream": true, "response_format": {"json_schema": schema}}),
        Responses => json!({"reasoning": {"effort": level}, "instructions": text(random), "text": {"format": schema}}),
        Messages => json!({
            "max_tokens": 20_000, "thinking": {"budget_tokens": random.u64(1024..20_000)}, "system": text(random),
            "output_config": {"effort": level, "format": schema},
        }),
        _ => json!({
            "systemInstruction": {"parts": [part(api, random)]},
            "generationConfig": {"thinkingConfig": {"thinkingLevel": level}, "responseSchema": schema},
        }),
    };
    (body["model"], body["tools"]) = (json!("old"), json!([{"name": "f", "description": text(random)}]));
    let question = turns.len() - history;
    body[keys(api).0] = turns.into();
    (body, question)
}

fn parts(api: Api, turn: &Value) -> Vec<(&Value, &Value)> {
    let content = &turn[keys(api).1];
    let parts = content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice);
    parts.iter().map(|part| (&turn["role"], part)).collect()
}

fn check_turns(api: Api, before: &[Value], after: &[Value], question: usize) {
    let holds = |turn: &Value, mark| turn.to_string().contains(mark);
    let bound = before.iter().rposition(|turn| holds(turn, "BINDS")).map_or(0, |at| at + 1);
    assert!(after.starts_with(&before[..bound]), "a cached or signed prefix changed");
    assert!(after.ends_with(&before[before.len() - question..]), "the last question changed");
    let protected = |turns: &[Value]| -> Vec<Value> {
        turns.iter().filter(|turn| turn["role"] == "system" || holds(turn, "TOOL")).cloned().collect()
    };
    assert_eq!(protected(before), protected(after));

    assert_eq!(before[0]["role"], after[0]["role"]);
    for pair in after.windows(2) {
        let is_alike = |old: &[Value]| old[0]["role"] == pair[0]["role"] && old[1]["role"] == pair[1]["role"];
        assert!(before.windows(2).any(is_alike), "new neighbours");
    }
    assert!(after.iter().all(|turn| !parts(api, turn).is_empty()), "an empty turn");

    let [old, new] = [before, after].map(|turns| turns.iter().flat_map(|turn| parts(api, turn)).collect::<Vec<_>>());
    assert!(old.iter().all(|part| new.contains(part)), "the only copy was dropped");
    let mut remaining = old.iter();
    assert!(new.iter().all(|part| remaining.any(|other| other == part)), "parts were added or moved");
    let short_turns = |turns: &[Value]| {
        let is_short = |turn: &&Value| turn.to_string().len() < 200 && !holds(turn, "image");
        turns.iter().filter(|turn| turn["role"] == "user").filter(is_short).count()
    };
    assert!(short_turns(after) >= short_turns(before), "a short turn was dropped");
}

fn check_settings(api: Api, mut before: Value, mut after: Value) {
    let level = |body: &mut Value| {
        let level = body.pointer_mut(keys(api).2).unwrap().take();
        LEVELS.iter().position(|name| name.eq_ignore_ascii_case(level.as_str().unwrap())).unwrap()
    };
    assert!((usize::from(api == Messages)..=level(&mut before)).contains(&level(&mut after)));
    if api == Messages {
        let [old, new] =
            [&mut before, &mut after].map(|body| body["thinking"].take()["budget_tokens"].as_u64().unwrap());
        assert!((1024..=old).contains(&new) && new < after["max_tokens"].as_u64().unwrap());
    }
    for body in [&mut before, &mut after] {
        let changing =
            [keys(api).0, "model", "max_tokens", "max_completion_tokens", "max_output_tokens", "stream_options"];
        body.as_object_mut().unwrap().retain(|key, _| !changing.contains(&key.as_str()));
        body.get_mut("generationConfig").map(|config| config.as_object_mut().unwrap().remove("maxOutputTokens"));
    }
    assert_eq!(before, after);
}

#[test]
fn a_reduced_request_is_valid_and_keeps_what_is_protected() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("SEED={seed}");
    let mut random = Rng::with_seed(seed);
    for api in [Chat, Responses, Messages, Gemini] {
        let (mut lost_turns, mut lost_parts, mut lowered) = (0, 0, 0);
        for _ in 0..500 {
            let (before, question) = request(api, &mut random);
            let text = if random.bool() { before.to_string() } else { format!("\u{feff}{before:#}\r\n") };
            let (body, effort) = (read(api, &text), random.choice([Effort::Minimal, Effort::Low, Effort::Medium]));
            let savings = savings(api, &text, true, effort);
            let cap = random.bool().then(|| random.u64(body.lowest_cap()..12_000));
            let changes = Changes {
                model: Some("new"),
                cap,
                asks_for_usage: true,
                savings: Some(&savings),
                ..Changes::default()
            };
            let text = edited(api, &text, &changes);
            let after: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap();

            let reread = read(api, &text);
            assert!(reread.needs == body.needs && reread.model.as_ref().unwrap().ends_with("new"));
            assert!(cap.is_none() || reread.cap() == cap);
            let saved = body.prompt.tokens().saturating_sub(reread.prompt.tokens());
            assert!(saved.abs_diff(savings.dropped_tokens()) < 30, "{saved} {savings:?}");
            let [old, new] = [&before, &after].map(|body| body[keys(api).0].as_array().unwrap());
            check_turns(api, old, new, question);
            assert_eq!(savings.drops_duplicates(), old != new);
            lost_turns += u32::from(new.len() < old.len());
            lost_parts += u32::from(new.len() == old.len() && new != old);
            lowered += u32::from(savings.lowers_effort());
            check_settings(api, before, after);
        }
        assert!(lost_turns.min(lost_parts).min(lowered) > 20, "{api:?} {lost_turns} {lost_parts} {lowered}");
    }
}
