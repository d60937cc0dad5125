//! Each vendor's way of reporting tokens, turned into four counts that do not overlap.

use serde::Deserialize;

use crate::money::Usage;
use crate::protocol::Vendor;

/// Above any model's context. A larger count is nonsense, and the estimate is used instead.
const MAX_TOKENS: u64 = 20_000_000;

/// The usage that a reply has reported so far.
#[derive(Debug, Default)]
pub struct Reported {
    latest: Option<Usage>,
    /// Anthropic's later events overwrite only the fields that they carry.
    anthropic: Anthropic,
}

impl Reported {
    pub fn usage(&self) -> Option<Usage> {
        self.latest
    }

    pub fn read(&mut self, vendor: Vendor, json: &[u8]) {
        let usage = match vendor {
            Vendor::OpenAi => serde_json::from_slice(json).ok().and_then(OpenAi::usage),
            Vendor::Anthropic => serde_json::from_slice(json).ok().and_then(|update| self.anthropic.merge(update)),
            Vendor::Google => match serde_json::from_slice::<Gemini>(json) {
                // Vertex opens with a `usageMetadata` that has no counts.
                Ok(Gemini { total_token_count: None, prompt_token_count: 0, .. }) => return,
                parsed => parsed.ok().and_then(Gemini::usage),
            },
        };
        self.latest = usage.filter(|usage| (1..=MAX_TOKENS).contains(&usage.total()));
    }
}

#[derive(Deserialize)]
struct OpenAi {
    prompt_tokens: Option<u32>,
    input_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    output_tokens: Option<u32>,
    prompt_tokens_details: Option<OpenAiCache>,
    input_tokens_details: Option<OpenAiCache>,
}

#[derive(Default, Deserialize)]
struct OpenAiCache {
    cached_tokens: Option<u32>,
    cache_write_tokens: Option<u32>,
}

fn count(tokens: Option<u32>) -> u64 {
    tokens.unwrap_or(0).into()
}

impl OpenAi {
    fn usage(self) -> Option<Usage> {
        let prompt = u64::from(self.prompt_tokens.or(self.input_tokens)?);
        let cache = self.prompt_tokens_details.or(self.input_tokens_details).unwrap_or_default();
        let (cache_read, cache_write) = (count(cache.cached_tokens), count(cache.cache_write_tokens));
        let output = count(self.completion_tokens.or(self.output_tokens));
        Some(Usage { input: prompt.checked_sub(cache_read + cache_write)?, cache_read, cache_write, output })
    }
}

#[derive(Debug, Default, Deserialize)]
struct Anthropic {
    #[serde(rename = "type")]
    kind: Option<String>,
    input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    iterations: Option<Vec<Anthropic>>,
}

impl Anthropic {
    fn merge(&mut self, update: Anthropic) -> Option<Usage> {
        self.input_tokens = update.input_tokens.or(self.input_tokens);
        self.cache_read_input_tokens = update.cache_read_input_tokens.or(self.cache_read_input_tokens);
        self.cache_creation_input_tokens = update.cache_creation_input_tokens.or(self.cache_creation_input_tokens);
        self.output_tokens = update.output_tokens.or(self.output_tokens);
        self.iterations = update.iterations.or(self.iterations.take());
        // The top-level counts leave these passes out, but they are billed.
        let is_extra = |pass: &&Anthropic| matches!(pass.kind.as_deref(), Some("compaction" | "advisor_message"));
        let passes = || self.iterations.iter().flatten().filter(is_extra).chain([&*self]);
        let sum = |field: fn(&Anthropic) -> Option<u32>| passes().map(|pass| count(field(pass))).sum();
        self.input_tokens.map(|_| Usage {
            input: sum(|pass| pass.input_tokens),
            cache_read: sum(|pass| pass.cache_read_input_tokens),
            cache_write: sum(|pass| pass.cache_creation_input_tokens),
            output: sum(|pass| pass.output_tokens),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gemini {
    total_token_count: Option<u32>,
    prompt_token_count: u32,
    tool_use_prompt_token_count: u32,
    cached_content_token_count: u32,
    candidates_token_count: u32,
    thoughts_token_count: u32,
}

impl Gemini {
    fn usage(self) -> Option<Usage> {
        let uncached = self.prompt_token_count.checked_sub(self.cached_content_token_count)?;
        Some(Usage {
            input: u64::from(uncached) + u64::from(self.tool_use_prompt_token_count),
            cache_read: self.cached_content_token_count.into(),
            cache_write: 0,
            output: u64::from(self.candidates_token_count) + u64::from(self.thoughts_token_count),
        })
    }
}
