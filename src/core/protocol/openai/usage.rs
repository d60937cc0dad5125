//! OpenAI's way of reporting tokens.

use serde::Deserialize;

use crate::Usage;
use crate::protocol::reply::{Extras, UsageReader, count};

#[derive(Debug, Default)]
pub struct OpenAiUsage;

impl UsageReader for OpenAiUsage {
    fn read(&mut self, json: &[u8], extras: &mut Extras) -> Option<Usage> {
        serde_json::from_slice::<OpenAi>(json).ok()?.usage(extras)
    }
}

/// Also what Gemini's Interactions, Bedrock's Converse and most rerankers report.
#[derive(Deserialize)]
struct OpenAi {
    prompt_tokens: Option<u32>,
    #[serde(alias = "total_input_tokens", alias = "inputTokens")]
    input_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    #[serde(alias = "total_output_tokens", alias = "outputTokens")]
    output_tokens: Option<u32>,
    total_tokens: Option<u32>,
    prompt_tokens_details: Option<OpenAiDetails>,
    #[serde(alias = "input_token_details")]
    input_tokens_details: Option<OpenAiDetails>,
    completion_tokens_details: Option<OpenAiDetails>,
    output_tokens_details: Option<OpenAiDetails>,
    /// Where DeepSeek, Moonshot and Interactions have it.
    prompt_cache_hit_tokens: Option<u32>,
    #[serde(alias = "total_cached_tokens")]
    cached_tokens: Option<u32>,
    total_thought_tokens: Option<u32>,
    /// Converse has these beside its input.
    #[serde(rename = "cacheReadInputTokens")]
    read_beside: Option<u32>,
    #[serde(rename = "cacheWriteInputTokens")]
    written_beside: Option<u32>,
}

#[derive(Default, Deserialize)]
struct OpenAiDetails {
    cached_tokens: Option<u32>,
    cache_write_tokens: Option<u32>,
    reasoning_tokens: Option<u32>,
    audio_tokens: Option<u32>,
    image_tokens: Option<u32>,
}

impl OpenAi {
    fn usage(self, extras: &mut Extras) -> Option<Usage> {
        let written = count(self.completion_tokens.or(self.output_tokens));
        let rest_of_total = || u64::from(self.total_tokens?).checked_sub(written);
        let prompt = self.prompt_tokens.or(self.input_tokens).map(u64::from).or_else(rest_of_total)?;
        let of_input = self.prompt_tokens_details.or(self.input_tokens_details).unwrap_or_default();
        let of_output = self.completion_tokens_details.or(self.output_tokens_details).unwrap_or_default();
        let cache_read = count(of_input.cached_tokens.max(self.prompt_cache_hit_tokens).max(self.cached_tokens));
        let (cache_write, reasoning) = (count(of_input.cache_write_tokens), count(of_output.reasoning_tokens));
        // xAI and Google count reasoning beside the answer, which only the total or the sizes can show.
        let beside = if reasoning > written { reasoning } else { count(self.total_thought_tokens) };
        let output = (written + beside).max(count(self.total_tokens).saturating_sub(prompt));
        (extras.audio_input, extras.reasoning) = (count(of_input.audio_tokens), reasoning);
        (extras.audio_output, extras.image_output) = (count(of_output.audio_tokens), count(of_output.image_tokens));
        Some(Usage {
            input: prompt.checked_sub(cache_read + cache_write)?,
            cache_read: cache_read + count(self.read_beside),
            cache_write: cache_write + count(self.written_beside),
            output,
        })
    }
}
