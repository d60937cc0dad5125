//! Anthropic's way of reporting tokens.

use serde::Deserialize;

use crate::Usage;
use crate::protocol::reply::{Extras, UsageReader, count};

#[derive(Debug, Default, Deserialize)]
pub struct AnthropicUsage {
    #[serde(rename = "type")]
    kind: Option<String>,
    input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    iterations: Option<Vec<AnthropicUsage>>,
    cache_creation: Option<Details>,
    server_tool_use: Option<Details>,
    service_tier: Option<String>,
    speed: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Details {
    ephemeral_1h_input_tokens: Option<u32>,
    web_search_requests: Option<u32>,
}

impl AnthropicUsage {
    fn inputs(&self) -> [Option<u32>; 3] {
        [self.input_tokens, self.cache_read_input_tokens, self.cache_creation_input_tokens]
    }
}

/// Later events overwrite only the fields that they carry.
impl UsageReader for AnthropicUsage {
    fn read(&mut self, json: &[u8], extras: &mut Extras) -> Option<Usage> {
        let update: AnthropicUsage = serde_json::from_slice(json).ok()?;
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
        let is_extra = |pass: &&AnthropicUsage| matches!(pass.kind.as_deref(), Some("compaction" | "advisor_message"));
        let passes = || self.iterations.iter().flatten().filter(is_extra).chain([&*self]);
        let sum = |field: fn(&AnthropicUsage) -> Option<u32>| passes().map(|pass| count(field(pass))).sum();
        self.input_tokens.map(|_| Usage {
            input: sum(|pass| pass.input_tokens),
            cache_read: sum(|pass| pass.cache_read_input_tokens),
            cache_write: sum(|pass| pass.cache_creation_input_tokens),
            output: sum(|pass| pass.output_tokens),
        })
    }
}
