//! Ollama's own API. It is read by the general rule, but the place of its cap is known.

use serde_json::json;

use super::api::{Api, PathMatch, Purpose};
use super::model_list::ModelList;
use super::{generic, openai};
use crate::protocol::request::{MODEL, Name, RequestFormat};

const OPTIONS: Name = &["options"];

pub static GENERATE: Api = Api {
    name: "Ollama",
    protocol: None,
    vendor: Some(&openai::VENDOR),
    embeds: false,
    recognise: |path| {
        ["/api/chat", "/api/generate"].iter().find_map(|ending| PathMatch::ending(path, ending, Purpose::Call))
    },
    request: RequestFormat::general(&[MODEL, OPTIONS], |top, body| {
        top.nested_cap(OPTIONS, &[&["num_predict"]]).map(|cap| body.caps.all.push(cap))
    }),
    reply: generic::REPLY,
};

/// At `/api/tags`.
pub static MODELS: ModelList = ModelList {
    keys: ["models", "name"],
    whole_page: None,
    entry: |name| json!({"name": name, "model": name}),
    list: |entries| json!({"models": entries}),
};
