//! Reads a call of an unknown API by the names that the known ones use.

use memchr::memmem;

use super::{form, paths};
use crate::protocol::anthropic::AnthropicUsage;
use crate::protocol::api::Api;
use crate::protocol::gemini::{self, GENERATION_CONFIG, GeminiUsage};
use crate::protocol::openai::{MAX_COMPLETION_TOKENS, MAX_OUTPUT_TOKENS, N_PREDICT, OpenAiUsage};
use crate::protocol::reply::{Extras, ReplyFormat, UsageReader, reader};
use crate::protocol::request::{Body, Caps, Fields, MAX_TOKENS, MODEL, PRIORITY, RequestFormat, scan};
use crate::{Headers, Refusal, Usage};

pub const REPLY: ReplyFormat = ReplyFormat { usage: reader::<AnyUsage>, has_last_event: true, is_free_form: true };

pub static ANY: Api = Api {
    name: "any other",
    protocol: None,
    vendor: None,
    embeds: false,
    recognise: paths::read,
    request: RequestFormat::general(
        &[MODEL, MAX_TOKENS, MAX_COMPLETION_TOKENS, MAX_OUTPUT_TOKENS, N_PREDICT, GENERATION_CONFIG, PRIORITY],
        read_caps,
    ),
    reply: REPLY,
};

/// A cap under any usual name is lowered. None is added, since the server might reject or ignore it.
fn read_caps(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    body.caps.all = top.given_caps(&[MAX_TOKENS, MAX_COMPLETION_TOKENS, MAX_OUTPUT_TOKENS, N_PREDICT])?;
    if let Some(config) = top.nested(GENERATION_CONFIG, &[gemini::CAP])? {
        body.caps.all.extend(config.given_caps(&[gemini::CAP])?);
    }
    body.caps.is_unlimited = body.caps.all.is_empty();
    Ok(())
}

/// What is neither a JSON object nor a form names no model.
pub fn read_body(headers: &Headers, bytes: &[u8], secret: u64) -> Result<Body, Refusal> {
    if let Some(boundary) = form::boundary(headers) {
        return form::read(boundary, bytes);
    }
    scan(&ANY.request, bytes, secret).or_else(|refusal| {
        // A more lenient server could find a model where the gate cannot.
        let start = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
        let may_name_model = start.starts_with(b"{")
            && bytes.windows(7).any(|it| it.eq_ignore_ascii_case(b"\"model\"") || it.starts_with(b"\\u00"));
        let mut body = Body { caps: Caps::unlimited(), ..Body::new(bytes) };
        body.prompt.add_long_media(bytes);
        if may_name_model { Err(refusal) } else { Ok(body) }
    })
}

/// The names of the counts tell whose way it is.
#[derive(Debug, Default)]
struct AnyUsage(AnthropicUsage);

impl UsageReader for AnyUsage {
    fn read(&mut self, json: &[u8], extras: &mut Extras) -> Option<Usage> {
        let has = |name: &str| memmem::find(json, name.as_bytes()).is_some();
        match (has("\"promptTokenCount\""), has("\"cache_read_input_tokens")) {
            (true, _) => GeminiUsage.read(json, extras),
            (_, true) => self.0.read(json, extras),
            _ => OpenAiUsage.read(json, extras),
        }
    }
}
