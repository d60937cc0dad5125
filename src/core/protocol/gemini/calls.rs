//! The calls that generate content, and those that embed it.

use super::usage::GeminiUsage;
use super::vendor::VENDOR;
use crate::Refusal;
use crate::protocol::api::{Api, PathMatch, Protocol, Purpose};
use crate::protocol::reply::{ReplyFormat, reader};
use crate::protocol::request::fields::bad_field;
use crate::protocol::request::{
    Body, ConversationFormat, Effort, Fields, MODEL, Name, Place, Quirks, RequestFormat, Splice, each_item, sole_fields,
};

pub const GENERATION_CONFIG: Name = &["generationConfig", "generation_config"];
pub const CAP: Name = &["maxOutputTokens", "max_output_tokens"];
const CANDIDATE_COUNT: Name = &["candidateCount", "candidate_count"];
const SERVICE_TIER: Name = &["serviceTier", "service_tier"];
const REQUESTS: Name = &["requests"];
const MODEL_PREFIX: &str = "models/";
/// Google takes 100 in a batch.
const MAX_BATCH_ITEMS: usize = 4096;

const REPLY: ReplyFormat = ReplyFormat { usage: reader::<GeminiUsage>, has_last_event: false, is_free_form: false };

pub static GENERATE: Api = Api {
    name: "Gemini",
    protocol: Some(Protocol::Gemini),
    vendor: Some(&VENDOR),
    embeds: false,
    recognise: |path| {
        PathMatch::method(path, |_, _, method| match method {
            "generatecontent" => Some(Purpose::Call),
            "streamgeneratecontent" => Some(Purpose::Stream),
            "counttokens" => Some(Purpose::Count),
            _ => None,
        })
    },
    request: RequestFormat {
        fields: &[MODEL, GENERATION_CONFIG, SERVICE_TIER],
        read,
        quirks: Quirks { names_tools_by_key: true, ..Quirks::NONE },
        conversation: Some(ConversationFormat {
            turns: "contents",
            content: "parts",
            has_implied_user: true,
            is_stored: false,
            effort: "generationconfig",
            lower_effort,
        }),
    },
    reply: REPLY,
};

fn read(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    if let Some(config) = top.nested(GENERATION_CONFIG, &[CAP, CANDIDATE_COUNT])? {
        body.choices = config.choices(CANDIDATE_COUNT)?;
    }
    (body.caps.all, body.model_prefix) = (vec![top.nested_cap(GENERATION_CONFIG, &[CAP])?], MODEL_PREFIX.into());
    Ok(())
}

fn lower_effort(effort: Effort, body: &str, setting: &str) -> Option<Vec<Splice>> {
    let [config] = sole_fields(setting, ["thinkingconfig"])?;
    let [level, budget] = sole_fields(config?, ["thinkinglevel", "thinkingbudget"])?;
    let level = level.and_then(|stated| effort.lower_level(body, stated, str::to_uppercase));
    // -1 leaves the amount to the model, so no number is known to be lower.
    let budget = budget.and_then(|raw| Some(Place::of(body, raw).put(effort.budget_below(raw.parse().ok()?)?)));
    Some(level.into_iter().chain(budget).collect())
}

pub static EMBEDDINGS: Api = Api {
    name: "Gemini embeddings",
    protocol: Some(Protocol::Gemini),
    vendor: Some(&VENDOR),
    embeds: true,
    recognise: |path| {
        PathMatch::method(path, |_, model, method| {
            let embeds = matches!(method, "embedcontent" | "batchembedcontents")
                || method == "predict" && model.contains("embedding");
            embeds.then_some(Purpose::Call)
        })
    },
    request: RequestFormat { fields: &[MODEL, REQUESTS], read: read_batch, quirks: Quirks::NONE, conversation: None },
    reply: REPLY,
};

/// Each item of a batch repeats the model, and must agree with the path.
fn read_batch(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    let mut items = Vec::new();
    let read = each_item(top.value(REQUESTS).unwrap_or("[]"), |item| {
        items.extend((items.len() <= MAX_BATCH_ITEMS).then_some(item))
    });
    if read.is_err() || items.len() > MAX_BATCH_ITEMS {
        return Err(bad_field(REQUESTS, "a list of at most 4096 objects"));
    }
    for item in items {
        let item = top.within(REQUESTS, item, &[MODEL])?;
        body.model_places.extend(item.raw(MODEL).map(|_| item.place(MODEL)));
    }
    body.model_prefix = MODEL_PREFIX.into();
    Ok(())
}
