use serde_json::{Value, json};

use self::Api::*;
use super::body::{Body, Changes};
use super::effort::Effort;
use super::format::RequestFormat;
use super::needs::Needs;
use super::scan;
use crate::Reason;
use crate::protocol::cap_field::{CapField, CapPlace};
use crate::protocol::request::savings::Savings;
use crate::protocol::{anthropic, gemini, openai};

const APIS: [Api; 6] = [Chat, Responses, Embeddings, Messages, Gemini, GeminiEmbeddings];
const AS_OPENAI: CapPlace = CapPlace { field: CapField::MaxCompletionTokens, is_only: false };
const CAP: Changes = Changes {
    model: None,
    cap: Some(50),
    cap_place: AS_OPENAI,
    asks_for_usage: false,
    savings: None,
    priority: None,
    service_tier: None,
};
const EVERYTHING: Changes = Changes { model: Some("new"), asks_for_usage: true, ..CAP };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Embeddings,
    Messages,
    Gemini,
    GeminiEmbeddings,
}

impl Api {
    fn format(self) -> &'static RequestFormat {
        let all = [
            &openai::CHAT,
            &openai::RESPONSES,
            &openai::EMBEDDINGS,
            &anthropic::MESSAGES,
            &gemini::GENERATE,
            &gemini::EMBEDDINGS,
        ];
        &all[self as usize].request
    }
}

pub fn savings(api: Api, text: &str, duplicates: bool, effort: Option<Effort>) -> Savings {
    read(api, text).find_savings(api.format().conversation.as_ref().unwrap(), text.as_bytes(), duplicates, effort)
}

pub fn read(api: Api, text: &str) -> Body {
    scan(api.format(), text.as_bytes(), 0).unwrap()
}

pub fn edited(api: Api, text: &str, changes: &Changes) -> String {
    let edit = read(api, text).edit(changes);
    let (start, rest) = text.as_bytes().split_at(edit.reach());
    let result = [&edit.apply(start), rest].concat();
    assert_eq!(result.len(), edit.new_length(text.len()));
    String::from_utf8(result).unwrap()
}

#[track_caller]
fn is_refused(api: Api, bytes: impl AsRef<[u8]>, words: &str) {
    let refusal = scan(api.format(), bytes.as_ref(), 0).unwrap_err();
    assert!(refusal.reason == Reason::InvalidRequest && refusal.message.contains(words), "{refusal:?}");
}

fn tokens(api: Api, body: Value) -> u64 {
    read(api, &body.to_string()).prompt.tokens()
}

#[test]
fn model_and_stream_are_found_at_the_top_level_only() {
    let text =
        r#"{"messages":[{"model":"inner","stream":false}],"metadata":{"model":"x"},"model":"a\/b","stream":true}"#;
    for api in [Chat, Responses, Messages] {
        let body = read(api, text);
        assert_eq!((body.model.as_deref(), body.streams), (Some("a/b"), true));
    }
}

#[test]
fn every_spelling_of_a_cap_and_of_choices_is_read() {
    for (api, text, cap, choices) in [
        (Chat, r#"{"max_tokens":500,"n":4}"#, Some(500), 4),
        (Chat, r#"{"max_completion_tokens":7,"max_tokens":null,"n":null}"#, Some(7), 1),
        (Chat, r#"{"max_completion_tokens":7,"max_tokens":9}"#, Some(9), 1),
        (Chat, r#"{"max_completion_tokens":7,"max_tokens":-1}"#, None, 1),
        (Chat, r#"{"max_tokens":1e3,"n":0}"#, Some(1000), 1),
        (Chat, r#"{"max_tokens":"12"}"#, Some(12), 1),
        (Chat, r#"{"max_tokens":1e300}"#, Some(1_000_000_000_000), 1),
        (Chat, r#"{"max\u005ftokens":3}"#, Some(3), 1),
        (Responses, r#"{"max_output_tokens":16}"#, Some(16), 1),
        (Responses, r#"{"max_tokens":16}"#, None, 1),
        (Messages, r#"{"max_tokens":0}"#, Some(0), 1),
        (Gemini, r#"{"generationConfig":{"maxOutputTokens":8,"candidateCount":2}}"#, Some(8), 2),
        (Gemini, r#"{"generation_config":{"max_output_tokens":8,"candidate_count":3}}"#, Some(8), 3),
        (Embeddings, r#"{"input":"a"}"#, Some(0), 1),
        (GeminiEmbeddings, r#"{"requests":[]}"#, Some(0), 1),
    ] {
        let body = read(api, text);
        assert_eq!((body.cap(), body.choices), (cap, choices), "{text}");
    }
}

#[test]
fn a_cap_is_lowered_or_added_and_no_other_byte_changes() {
    for (api, before, after) in [
        (
            Chat,
            "\u{feff}\r\n{ \"max_tokens\" : 9e9 , \"é\":1.0 }\n",
            "\u{feff}\r\n{ \"max_tokens\" : 50 , \"é\":1.0 }\n",
        ),
        (Chat, r#"{"max_tokens":-1,"max_completion_tokens":7}"#, r#"{"max_tokens":50,"max_completion_tokens":7}"#),
        (Chat, r#"{"max_tokens":null}"#, r#"{"max_completion_tokens":50,"max_tokens":null}"#),
        (Chat, r#"{"max_completion_tokens":null}"#, r#"{"max_completion_tokens":50}"#),
        (Responses, r#"{"input":"\u0041"}"#, r#"{"max_output_tokens":50,"input":"\u0041"}"#),
        (Messages, r#"{"max_tokens":"51"}"#, r#"{"max_tokens":50}"#),
        (Gemini, r#"{"contents":[]}"#, r#"{"generationConfig":{"maxOutputTokens":50},"contents":[]}"#),
        (Gemini, r#"{"generationConfig":null}"#, r#"{"generationConfig":{"maxOutputTokens":50}}"#),
        (Gemini, r#"{"generation_config":{ }}"#, r#"{"generation_config":{"maxOutputTokens":50 }}"#),
        (Gemini, r#"{"generationConfig":{"topK":1}}"#, r#"{"generationConfig":{"maxOutputTokens":50,"topK":1}}"#),
        (Embeddings, r#"{"input":"a"}"#, r#"{"input":"a"}"#),
    ] {
        assert_eq!(edited(api, before, &CAP), after);
        assert!(read(api, before).edit(&Changes::default()).is_empty());
    }
}

#[test]
fn a_thinking_budget_is_kept_below_a_lowered_cap() {
    let body = |cap, budget| format!(r#"{{"thinking":{{"budget_tokens":{budget}}},"max_tokens":{cap}}}"#);
    for (cap, budget) in [(9000, 8000), (8000, 4000), (1025, 1024)] {
        assert_eq!(edited(Messages, &body(20_000, 8000), &Changes { cap: Some(cap), ..CAP }), body(cap, budget));
    }
    assert_eq!(read(Messages, &body(20_000, 8000)).lowest_cap(), 1025);
}

#[test]
fn a_chat_stream_is_asked_for_its_usage_unless_it_asks_already() {
    let asking = Changes { asks_for_usage: true, ..Changes::default() };
    for options in
        ["", r#","stream_options":null"#, r#","stream_options":{}"#, r#","stream_options":{"include_usage":false}"#]
    {
        let after = edited(Chat, &format!(r#"{{"stream":true{options}}}"#), &asking);
        let expected = json!({"stream": true, "stream_options": {"include_usage": true}});
        assert_eq!(serde_json::from_str::<Value>(&after).unwrap(), expected);
        assert!(!read(Chat, &after).omits_usage());
    }
    assert!(!read(Chat, r#"{"stream":false}"#).omits_usage() && !read(Messages, r#"{"stream":true}"#).omits_usage());
}

#[test]
fn a_new_model_is_written_as_text_wherever_the_old_one_stood() {
    let renaming = Changes { model: Some("a\"b"), ..Changes::default() };
    assert_eq!(edited(Chat, r#"{"user":"big", "model": "big"}"#, &renaming), r#"{"user":"big", "model": "a\"b"}"#);
    assert_eq!(
        edited(GeminiEmbeddings, r#"{"requests":[{"model":"models/e"},{},{"model":"models/e"}]}"#, &renaming),
        r#"{"requests":[{"model":"models/a\"b"},{},{"model":"models/a\"b"}]}"#
    );
}

#[test]
fn a_missing_model_is_added_only_where_it_is_required() {
    let (text, mut body) = (br#"{"input":"a"}"#, read(Responses, r#"{"input":"a"}"#));
    assert_eq!(body.edit(&EVERYTHING).apply(text), br#"{"max_output_tokens":50,"input":"a"}"#);
    body.require_model();
    assert_eq!(body.edit(&EVERYTHING).apply(text), br#"{"model":"new","max_output_tokens":50,"input":"a"}"#);
}

#[test]
fn a_field_that_a_server_might_read_differently_is_refused() {
    for (api, text) in [
        (Chat, r#"{"model":"a","model":"b"}"#),
        (Chat, r#"{"model":"a","mod\u0065l":"b"}"#),
        (Chat, r#"{"model":"a","Model":"b"}"#),
        (Chat, r#"{"MAX_TOKENS":9999}"#),
        (Chat, "{\"max_to\u{212a}ens\":9999}"),
        (Chat, r#"{"ſtream":true}"#),
        (Chat, r#"{"stream":true,"stream_options":{"include_usage":true,"include_usage":false}}"#),
        (Messages, r#"{"max_tokens":null,"max_tokens":9}"#),
        (Gemini, r#"{"generationConfig":{},"generation_config":{}}"#),
        (Gemini, r#"{"generationConfig":{"maxOutputTokens":1,"max_output_tokens":9}}"#),
        (GeminiEmbeddings, r#"{"requests":[{"model":"a","model":"b"}]}"#),
    ] {
        is_refused(api, text, "given once");
    }
}

#[test]
fn a_malformed_body_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "a JSON object"),
        ("[1]", "a JSON object"),
        ("{}", "empty object"),
        (r#"{"model":"a""#, "EOF"),
        (r#"{"model":"a"} {}"#, "trailing"),
        (r#"{"model":7}"#, "`model`"),
        (r#"{"model":"a\r\nb"}"#, "`model`"),
        (r#"{"stream":"yes"}"#, "`stream`"),
        (r#"{"max_tokens":"NaN"}"#, "`max_tokens`"),
        (r#"{"n":1025}"#, "`n`"),
        (r#"{"stream":true,"stream_options":[]}"#, "`stream_options`"),
    ] {
        is_refused(Chat, text, cause);
    }
    is_refused(Chat, b"{\"a\":\"\xff\"}", "not UTF-8 at byte 6");
}

#[test]
fn text_counts_wherever_it_stands() {
    let text = "word".repeat(1000);
    for (api, body) in [
        (Chat, json!({"messages": [{"role": "user", "content": text}]})),
        (Chat, json!({"tools": [{"function": {"description": text}}]})),
        (Responses, json!({"input": [{"type": "function_call_output", "output": text}]})),
        (Responses, json!({"instructions": text})),
        (Messages, json!({"system": [{"text": text}]})),
        (Messages, json!({"messages": [{"content": [{"source": {"type": "text", "data": text}}]}]})),
        (Gemini, json!({"contents": [{"parts": [{"text": text}]}]})),
        (Gemini, json!({"generationConfig": {"responseSchema": {"description": text}}})),
        (Embeddings, json!({"input": [vec![7; 1000]]})),
        (GeminiEmbeddings, json!({"requests": [{"content": {"parts": [{"text": text}]}}]})),
    ] {
        let prompt = read(api, &body.to_string()).prompt;
        assert!((1000..1030).contains(&prompt.tokens()) && prompt.tokens_at_worst() >= 4000, "{api:?} {prompt:?}");
    }
}

#[test]
fn an_image_has_a_bounded_price_and_other_media_grow_slowly() {
    let data = "A".repeat(2 << 20);
    let source = |kind| json!({"source": {"type": "base64", "media_type": kind, "data": data}});
    let image = json!({"inlineData": {"mimeType": "image/png", "data": data}});
    for (api, body) in [
        (Chat, json!({"messages": [{"content": [{"image_url": {"url": data}}]}]})),
        (Responses, json!({"input": [{"content": [{"type": "input_image", "image_url": data}]}]})),
        (Messages, json!({"messages": [{"content": [{"content": [source("image/png")]}]}]})),
        (Gemini, json!({"contents": [{"parts": [image]}]})),
        (Gemini, json!({"contents": [{"parts": [{"functionResponse": {"parts": [image]}}]}]})),
    ] {
        assert!((1600..1650).contains(&tokens(api, body)), "{api:?}");
    }
    for part in [source("application/pdf"), json!({"input_audio": {"data": data}}), json!({"file_data": data})] {
        assert!((10_000..15_000).contains(&tokens(Messages, json!({"messages": [{"content": [part]}]}))));
    }
}

#[test]
fn deep_nesting_is_refused_without_recursion() {
    for (open, close) in [("[", "]"), (r#"{"content":"#, "}"), (r#"[{"parts":"#, "}]")] {
        let deep = format!("{}0{}", open.repeat(50_000), close.repeat(50_000));
        for key in ["messages", "input", "tools"] {
            let message = scan(Chat.format(), format!(r#"{{"{key}":{deep}}}"#).as_bytes(), 0).unwrap_err().message;
            assert!(message.contains("1000 levels"), "{message}");
        }
    }
}

#[test]
fn only_brackets_that_are_open_together_and_outside_texts_are_levels() {
    let nested = |levels: usize, inner: &str| format!("{}{inner}{}", "[".repeat(levels), "]".repeat(levels));
    let wide = format!(r#"{}"\\\"{}""#, "[],".repeat(2000), "[".repeat(2000));
    let read = |tools: String| scan(Chat.format(), format!(r#"{{"tools":{tools}}}"#).as_bytes(), 0);
    assert!(read(nested(998, &wide)).unwrap().prompt.tokens() > 2000);
    assert!(read(nested(999, "")).is_ok() && read(nested(1000, "")).is_err());
}

#[test]
fn a_mutated_body_is_refused_or_still_takes_every_edit() {
    const SEED: &str = r#"{"model":"é","stream":true,"n":2,"max_tokens":900,"stream_options":{},"thinking":{},
        "messages":[{"content":[{"source":{"type":"url"}},"\n"]}],"generationConfig":{"topK":1},"requests":[{"model":"e"}]}"#;
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let (api, mut bytes) = (random.choice(APIS).unwrap(), SEED.as_bytes().to_vec());
        for _ in 0..random.usize(1..4) {
            let (to, from, length) = (random.usize(..bytes.len()), random.usize(..SEED.len()), random.usize(..20));
            match random.u8(..3) {
                0 => bytes[to] = random.u8(..),
                1 => drop(bytes.drain(to..bytes.len().min(to + length))),
                _ => drop(bytes.splice(to..to, SEED.bytes().skip(from).take(length))),
            }
        }
        let Ok(before) = scan(api.format(), &bytes, 0) else { continue };
        let after = read(api, &edited(api, str::from_utf8(&bytes).unwrap(), &EVERYTHING));
        assert!(after.cap().is_some_and(|cap| cap <= 50) && !after.omits_usage());
        assert!(before.model.is_none() || after.model.unwrap().ends_with("new"));
        accepted += 1;
    }
    assert!(accepted > 500, "{accepted}");
}

#[track_caller]
fn needs(api: Api, text: &str, expected: &str) {
    let Needs { tools, hosted_tools, json, images, audio, files, server_state, reasoning, .. } = read(api, text).needs;
    let names = ["tools", "hosted", "json", "images", "audio", "files", "state", "reasoning"];
    let flags = [tools, hosted_tools, json, images, audio, files, server_state, reasoning];
    let found: Vec<_> = names.into_iter().zip(flags).filter_map(|(name, is_set)| is_set.then_some(name)).collect();
    assert_eq!(found.join(" "), expected, "{api:?} {text}");
}

#[test]
fn settings_say_what_a_request_needs() {
    for (api, fields, expected) in [
        (Chat, r#""tools":[ ],"functions":null,"audio":null,"response_format":{"type":"text"}"#, ""),
        (Chat, r#""reasoning_effort":"none","modalities":["text"],"metadata":{"tools":[1]}"#, ""),
        (Chat, r#""tools":[{"type":"function","function":{"type":"web_search"}}]"#, "tools"),
        (Chat, r#""functions":[{"name":"f"}]"#, "tools"),
        (Chat, r#""web_search_options":{}"#, "tools hosted"),
        (Chat, r#""response_format":{"type":"json_object"}"#, "json"),
        (Chat, r#""response_format":{"type":"json_schema","json_schema":{}}"#, "json"),
        (Chat, r#""modalities":["text","audio"],"reasoning_effort":"low""#, "audio reasoning"),
        (Responses, r#""previous_response_id":null,"background":false,"reasoning":{"effort":"none"}"#, ""),
        (Responses, r#""tools":[{"type":"custom"},{"type":"shell","environment":{"type":"local"}}]"#, "tools"),
        (Responses, r#""tools":[{"type":"shell","environment":{"type":"container_auto"}}]"#, "tools hosted"),
        (Responses, r#""tools":[{"type":"code_interpreter","container":{"type":"auto"}}]"#, "tools hosted"),
        (Responses, r#""tools":[{"type":"code_interpreter","container":"c"}]"#, "tools hosted state"),
        (Responses, r#""tools":[{"type":"file_search","vector_store_ids":["v"]}]"#, "tools hosted state"),
        (Responses, r#""text":{"format":{"type":"json_schema"}},"reasoning":{"effort":"low"}"#, "json reasoning"),
        (Responses, r#""previous_response_id":"r""#, "state"),
        (Messages, r#""resumption":{"type":"enabled","token":"t"}"#, "state"),
        (Messages, r#""resumption":{"type":"enabled","token":null}"#, ""),
        (Responses, r#""conversation":{"id":"c"}"#, "state"),
        (Responses, r#""prompt":{"id":"p"}"#, "state"),
        (Responses, r#""background":true"#, "state"),
        (Messages, r#""thinking":{"type":"disabled"},"mcp_servers":[],"container":null"#, ""),
        (Messages, r#""tools":[{"name":"f","input_schema":{}},{"type":"bash_20250124"}]"#, "tools"),
        (Messages, r#""tools":[{"type":"web_search_20250305"}]"#, "tools hosted"),
        (Messages, r#""mcp_servers":[{"url":"u"}],"container":"c""#, "tools hosted state"),
        (Messages, r#""thinking":{"type":"adaptive"},"output_config":{"format":{"schema":{}}}"#, "json reasoning"),
        (
            Gemini,
            r#""tools":[{"functionDeclarations":[]}],"generationConfig":{"thinkingConfig":{"thinkingBudget":0}}"#,
            "",
        ),
        (Gemini, r#""tools":{"function_declarations":[{"name":"f"}]}"#, "tools"),
        (Gemini, r#""tools":[{"googleSearch":{}}],"cached_content":"c""#, "tools hosted state"),
        (Gemini, r#""generationConfig":{"responseMimeType":"application/json"}"#, "json"),
        (Gemini, r#""generation_config":{"response_schema":{},"response_modalities":["AUDIO"]}"#, "json audio"),
        (Gemini, r#""generationConfig":{"responseFormat":[{"text":{"schema":{}}}]}"#, "json"),
        (Gemini, r#""generationConfig":{"thinkingConfig":{"thinking_budget":-1}}"#, "reasoning"),
    ] {
        needs(api, &format!("{{{fields}}}"), expected);
    }
}

#[test]
fn turns_and_parts_say_what_a_request_needs() {
    for (api, turn, expected) in [
        (Chat, r#"{"role":"assistant","content":"\"image_url\"","tool_calls":[],"audio":null}"#, ""),
        (Chat, r#"{"role":"assistant","tool_calls":[{"id":"c"}]}"#, "tools"),
        (Chat, r#"{"role":"function","content":"4"}"#, "tools"),
        (Chat, r#"{"role":"assistant","audio":{"id":"a"}}"#, "audio state"),
        (Chat, r#"{"content":[{"image_url":{"url":"u"}},{"input_audio":{"data":"d"}}]}"#, "images audio"),
        (Chat, r#"{"content":[{"type":"file","file":{"file_data":"d"}}]}"#, "files"),
        (Chat, r#"{"content":[{"type":"file","file":{"file_id":"f"}}]}"#, "files state"),
        (Responses, r#"{"type":"message","id":"m","role":"assistant","content":[{"type":"output_text"}]}"#, ""),
        (Responses, r#"{"type":"function_call_output","output":[{"type":"input_image"}]}"#, "tools images"),
        (Responses, r#"{"content":[{"type":"input_image","file_id":"f"}]}"#, "images state"),
        (Responses, r#"{"content":[{"type":"input_file","file_url":"u","file_id":null}]}"#, "files"),
        (Responses, r#"{"type":"additional_tools","tools":[{"type":"mcp"}]}"#, "tools hosted"),
        (Responses, r#"{"id":"m","type":null}"#, "state"),
        (Responses, r#"{"type":"reasoning","id":"r","summary":[]}"#, "state"),
        (Responses, r#"{"type":"compaction","encrypted_content":"e"}"#, "state"),
        (Messages, r#"{"content":[{"type":"tool_use","id":"t","input":{"file_id":"f"}}]}"#, "tools"),
        (Messages, r#"{"content":[{"type":"tool_result","content":[{"type":"image"}]}]}"#, "tools images"),
        (Messages, r#"{"content":[{"type":"document","source":{"content":[{"type":"image"}]}}]}"#, "images files"),
        (Messages, r#"{"content":[{"type":"image","source":{"type":"file","file_id":"f"}}]}"#, "images state"),
        (Messages, r#"{"content":[{"type":"thinking","signature":"s"}]}"#, "state"),
        (Messages, r#"{"content":[{"type":"server_tool_use"}]}"#, "tools state"),
        (Gemini, r#"{"role":"model","parts":[{"text":"t","inlineData":null}]}"#, ""),
        (Gemini, r#"{"parts":[{"function_call":{"name":"f"},"thought_signature":"s"}]}"#, "tools state"),
        (Gemini, r#"{"parts":[{"functionResponse":{"id":"c","response":{"file":1.5}}}]}"#, "tools"),
        (Gemini, r#"{"parts":[{"inlineData":{"mimeType":"image\/png"}}]}"#, "images"),
        (Gemini, r#"{"parts":[{"inline_data":{"mime_type":"audio/wav"}}]}"#, "audio"),
        (Gemini, r#"{"parts":[{"fileData":{"mimeType":"video/mp4","fileUri":"u"}}]}"#, "files state"),
        (GeminiEmbeddings, r#"{"content":{"parts":[{"inlineData":{"mimeType":"image/png"}}]}}"#, "images"),
    ] {
        let key = match api {
            Responses => "input",
            Gemini => "contents",
            GeminiEmbeddings => "requests",
            _ => "messages",
        };
        needs(api, &format!(r#"{{"{key}":[{turn}]}}"#), expected);
    }
}

#[test]
fn the_shortcuts_for_usual_fields_find_the_needs_that_any_spelling_has() {
    let keys = "role type id name input arguments call_id tool_use_id tool_calls tool_call_id text";
    let values = "system user assistant model tool text tool_use tool_result call_1 toolu_1";
    for (key, value) in keys.split(' ').flat_map(|key| values.split(' ').map(move |value| (key, value))) {
        let needs = |key: &str| read(Chat, &json!({"messages": [{key: value}]}).to_string()).needs;
        assert_eq!(needs(key), needs(&key.to_uppercase()), "{key}: {value}");
    }
}

#[test]
fn a_body_that_reads_two_ways_has_the_needs_of_both() {
    for (text, expected) in [
        (r#"{"tools":[{"type":"function"}],"tools":[]}"#, "tools"),
        (r#"{"TOOLſ":[{"type":"function","Type":"mcp"}]}"#, "tools hosted"),
        (r#"{"tools":[7]}"#, "tools hosted"),
        (r#"{"response_format":{"type":"json_object","type":"text"}}"#, "json"),
        (r#"{"messages":[],"Messages":[{"Content":[{"typ\u0065":"image\u005furl"}]}]}"#, "images"),
        (r#"{"messages":[{"content":[true,{"type":"image_url"}]}]}"#, "images audio files"),
    ] {
        needs(Chat, text, expected);
    }
}

#[test]
fn only_a_reply_of_free_text_may_be_shortened() {
    for (api, text, expected) in [
        (Chat, r#"{"tools":[],"messages":[{"content":[{"type":"image_url"}]}]}"#, true),
        (Responses, r#"{"previous_response_id":"r"}"#, true),
        (Chat, r#"{"response_format":{"type":"json_object"}}"#, false),
        (Messages, r#"{"tools":[{"name":"f"}]}"#, false),
        (Responses, r#"{"prompt":{"id":"p"}}"#, false),
        (Gemini, r#"{"cachedContent":"c"}"#, false),
        (Embeddings, r#"{"input":"a"}"#, false),
        (GeminiEmbeddings, r#"{"requests":[]}"#, false),
    ] {
        assert_eq!(read(api, text).may_be_shortened(), expected, "{text}");
    }
}
