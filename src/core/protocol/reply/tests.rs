use self::Vendor::*;
use super::fault::Fault;
use super::watch::{MAX_HELD_BYTES, Watch};
use crate::protocol::{anthropic, gemini, openai};
use crate::{Duration, Headers, Usage};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Vendor {
    OpenAi,
    Anthropic,
    Google,
}

const EVENTS: &str = "text/event-stream; charset=utf-8";
const JSON: &str = "application/json";
const LINE_ENDS: [&str; 3] = ["\n", "\r\n", "\r"];

const CHAT_OPENING: &str = r#"data: {"choices":[],"prompt_filter_results":[{"index":0}]}

: ping

data: {"choices":[{"delta":{"role":"assistant","content":""},"finish_reason":null}],"usage":null}

"#;
const CHAT_OUTPUT: &str = r#"data: {"choices":[{"delta":{"content":"é \"usage\":{\\"}}],"usage":null}

data: {"choices":[{"delta":{},"finish_reason":"stop"}],"usage":null}

"#;
const CHAT_USAGE: &str = r#"data: {"choices":[],"usage":{"prompt_tokens":1000,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":990}}}

"#;
const DONE: &str = "data: [DONE]\n\n";
const RESPONSES_OPENING: &str = r#"event: response.created
data: {"type":"response.created","response":{"error":null,"output":[],"usage":null}}

event: response.content_part.added
data: {"type":"response.content_part.added","part":{"type":"output_text","text":""}}

"#;
const RESPONSES_REST: &str = r#"event: response.output_text.delta
data: {"type":"response.output_text.delta","delta":"Hi"}

event: response.completed
data: {"type":"response.completed","response":{"output":[{"content":[{"text":"Hi"}]}],
data: "usage":{"input_tokens":30,"output_tokens":7,"input_tokens_details":{"cached_tokens":8,"cache_write_tokens":2}}}}

"#;
const MESSAGES_OPENING: &str = r#"event: message_start
data: {"type":"message_start","message":{"role":"assistant","content":[],"usage":{"input_tokens":0,"cache_read_input_tokens":9}}  }

event: content_block_start
data: {"type":"content_block_start","content_block":{"type":"text","text":""}}

event: ping
data: {"type": "ping"}

"#;
const MESSAGES_REST: &str = r#"event: content_block_delta
data: {"type":"content_block_delta","delta":{"type":"thinking_delta","thinking":"Hm"}}

event: message_delta
data: {"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":100,"cache_creation_input_tokens":50,"output_tokens":5}}

event: message_stop
data: {"type":"message_stop"}

"#;
const GEMINI_OPENING: &str = r#"data: {"candidates":[{"content":{"role":"model"}}],"usageMetadata":{"trafficType":"ON_DEMAND"}}

"#;
const GEMINI_REST: &str = r#"data: {"candidates":[{"content":{"parts":[{"text":"Hi"}]}}],"usageMetadata":{"promptTokenCount":169}}

data: {"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":79,"cachedContentTokenCount":9,"toolUsePromptTokenCount":4,"candidatesTokenCount":2,"thoughtsTokenCount":30}}

"#;

fn watch(vendor: Vendor, status: u16, media_type: &str, hides_usage: bool) -> Watch {
    let api = [&openai::CHAT, &anthropic::MESSAGES, &gemini::GENERATE][vendor as usize];
    Watch::new(&api.reply, status, &Headers::from_iter([("content-type", media_type)]), hides_usage)
}

fn usage([input, cache_read, cache_write, output]: [u64; 4]) -> Option<Usage> {
    Some(Usage { input, cache_read, cache_write, output })
}

/// Returns what reaches the caller.
fn play(watch: &mut Watch, pieces: &[&[u8]]) -> Vec<u8> {
    let pass = |(at, piece): (usize, &&[u8])| watch.feed(piece, at + 1 == pieces.len()).unwrap_or(piece.to_vec());
    pieces.iter().enumerate().flat_map(pass).collect()
}

/// In two at every offset, and into single bytes.
fn cuts(text: &str) -> impl Iterator<Item = Vec<&[u8]>> {
    let bytes = text.as_bytes();
    (0..=bytes.len()).map(|at| vec![&bytes[..at], &bytes[at..]]).chain([bytes.chunks(1).collect()])
}

/// Checks the reply in every spelling and cut, and that its bytes pass unchanged.
fn however_it_arrives(vendor: Vendor, status: u16, media_type: &str, text: &str, holds: impl Fn(&super::Seen) -> bool) {
    let spellings = LINE_ENDS.map(|end| text.replace('\n', end));
    for text in spellings.into_iter().chain([text.replace("data: ", "data:")]) {
        for pieces in cuts(&text) {
            let mut watch = watch(vendor, status, media_type, false);
            assert_eq!(play(&mut watch, &pieces), text.as_bytes());
            assert!(holds(watch.seen()), "{text:?} cut at {}: {:?}", pieces[0].len(), watch.seen());
        }
    }
}

#[test]
fn a_stream_gives_the_same_usage_and_output_however_it_arrives() {
    for (vendor, opening, rest, counts) in [
        (OpenAi, CHAT_OPENING, &*[CHAT_OUTPUT, CHAT_USAGE, DONE].concat(), [10, 990, 0, 5]),
        (OpenAi, RESPONSES_OPENING, RESPONSES_REST, [20, 8, 2, 7]),
        (Anthropic, MESSAGES_OPENING, MESSAGES_REST, [100, 9, 50, 5]),
        (Google, GEMINI_OPENING, GEMINI_REST, [74, 9, 0, 32]),
    ] {
        let first_output = [opening, rest.split_inclusive("\n\n").next().unwrap()].concat();
        however_it_arrives(vendor, 200, EVENTS, opening, |seen| !seen.has_output() && !seen.is_finished);
        however_it_arrives(vendor, 200, EVENTS, &first_output, |seen| seen.has_output() && !seen.is_finished);
        however_it_arrives(vendor, 200, EVENTS, &[opening, rest].concat(), |seen| {
            seen.usage() == usage(counts) && seen.is_finished && seen.fault().is_none()
        });
    }
}

#[test]
fn a_stream_of_several_choices_ends_only_with_the_last_of_them() {
    let (chat, gemini) = (r#"{"choices":[{"finish_reason":"stop"}]}"#, r#"{"candidates":[{"finishReason":"STOP"}]}"#);
    let blocked = r#"{"promptFeedback":{"blockReason":"SAFETY"}}"#;
    for (vendor, events) in
        [(OpenAi, &[chat, chat][..]), (OpenAi, &[chat, "[DONE]"]), (Google, &[gemini, gemini]), (Google, &[blocked])]
    {
        let mut watch = watch(vendor, 200, EVENTS, false).of_choices(2);
        for event in events {
            assert!(watch.lacks_ending(), "before {event}");
            watch.feed(format!("data: {event}\n\n").as_bytes(), false);
        }
        assert!(!watch.lacks_ending(), "{events:?}");
    }
}

#[test]
fn a_plain_reply_gives_the_same_usage_however_it_arrives() {
    let compacted = r#"{"content":[{"input":{"usage":{"input_tokens":1},"error":{}}}],"usage":{"input_tokens":10,
        "output_tokens":3,"iterations":[{"type":"compaction","input_tokens":500,"output_tokens":40},
        {"type":"message","input_tokens":10,"output_tokens":3}]}}"#;
    let gemini_array = r#"[{"usageMetadata":{"promptTokenCount":4}},
        {"usageMetadata":{"promptTokenCount":4,"candidatesTokenCount":6}}]"#;
    for (vendor, text, counts) in [
        (OpenAi, CHAT_USAGE.trim_start_matches("data: "), [10, 990, 0, 5]),
        (OpenAi, r#"{"error":null,"usage":{"input_tokens":3,"output_tokens":4}}"#, [3, 0, 0, 4]),
        (OpenAi, r#"{"data":[{"embedding":[0.1,-2e-3]}],"usage":{"prompt_tokens":8}}"#, [8, 0, 0, 0]),
        (Anthropic, r#"{"usage":{"input_tokens":10,"cache_read_input_tokens":990}}"#, [10, 990, 0, 0]),
        (Anthropic, compacted, [510, 0, 0, 43]),
        (Google, gemini_array, [4, 0, 0, 6]),
    ] {
        however_it_arrives(vendor, 200, JSON, text, |seen| seen.usage() == usage(counts) && seen.fault().is_none());
    }
}

#[test]
fn an_error_after_the_opening_is_a_fault_and_not_output() {
    let chat = (OpenAi, CHAT_OPENING);
    let (responses, messages) = ((OpenAi, RESPONSES_OPENING), (Anthropic, MESSAGES_OPENING));
    for ((vendor, opening), event, fault) in [
        (chat, r#"data: {"error":{"message":"oops"}}"#, Fault::Provider),
        (chat, r#"data: {"error":{"code":"context_length_exceeded"}}"#, Fault::Request),
        (chat, r#"data: {"error":{"code":"data_residency_mismatch"}}"#, Fault::Request),
        (chat, "event: error\ndata: not JSON", Fault::Provider),
        (responses, r#"data: {"type":"error","code":"insufficient_quota"}"#, Fault::QuotaSpent),
        (responses, r#"data: {"response":{"error":{"code":"rate_limit_exceeded"}}}"#, Fault::RateLimit),
        (messages, r#"data: {"type":"error","error":{"type":"overloaded_error"}}"#, Fault::Overload),
        ((Google, GEMINI_OPENING), r#"data: {"error":{"code":429}}"#, Fault::RateLimit),
    ] {
        however_it_arrives(vendor, 200, EVENTS, &format!("{opening}{event}\n\n"), |seen| {
            seen.fault() == Some(fault) && !seen.has_output()
        });
    }
}

#[test]
fn a_spent_quota_is_told_from_a_passing_rate_limit() {
    let gemini =
        |id| format!(r#"{{"code":429,"details":[{{"violations":[{{"quotaId":"{id}"}}]}},{{"retryDelay":"36s"}}]}}"#);
    let spend_limit = r#"{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}"#;
    for (vendor, error, fault, delay) in [
        (OpenAi, r#"{"code":"rate_limit_exceeded"}"#, Fault::RateLimit, None),
        (OpenAi, r#"{"type":"insufficient_quota","code":null}"#, Fault::QuotaSpent, None),
        (Anthropic, spend_limit, Fault::QuotaSpent, None),
        (Google, &gemini("RequestsPerMinute"), Fault::RateLimit, Some(Duration::from_secs(36))),
        (Google, &gemini("RequestsPerDay"), Fault::QuotaSpent, Some(Duration::from_secs(36))),
    ] {
        however_it_arrives(vendor, 429, JSON, &format!(r#"{{"error":{error}}}"#), |seen| {
            seen.fault() == Some(fault) && seen.retry_delay() == delay
        });
    }
}

#[test]
fn the_usage_event_is_removed_and_nothing_else_changes() {
    let with_choice = CHAT_USAGE.replace("[]", r#"[{"delta":{}}]"#);
    for (event, kept, ending) in
        [(CHAT_USAGE, "", DONE), (CHAT_USAGE, "", "data: {\"cut"), (&with_choice, &with_choice, DONE)]
    {
        for end in LINE_ENDS {
            let [sent, expected] =
                [event, kept].map(|it| [CHAT_OPENING, CHAT_OUTPUT, it, ending].concat().replace('\n', end));
            for pieces in cuts(&sent) {
                let mut watch = watch(OpenAi, 200, EVENTS, true);
                assert_eq!(String::from_utf8(play(&mut watch, &pieces)).unwrap(), expected, "at {}", pieces[0].len());
                assert_eq!(watch.seen().usage(), usage([10, 990, 0, 5]));
            }
        }
    }
}

#[test]
fn nothing_is_removed_from_the_event_that_holds_done_or_after_it() {
    let unclosed_usage = format!("{}\n", CHAT_USAGE.trim_end());
    for ending in [[&unclosed_usage, DONE], [&unclosed_usage, "data:[DONE] \n\n"], [DONE, CHAT_USAGE]] {
        let text = format!("{CHAT_OUTPUT}{}", ending.concat());
        for pieces in cuts(&text) {
            assert_eq!(play(&mut watch(OpenAi, 200, EVENTS, true), &pieces), text.as_bytes());
        }
    }
}

#[test]
fn an_event_of_our_own_always_starts_on_a_fresh_event() {
    for hides_usage in [false, true] {
        for at in 0..CHAT_OUTPUT.len() {
            let (mut watch, piece) = (watch(OpenAi, 200, EVENTS, hides_usage), &CHAT_OUTPUT.as_bytes()[..at]);
            let mut received = watch.feed(piece, false).unwrap_or(piece.to_vec());
            received.extend(watch.event_break().unwrap().bytes());
            assert!(received.is_empty() || received.ends_with(b"\n\n"), "at {at}");
        }
    }
}

#[test]
fn a_huge_last_event_is_neither_kept_nor_held_back() {
    let filler = [b'x'; 4096];
    for start in [r#"{"output":[{"content":[{"text":""#, r#"{"usage":{"pad":[{"note":""#] {
        let (mut watch, start) = (watch(OpenAi, 200, EVENTS, true), format!(r#"data: {{"response":{start}"#));
        let mut held = 0;
        for piece in [start.as_bytes()].into_iter().chain([&filler[..]; 1000]) {
            held = held + piece.len() - watch.feed(piece, false).map_or(piece.len(), |passed| passed.len());
            assert!(held <= MAX_HELD_BYTES);
        }
        // Every buffer shows in this, at five letters a byte.
        assert!(format!("{watch:?}").len() < 6 * MAX_HELD_BYTES);
        watch.feed(b"\"}]}", false);
        watch.feed(if start.contains("output") { b"]," } else { b"," }, false);
        watch.feed(b"\"usage\":{\"input_tokens\":3,\"output_tokens\":4}}}\n\n", true);
        assert_eq!(watch.seen().usage(), usage([3, 0, 0, 4]));
    }
}

#[test]
fn nonsense_is_no_usage() {
    for (vendor, counts) in [
        (OpenAi, r#"{"prompt_tokens":-1,"completion_tokens":5}"#),
        (OpenAi, r#"{"prompt_tokens":"many"}"#),
        (OpenAi, r#"{"prompt_tokens":0,"completion_tokens":0}"#),
        (OpenAi, r#"{"prompt_tokens":5,"prompt_tokens_details":{"cached_tokens":6}}"#),
        (OpenAi, r#"{"prompt_tokens":1,"completion_tokens":18446744073709551615}"#),
        (Anthropic, r#"{"input_tokens":4294967295,"output_tokens":4294967295}"#),
        (Anthropic, "{}"),
        (Google, r#"{"promptTokenCount":5,"cachedContentTokenCount":6}"#),
    ] {
        let mut watch = watch(vendor, 200, JSON, false);
        watch.feed(format!(r#"{{"usage":{counts}}}"#).as_bytes(), true);
        assert_eq!(watch.seen().usage(), None, "{counts}");
    }
}

#[test]
fn a_compressed_reply_passes_unread() {
    let headers = Headers::from_iter([("content-type", EVENTS), ("content-encoding", "gzip")]);
    let mut watch = Watch::new(&openai::CHAT.reply, 200, &headers, true);
    assert_eq!(watch.feed(CHAT_USAGE.as_bytes(), true), None);
    assert_eq!((watch.seen().usage(), watch.event_break(), watch.is_readable()), (None, None, false));
}

#[test]
fn scrambled_bytes_never_panic_and_read_the_same_in_any_pieces() {
    let source = [CHAT_OUTPUT, CHAT_USAGE, MESSAGES_REST, GEMINI_REST, "\r\n\r\r}}]]{{[[\\\"event: error\n"].concat();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut bytes = Vec::new();
        for _ in 0..random.usize(1..12) {
            bytes.extend(source.bytes().skip(random.usize(..source.len())).take(random.usize(..150)));
            bytes.push(random.u8(..));
        }
        let (vendor, media_type) = (random.choice([OpenAi, Anthropic, Google]), random.choice([EVENTS, JSON]));
        let [whole, cut] = [bytes.len(), random.usize(1..9)].map(|size| {
            let mut watch = watch(vendor.unwrap(), 200, media_type.unwrap(), true);
            let received = play(&mut watch, &bytes.chunks(size).collect::<Vec<_>>());
            (received, watch.seen().usage(), watch.seen().fault(), watch.seen().output_estimate())
        });
        assert_eq!(whole, cut);
    }
}
