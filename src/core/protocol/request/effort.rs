//! Lowers the reasoning effort that a request states.

use serde::{Deserialize, Serialize};

use super::json::{Place, Splice};
use super::lenient_key::Word;

/// Anthropic rejects a thinking budget below this, or one that is not below the cap.
pub const MIN_THINKING_BUDGET: u64 = 1024;

/// Every level that a provider defines, from the least.
const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// The most reasoning that a reduced request may ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Minimal,
    Low,
    Medium,
}

impl Effort {
    /// `stated` is a level in `body`. `spell` writes one as the API does.
    pub fn lower_level(self, body: &str, stated: &str, spell: fn(&str) -> String) -> Option<Splice> {
        let (at, word) = (1 + self as usize, Word::in_value(stated));
        LEVELS[at + 1..]
            .iter()
            .any(|higher| word.is(higher))
            .then(|| Place::of(body, stated).put(format!("\"{}\"", spell(LEVELS[at]))))
    }

    pub fn budget_below(self, stated: u64) -> Option<u64> {
        let budget = match self {
            Self::Minimal => MIN_THINKING_BUDGET,
            Self::Low => 2048,
            Self::Medium => 8192,
        };
        (budget < stated).then_some(budget)
    }
}
