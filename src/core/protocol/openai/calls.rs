//! Chat Completions, Responses, Embeddings, and the older Completions.

use super::usage::OpenAiUsage;
use super::vendor::VENDOR;
use crate::Refusal;
use crate::protocol::api::{Api, PathMatch, Protocol, Purpose};
use crate::protocol::reply::{ReplyFormat, reader};
use crate::protocol::request::fields::{bad_field, spelling};
use crate::protocol::request::{
    Body, ChatField, ConversationFormat, Fields, MAX_CHOICES, MAX_TOKENS, MODEL, Name, PRIORITY, Quirks, RequestFormat,
    SERVICE_TIER, STREAM, each_item, sole_fields,
};

pub const MAX_COMPLETION_TOKENS: Name = &["max_completion_tokens"];
pub const MAX_OUTPUT_TOKENS: Name = &["max_output_tokens"];
/// llama.cpp's own cap, which wins over the others there.
pub const N_PREDICT: Name = &["n_predict"];
const CHOICES: Name = &["n"];
const PROMPT: Name = &["prompt"];
const STREAM_OPTIONS: Name = &["stream_options"];
const INCLUDE_USAGE: Name = &["include_usage"];
const MIN_RESPONSES_CAP: u64 = 16;

const REPLY: ReplyFormat = ReplyFormat { usage: reader::<OpenAiUsage>, has_last_event: true, is_free_form: false };

pub static CHAT: Api = Api {
    name: "Chat Completions",
    protocol: Some(Protocol::Chat),
    vendor: Some(&VENDOR),
    embeds: false,
    recognise: |path| PathMatch::ending(path, "/chat/completions", Purpose::Call),
    request: RequestFormat {
        fields: &[
            MODEL,
            STREAM,
            CHOICES,
            MAX_TOKENS,
            MAX_COMPLETION_TOKENS,
            N_PREDICT,
            STREAM_OPTIONS,
            SERVICE_TIER,
            PRIORITY,
        ],
        read: read_chat,
        quirks: Quirks::NONE,
        conversation: Some(ConversationFormat {
            turns: "messages",
            content: "content",
            has_implied_user: false,
            is_stored: false,
            effort: "reasoningeffort",
            lower_effort: |effort, body, stated| {
                Some(effort.lower_level(body, stated, str::to_owned).into_iter().collect())
            },
        }),
    },
    reply: REPLY,
};

fn read_chat(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    body.choices = top.choices(CHOICES)?;
    body.caps.all = top.given_caps(&[MAX_COMPLETION_TOKENS, MAX_TOKENS, N_PREDICT])?;
    body.caps.chat = Some(Box::new([MAX_TOKENS, MAX_COMPLETION_TOKENS].map(|name| ChatField {
        value: top.place(name),
        is_present: top.raw(name).is_some(),
        is_given: top.value(name).is_some(),
        key: top.key_place(name),
    })));
    if body.streams {
        body.usage_place = match top.nested(STREAM_OPTIONS, &[INCLUDE_USAGE])? {
            Some(options) if options.flag(INCLUDE_USAGE)? => None,
            Some(options) => Some(options.place(INCLUDE_USAGE)),
            None => Some(top.place(STREAM_OPTIONS).wrapping(spelling(INCLUDE_USAGE))),
        };
    }
    Ok(())
}

pub static RESPONSES: Api = Api {
    name: "Responses",
    protocol: Some(Protocol::Responses),
    vendor: Some(&VENDOR),
    embeds: false,
    recognise: |path| {
        PathMatch::ending(path, "/responses", Purpose::Call)
            .or_else(|| PathMatch::ending(path, "/responses/input_tokens", Purpose::Count))
    },
    request: RequestFormat {
        fields: &[MODEL, STREAM, MAX_OUTPUT_TOKENS, SERVICE_TIER, PRIORITY],
        read: |top, body| {
            (body.caps.all, body.least_cap) = (vec![top.cap(MAX_OUTPUT_TOKENS)?], MIN_RESPONSES_CAP);
            Ok(())
        },
        quirks: Quirks::NONE,
        conversation: Some(ConversationFormat {
            turns: "input",
            content: "content",
            has_implied_user: false,
            is_stored: true,
            effort: "reasoning",
            lower_effort: |effort, body, setting| {
                Some(vec![effort.lower_level(body, sole_fields(setting, ["effort"])?[0]?, str::to_owned)?])
            },
        }),
    },
    reply: REPLY,
};

pub static EMBEDDINGS: Api = Api {
    name: "Embeddings",
    protocol: Some(Protocol::Embeddings),
    vendor: Some(&VENDOR),
    embeds: true,
    recognise: |path| PathMatch::ending(path, "/embeddings", Purpose::Call),
    request: RequestFormat {
        fields: &[MODEL, PRIORITY],
        read: |_, _| Ok(()),
        quirks: Quirks::NONE,
        conversation: None,
    },
    reply: REPLY,
};

pub static COMPLETIONS: Api = Api {
    name: "Completions",
    protocol: None,
    vendor: Some(&VENDOR),
    embeds: false,
    recognise: |path| PathMatch::ending(path, "/completions", Purpose::Call),
    request: RequestFormat::general(
        &[MODEL, STREAM, CHOICES, MAX_TOKENS, N_PREDICT, PROMPT, PRIORITY],
        read_completions,
    ),
    reply: REPLY,
};

/// Each prompt of a list gets answers of its own.
fn read_completions(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    let mut prompts = 0;
    _ = each_item(top.value(PROMPT).unwrap_or_default(), |item| prompts += u64::from(item.starts_with(['"', '['])));
    body.choices = top.choices(CHOICES)?.saturating_mul(prompts.max(1));
    body.caps.all = top.given_caps(&[N_PREDICT])?;
    body.caps.all.push(top.cap(MAX_TOKENS)?);
    (body.choices <= MAX_CHOICES * MAX_CHOICES).then_some(()).ok_or_else(|| bad_field(PROMPT, "a shorter list"))
}
