//! Gemini's way of reporting tokens.

use serde::Deserialize;

use crate::Usage;
use crate::protocol::reply::{Extras, UsageReader};

#[derive(Debug, Default)]
pub struct GeminiUsage;

impl UsageReader for GeminiUsage {
    fn read(&mut self, json: &[u8], extras: &mut Extras) -> Option<Usage> {
        serde_json::from_slice::<Gemini>(json).ok()?.usage(extras)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gemini {
    prompt_token_count: u32,
    tool_use_prompt_token_count: u32,
    cached_content_token_count: u32,
    candidates_token_count: u32,
    thoughts_token_count: u32,
    prompt_tokens_details: Option<Vec<Modality>>,
    candidates_tokens_details: Option<Vec<Modality>>,
    service_tier: Option<String>,
    traffic_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Modality {
    modality: String,
    token_count: u32,
}

impl Gemini {
    fn usage(self, extras: &mut Extras) -> Option<Usage> {
        let of = |all: &Option<Vec<Modality>>, name: &str| {
            all.iter().flatten().filter(|it| it.modality == name).map(|it| u64::from(it.token_count)).sum::<u64>()
        };
        extras.audio_input = extras.audio_input.max(of(&self.prompt_tokens_details, "AUDIO"));
        extras.audio_output = extras.audio_output.max(of(&self.candidates_tokens_details, "AUDIO"));
        extras.image_output = extras.image_output.max(of(&self.candidates_tokens_details, "IMAGE"));
        extras.reasoning = extras.reasoning.max(self.thoughts_token_count.into());
        self.service_tier.iter().chain(&self.traffic_type).for_each(|name| extras.service.note_tier(name.as_bytes()));
        let uncached = self.prompt_token_count.checked_sub(self.cached_content_token_count)?;
        Some(Usage {
            input: u64::from(uncached) + u64::from(self.tool_use_prompt_token_count),
            cache_read: self.cached_content_token_count.into(),
            cache_write: 0,
            output: u64::from(self.candidates_token_count) + u64::from(self.thoughts_token_count),
        })
    }
}
