//! Lowers the reasoning effort that a request states.

use serde::{Deserialize, Serialize};

use super::sole_fields;
use crate::protocol::Api;
use crate::protocol::request::MIN_THINKING_BUDGET;
use crate::protocol::request::json::{Place, Splice};
use crate::protocol::request::word::Word;

/// Every level that a provider defines, from the least.
const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// The most reasoning that a reduced request may ask for.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Minimal,
    Low,
    Medium,
}

impl Effort {
    /// `setting` is the top-level field of `body` that holds this API's effort.
    pub(super) fn lower(self, api: Api, body: &str, setting: &str) -> Option<Vec<Splice>> {
        let (level, budget) = match api {
            Api::Chat => (Some(setting), None),
            Api::Gemini => {
                let [config] = sole_fields(setting, ["thinkingconfig"])?;
                sole_fields(config?, ["thinkinglevel", "thinkingbudget"])?.into()
            }
            _ => (sole_fields(setting, ["effort"])?[0], None),
        };
        let level = level.and_then(|raw| Some(Place::of(body, raw).put(self.level_below(api, raw)?)));
        // Gemini's -1 leaves the amount to the model, so no number is known to be lower.
        let budget = budget.and_then(|raw| Some(Place::of(body, raw).put(self.budget_below(raw.parse().ok()?)?)));
        Some(level.into_iter().chain(budget).collect())
    }

    fn level_below(self, api: Api, stated: &str) -> Option<String> {
        let level = match self {
            // Anthropic has no lower level.
            Self::Minimal if api == Api::Messages => "low",
            Self::Minimal => "minimal",
            Self::Low => "low",
            Self::Medium => "medium",
        };
        let stated = Word::in_value(stated);
        let is_lower = LEVELS.iter().skip_while(|other| **other != level).skip(1).any(|higher| stated.is(higher));
        is_lower.then(|| format!("\"{}\"", if api == Api::Gemini { level.to_uppercase() } else { level.to_owned() }))
    }

    pub(super) fn budget_below(self, stated: u64) -> Option<u64> {
        let budget = match self {
            Self::Minimal => MIN_THINKING_BUDGET,
            Self::Low => 2048,
            Self::Medium => 8192,
        };
        (budget < stated).then_some(budget)
    }
}
