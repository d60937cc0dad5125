//! A provider's answer to one call: its timing, and its text in the Chat Completions protocol.

use std::ops::Range;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::conversation::signed_thinking;
use super::pace::Pace;

const TOKEN: &str = "tok ";
/// In every answer, just before the id of the call that it is for.
pub const ANSWER_ID: &str = r#""id":"sim-"#;

#[derive(Clone, Debug)]
pub struct Answer {
    /// The status and headers come at once, except that a plain reply's come with its body.
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// `None` with an error status, whose body is `error_body`.
    pub output: Option<Output>,
}

/// What follows a 200. It holds a slot until it is given to `Backend::end`.
///
/// A stream is `opener` at once, each chunk at `pace.time_of(chunk)`, and then its `end` after `duration`.
#[derive(Clone, Debug)]
pub struct Output {
    pub pace: Pace,
    /// How many it sends before its end.
    pub tokens: u32,
    pub end: End,
    pub(super) attempt: usize,
    pub(super) call_id: u64,
    /// As JSON.
    pub(super) model: String,
    pub(super) is_capped: bool,
    /// The input and output tokens that it reports.
    pub(super) usage: (u32, u32),
    pub(super) cached_tokens: Option<u32>,
    pub(super) signs_thinking: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Whole,
    ErrorEvent,
    Reset,
    /// It never ends by itself.
    Silence,
}

impl Output {
    pub fn chunks(&self) -> u32 {
        self.pace.chunks(self.tokens)
    }

    pub fn duration(&self) -> Duration {
        self.pace.duration(self.tokens)
    }

    pub fn opener(&self) -> String {
        let thinking = if self.signs_thinking { format!(",{}", signed_thinking(self.call_id)) } else { String::new() };
        self.choice(&format!(r#"{{"role":"assistant","content":""{thinking}}}"#), "null")
    }

    /// One event with the text of all these chunks.
    pub fn text(&self, chunks: Range<u32>) -> String {
        let sent = |chunk: u32| self.tokens.min(chunk.saturating_mul(self.pace.tokens_per_chunk));
        let text = TOKEN.repeat((sent(chunks.end) - sent(chunks.start)) as usize);
        self.choice(&format!(r#"{{"content":"{text}"}}"#), "null")
    }

    /// The last events of a stream that ends in `Whole` or `ErrorEvent`.
    pub fn ending(&self, wants_usage: bool) -> String {
        if self.end == End::ErrorEvent {
            return format!("data: {}\n\n", error_body(StatusCode::SERVICE_UNAVAILABLE));
        }
        let usage = wants_usage.then(|| self.event(&format!(r#""choices":[],"usage":{}"#, self.usage())));
        self.choice("{}", &format!(r#""{}""#, self.finish_reason())) + &usage.unwrap_or_default() + "data: [DONE]\n\n"
    }

    /// The body of a reply that is not streamed.
    pub fn plain(&self) -> String {
        let message = json!({"role": "assistant", "content": TOKEN.repeat(self.tokens as usize)});
        let choices = json!([{"index": 0, "message": message, "finish_reason": self.finish_reason()}]);
        self.object("chat.completion", &format!(r#""choices":{choices},"usage":{}"#, self.usage()))
    }

    fn finish_reason(&self) -> &'static str {
        if self.is_capped { "length" } else { "stop" }
    }

    pub fn usage(&self) -> Value {
        let (input, output) = self.usage;
        let mut usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        if let Some(cached) = self.cached_tokens {
            usage["prompt_tokens_details"] = json!({"cached_tokens": cached.min(input)});
        }
        usage
    }

    fn choice(&self, delta: &str, finish_reason: &str) -> String {
        self.event(&format!(r#""choices":[{{"index":0,"delta":{delta},"finish_reason":{finish_reason}}}]"#))
    }

    fn event(&self, rest: &str) -> String {
        format!("data: {}\n\n", self.object("chat.completion.chunk", rest))
    }

    fn object(&self, kind: &str, rest: &str) -> String {
        format!(r#"{{{ANSWER_ID}{}","object":"{kind}","model":{},{rest}}}"#, self.call_id, self.model)
    }
}

pub fn error_body(status: StatusCode) -> String {
    let kind = if status == StatusCode::TOO_MANY_REQUESTS { "rate_limit_error" } else { "server_error" };
    json!({"error": {"type": kind, "message": format!("simulated: {status}")}}).to_string()
}
