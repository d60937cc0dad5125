//! The Messages call.

use super::usage::AnthropicUsage;
use super::vendor::VENDOR;
use crate::Refusal;
use crate::protocol::api::{Api, PathMatch, Protocol, Purpose};
use crate::protocol::reply::{ReplyFormat, reader};
use crate::protocol::request::{
    Body, ConversationFormat, Effort, Fields, MAX_TOKENS, MODEL, Name, PRIORITY, Quirks, RequestFormat, SERVICE_TIER,
    STREAM, sole_fields,
};

const THINKING: Name = &["thinking"];
const BUDGET_TOKENS: Name = &["budget_tokens"];

pub static MESSAGES: Api = Api {
    name: "Messages",
    protocol: Some(Protocol::Messages),
    vendor: Some(&VENDOR),
    embeds: false,
    recognise,
    request: RequestFormat {
        fields: &[MODEL, STREAM, MAX_TOKENS, THINKING, SERVICE_TIER, PRIORITY],
        read,
        quirks: Quirks { has_cache_marks: true, ..Quirks::NONE },
        conversation: Some(ConversationFormat {
            turns: "messages",
            content: "content",
            has_implied_user: false,
            is_stored: false,
            effort: "outputconfig",
            lower_effort: |effort, body, setting| {
                // Anthropic has no lower level.
                Some(vec![effort.max(Effort::Low).lower_level(
                    body,
                    sole_fields(setting, ["effort"])?[0]?,
                    str::to_owned,
                )?])
            },
        }),
    },
    reply: ReplyFormat { usage: reader::<AnthropicUsage>, has_last_event: true, is_free_form: false },
};

fn recognise(path: &str) -> Option<PathMatch> {
    let at_vertex = |parent: &str, _: &str, method: &str| match method {
        _ if !parent.ends_with("/publishers/anthropic/models") => None,
        "rawpredict" => Some(Purpose::Call),
        "streamrawpredict" => Some(Purpose::Stream),
        _ => None,
    };
    PathMatch::ending(path, "/v1/messages", Purpose::Call)
        .or_else(|| PathMatch::ending(path, "/v1/messages/count_tokens", Purpose::Count))
        .or_else(|| PathMatch::ending(path, "/publishers/anthropic/models/count-tokens:rawpredict", Purpose::Count))
        .or_else(|| PathMatch::method(path, at_vertex))
}

fn read(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    body.caps.all.push(top.cap(MAX_TOKENS)?);
    if let Some(thinking) = top.nested(THINKING, &[BUDGET_TOKENS])? {
        body.thinking_budget = thinking.count(BUDGET_TOKENS)?.map(|budget| (thinking.place(BUDGET_TOKENS), budget));
    }
    Ok(())
}
