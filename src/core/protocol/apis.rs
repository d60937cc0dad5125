//! Every API that the gate knows in full.

use super::api::Api;
use super::{anthropic, gemini, ollama, openai};

/// The first that recognises a path has it. Any other `POST` is for `generic::ANY`.
pub static APIS: [&Api; 8] = [
    &openai::CHAT,
    &anthropic::MESSAGES,
    &openai::RESPONSES,
    &openai::EMBEDDINGS,
    &openai::COMPLETIONS,
    &ollama::GENERATE,
    &gemini::GENERATE,
    &gemini::EMBEDDINGS,
];
