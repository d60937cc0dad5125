//! Reads the few things that the gate needs from a request's body, and rewrites them in place.

mod json;
mod prompt;
mod scan;
#[cfg(test)]
mod tests;

pub use self::json::BodyEdit;
use self::json::{Place, Splice};
pub use self::prompt::Prompt;
use super::Api;
use crate::refusal::Refusal;

/// Anthropic rejects a thinking budget below this, or one that is not below the cap.
const MIN_THINKING_BUDGET: u64 = 1024;
/// The Responses API rejects a lower cap.
const MIN_RESPONSES_CAP: u64 = 16;

/// What a body says. It holds places in the body, and none of the prompt.
#[derive(Debug)]
pub struct Body {
    api: Api,
    pub length: usize,
    pub model: Option<String>,
    pub streams: bool,
    /// How many answers it asks for; the cap applies to each.
    pub choices: u64,
    pub prompt: Prompt,
    model_places: Vec<Place>,
    /// Every cap that it gives (`None` means no limit), or else the place for one.
    caps: Vec<(Place, Option<u64>)>,
    thinking_budget: Option<(Place, u64)>,
    /// Set if this is a Chat stream that will not report its usage unless asked.
    usage_place: Option<Place>,
}

/// What to change in a body.
#[derive(Debug, Default)]
pub struct Changes<'a> {
    pub model: Option<&'a str>,
    pub cap: Option<u64>,
    pub asks_for_usage: bool,
}

impl Body {
    /// The most output that it allows for each choice: zero for embeddings. Servers differ on which of two caps wins.
    pub fn cap(&self) -> Option<u64> {
        self.caps.iter().try_fold(0, |most, (_, cap)| cap.map(|cap| cap.max(most)))
    }

    pub fn omits_usage(&self) -> bool {
        self.usage_place.is_some()
    }

    /// The lowest cap with which the provider still accepts this request.
    pub fn lowest_cap(&self) -> u64 {
        match (self.api, &self.thinking_budget) {
            (Api::Responses, _) => MIN_RESPONSES_CAP,
            (_, Some(_)) => MIN_THINKING_BUDGET + 1,
            _ => 1,
        }
    }

    pub fn read(api: Api, bytes: &[u8]) -> Result<Body, Refusal> {
        scan::scan(api, bytes)
    }

    pub fn edit(&self, changes: &Changes) -> BodyEdit {
        let mut splices = Vec::new();
        if let Some(model) = changes.model {
            let prefix = if matches!(self.api, Api::Gemini | Api::GeminiEmbeddings) { "models/" } else { "" };
            let name = serde_json::Value::from(format!("{prefix}{model}"));
            splices.extend(self.model_places.iter().map(|place| place.put(&name)));
        }
        if let Some(limit) = changes.cap {
            let too_high = self.caps.iter().filter(|(_, cap)| cap.is_none_or(|cap| cap > limit));
            splices.extend(too_high.map(|(place, _)| place.put(limit)).chain(self.fit_thinking(limit)));
        }
        if changes.asks_for_usage {
            splices.extend(self.usage_place.iter().map(|place| place.put(true)));
        }
        BodyEdit::new(splices)
    }

    /// A budget that no longer fits is lowered to half the cap, which leaves room for the answer.
    fn fit_thinking(&self, cap: u64) -> Option<Splice> {
        let (place, budget) = self.thinking_budget.as_ref()?;
        (*budget >= cap).then(|| place.put((cap / 2).max(MIN_THINKING_BUDGET)))
    }
}
