//! Finds a body's repeated turns, and the effort that can be lowered.

use super::duplicates;
use super::turns::Conversation;
use crate::protocol::request::conversation::ConversationFormat;
use crate::protocol::request::effort::Effort;
use crate::protocol::request::json::{Splice, object_in};
use crate::protocol::request::lenient_key::sole_fields;

/// Places in one body. It holds none of the prompt.
#[derive(Debug, Default)]
pub struct Savings {
    cuts: Vec<Splice>,
    dropped_tokens: u64,
    efforts: Vec<Splice>,
    /// Anthropic's budget, which is kept apart because a lower cap may lower it further.
    pub thinking_budget: Option<u64>,
}

impl Savings {
    pub fn drops_duplicates(&self) -> bool {
        !self.cuts.is_empty()
    }

    pub fn lowers_effort(&self) -> bool {
        !self.efforts.is_empty() || self.thinking_budget.is_some()
    }

    /// By the same estimate as `Prompt::tokens`.
    pub fn dropped_tokens(&self) -> u64 {
        self.dropped_tokens
    }

    pub fn splices(&self) -> impl Iterator<Item = Splice> {
        self.cuts.iter().chain(&self.efforts).cloned()
    }

    /// `thinking_budget` is the one that the body states.
    pub fn find(
        format: &ConversationFormat,
        bytes: &[u8],
        duplicates: bool,
        effort: Option<Effort>,
        thinking_budget: Option<u64>,
    ) -> Option<Savings> {
        if !duplicates && effort.is_none() {
            return None;
        }
        let text = str::from_utf8(bytes).ok()?;
        let [turns, setting, breakpoint] = sole_fields(object_in(text), [format.turns, format.effort, "cachecontrol"])?;
        // At the top level it puts a breakpoint after the last turn.
        if breakpoint.is_some() {
            return None;
        }
        let conversation = Conversation::read(turns.filter(|turns| turns.starts_with('[')).unwrap_or("[]"))?;
        let mut savings = Savings::default();
        if duplicates {
            (savings.cuts, savings.dropped_tokens) = duplicates::find(text, &conversation);
        }
        // Another effort makes the provider read cached turns again.
        if let Some(effort) = effort.filter(|_| !conversation.has_breakpoint) {
            savings.efforts = setting.and_then(|raw| (format.lower_effort)(effort, text, raw)).unwrap_or_default();
            savings.thinking_budget = thinking_budget.and_then(|stated| effort.budget_below(stated));
        }
        Some(savings)
    }
}
