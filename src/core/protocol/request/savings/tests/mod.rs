mod property;

use serde_json::{Value, json};

use crate::protocol::request::Effort::*;
use crate::protocol::request::body::Changes;
use crate::protocol::request::effort::Effort;
use crate::protocol::request::tests::Api::{self, *};
use crate::protocol::request::tests::{edited, savings};

fn reduced(api: Api, text: &str, effort: Option<Effort>, cap: Option<u64>) -> String {
    let savings = savings(api, text, true, effort);
    let after = edited(api, text, &Changes { savings: Some(&savings), cap, ..Changes::default() });
    assert!(cap.is_some() || (savings.drops_duplicates() || savings.lowers_effort()) == (after != text));
    after
}

/// Turns are set apart by spaces: a role's initial, a colon, and a letter for each part. Capitals are long texts, `*`
/// is a cache breakpoint, `!` signed thinking, `>` a tool call and `<` its result.
fn conversation(sketch: &str) -> String {
    let part = |letter: char| match letter {
        '*' => json!({"type": "text", "text": "mark", "cache_control": {"type": "ephemeral"}}),
        '!' => json!({"type": "thinking", "thinking": "", "signature": "s"}),
        '>' => json!({"type": "tool_use", "id": "t", "name": "f", "input": {}}),
        '<' => json!({"type": "tool_result", "tool_use_id": "t", "content": "result ".repeat(100)}),
        _ => json!({"type": "text", "text": letter.to_string().repeat(if letter.is_uppercase() { 1000 } else { 3 })}),
    };
    let turn = |turn: &str| {
        let role = ["user", "assistant", "system"].into_iter().find(|role| role[..1] == turn[..1]);
        json!({"role": role, "content": turn[2..].chars().map(part).collect::<Value>()})
    };
    json!({"messages": sketch.split(' ').map(turn).collect::<Value>()}).to_string()
}

#[test]
fn later_copies_of_context_are_dropped() {
    for (before, after) in [
        ("u:D u:D u:D u:q", "u:D u:q"),
        ("u:D a:k u:D a:k u:D a:k u:q", "u:D a:k u:q"),
        ("u:DEp a:k u:DErD a:l u:Dq", "u:DEp a:k u:r a:l u:Dq"),
        ("u:DD a:k u:q", "u:D a:k u:q"),
        ("u:DE a:k u:ED a:l u:q", "u:DE a:k u:E a:l u:q"),
        ("u:D* a:k u:Dp a:l u:q", "u:D* a:k u:p a:l u:q"),
        ("u:D a:!k u:Dp a:l u:q", "u:D a:!k u:p a:l u:q"),
        // The first repeat is not worth reading all that follows it again.
        ("u:DD a:FGHIJKLM u:Dp a:l u:q", "u:DD a:FGHIJKLM u:p a:l u:q"),
    ] {
        assert!(reduced(Messages, &conversation(before), None, None) == conversation(after), "{before}");
    }
}

#[test]
fn what_is_protected_or_not_worth_dropping_stays() {
    for sketch in [
        "s:D s:D u:q",
        "s:D u:Dp a:k u:q",
        "u:D a:k u:DD",
        "u:D a:k u:Dq a:> u:<",
        "u:p a:D> u:< a:D> u:< a:k u:q",
        "u:y a:K u:y a:K u:y u:y u:q",
        "u:D a:k u:D a:l u:q",
        "u:D a:k u:Dp a:l u:q*",
        "u:D a:k u:Dp a:!l u:q",
        "u:DD a:FGHI u:q",
    ] {
        let text = conversation(sketch);
        assert!(reduced(Messages, &text, None, None) == text, "{sketch}");
    }
    let repeating = conversation("u:D u:D u:q");
    for field in [r#"{"cache_control":{"type":"ephemeral"},"#, r#"{"Messages":[],"#] {
        let text = repeating.replacen('{', field, 1);
        assert!(reduced(Messages, &text, None, None) == text, "{field}");
    }
    assert!(!savings(Chat, &repeating, false, Some(Low)).drops_duplicates());
}

#[test]
fn savings_count_their_tokens_and_hold_no_text() {
    let text = conversation("u:D u:D u:Dp a:k u:q");
    let savings = savings(Chat, &text, true, None);
    assert!((500..510).contains(&savings.dropped_tokens()) && !format!("{savings:?}").contains("DD"), "{savings:?}");
}

#[test]
fn a_conversation_of_too_many_items_is_left_alone() {
    let text = conversation(&format!("u:{} u:D u:D u:q", "p".repeat(20_000)));
    assert!(reduced(Chat, &text, None, None) == text);
}

#[test]
fn a_stated_effort_is_lowered_and_never_raised() {
    let gemini = r#"{"generationConfig":{"thinkingConfig":{"thinking_budget":@}}}"#;
    for (api, template, effort, before, after) in [
        (Chat, r#"{"reasoning_effort":"@"}"#, Low, "xhigh", "low"),
        (Chat, r#"{"reasoning_effort":"@"}"#, Medium, "low", "low"),
        (Chat, r#"{"reasoning_effort":"@"}"#, Minimal, "none", "none"),
        (Chat, r#"{"reasoning_effort":"@"}"#, Low, "novel", "novel"),
        (Chat, r#"{"reasoning_effort":"@","reasoning_effort":"none"}"#, Low, "high", "high"),
        (Responses, r#"{"input":"q","reasoning":{"effort":"@"}}"#, Minimal, "low", "minimal"),
        (Responses, r#"{"reasoning":{"summary":"@"}}"#, Minimal, "auto", "auto"),
        (Messages, r#"{"output_config":{"effort":"@"}}"#, Minimal, "max", "low"),
        (Messages, r#"{"thinking":{"budget_tokens":@}}"#, Minimal, "9000", "1024"),
        (Messages, r#"{"thinking":{"budget_tokens":@}}"#, Medium, "4000", "4000"),
        (
            Messages,
            r#"{"thinking":{"budget_tokens":@},"messages":[{"content":[{"cache_control":{}}]}]}"#,
            Low,
            "9000",
            "9000",
        ),
        (Gemini, r#"{"generation_config":{"thinking_config":{"thinkingLevel":"@"}}}"#, Medium, "high", "MEDIUM"),
        (Gemini, gemini, Low, "9000", "2048"),
        (Gemini, gemini, Low, "0", "0"),
        (Gemini, gemini, Low, "-1", "-1"),
    ] {
        assert_eq!(reduced(api, &template.replace('@', before), Some(effort), None), template.replace('@', after));
    }
}

#[test]
fn a_thinking_budget_takes_the_lower_of_the_effort_and_the_cap() {
    let body = |cap, budget| format!(r#"{{"thinking":{{"budget_tokens":{budget}}},"max_tokens":{cap}}}"#);
    for (cap, budget) in [(9000, 8192), (6000, 3000)] {
        assert_eq!(reduced(Messages, &body(20_000, 16_000), Some(Medium), Some(cap)), body(cap, budget));
    }
}
