//! Each vendor's way of reporting tokens, turned into four counts that do not overlap.

use memchr::memmem;
use serde::Deserialize;

use crate::money::Usage;
use crate::protocol::Vendor;
use crate::protocol::tier::Service;

/// Above any model's context. A larger count is nonsense, and the estimate is used instead.
const MAX_TOKENS: u64 = 20_000_000;

/// What of a call may have a price of its own. The tokens are among those of its `Usage`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extras {
    /// `None` if the reply does not say for how long it wrote to the cache.
    pub cache_write_1h: Option<u64>,
    pub audio_input: u64,
    pub audio_output: u64,
    pub image_output: u64,
    pub searches: u64,
    pub service: Service,
}

/// The usage that a reply has reported so far.
#[derive(Debug, Default)]
pub struct Reported {
    latest: Option<Usage>,
    pub extras: Extras,
    /// Anthropic's later events overwrite only the fields that they carry.
    anthropic: Anthropic,
}

impl Reported {
    pub fn usage(&self) -> Option<Usage> {
        self.latest.filter(|usage| (1..=MAX_TOKENS).contains(&usage.total()))
    }

    pub fn edit(&mut self) -> &mut Usage {
        self.latest.get_or_insert_default()
    }

    /// With no `vendor`, the names of the counts tell whose way it is.
    pub fn read(&mut self, vendor: Option<Vendor>, json: &[u8]) {
        let has = |name: &str| memmem::find(json, name.as_bytes()).is_some();
        let (extras, earlier) = (&mut self.extras, self.latest.unwrap_or_default());
        let usage =
            match vendor.unwrap_or_else(|| match (has("\"promptTokenCount\""), has("\"cache_read_input_tokens")) {
                (true, _) => Vendor::Google,
                (_, true) => Vendor::Anthropic,
                _ => Vendor::OpenAi,
            }) {
                Vendor::OpenAi => serde_json::from_slice::<OpenAi>(json).ok().and_then(|it| it.usage(extras)),
                Vendor::Anthropic => serde_json::from_slice(json).ok().and_then(|it| self.anthropic.merge(it, extras)),
                Vendor::Google => serde_json::from_slice::<Gemini>(json).ok().and_then(|it| it.usage(extras)),
            };
        // Servers write zero for a count that an event does not give.
        self.latest = usage.map(|usage| {
            let input = if usage.total() > usage.output { usage } else { earlier };
            Usage { output: if usage.output > 0 { usage.output } else { earlier.output }, ..input }
        });
    }
}

fn count(tokens: Option<u32>) -> u64 {
    tokens.unwrap_or(0).into()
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
        extras.audio_input = count(of_input.audio_tokens);
        (extras.audio_output, extras.image_output) = (count(of_output.audio_tokens), count(of_output.image_tokens));
        Some(Usage {
            input: prompt.checked_sub(cache_read + cache_write)?,
            cache_read: cache_read + count(self.read_beside),
            cache_write: cache_write + count(self.written_beside),
            output,
        })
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
    cache_creation: Option<AnthropicDetails>,
    server_tool_use: Option<AnthropicDetails>,
    service_tier: Option<String>,
    speed: Option<String>,
}

#[derive(Debug, Deserialize)]
struct AnthropicDetails {
    ephemeral_1h_input_tokens: Option<u32>,
    web_search_requests: Option<u32>,
}

impl Anthropic {
    fn inputs(&self) -> [Option<u32>; 3] {
        [self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens]
    }

    fn merge(&mut self, update: Anthropic, extras: &mut Extras) -> Option<Usage> {
        let (old, new) = (self.inputs(), update.inputs());
        let total = |counts: [Option<u32>; 3]| counts.map(count).iter().sum::<u64>();
        // A zero is real only if its tokens have moved to another count.
        let has_moved = total([0, 1, 2].map(|at| new[at].or(old[at]))) >= total(old);
        [self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens] =
            [0, 1, 2].map(|at| new[at].filter(|tokens| *tokens > 0 || has_moved).or(old[at]));
        self.output_tokens = update.output_tokens.or(self.output_tokens);
        self.iterations = update.iterations.or(self.iterations.take());
        let for_an_hour = update.cache_creation.and_then(|it| it.ephemeral_1h_input_tokens).map(u64::from);
        extras.cache_write_1h = extras.cache_write_1h.max(for_an_hour);
        extras.searches = extras.searches.max(count(update.server_tool_use.and_then(|it| it.web_search_requests)));
        update.service_tier.iter().for_each(|name| extras.service.note_tier(name.as_bytes()));
        update.speed.iter().for_each(|name| extras.service.note_speed(name.as_bytes()));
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
