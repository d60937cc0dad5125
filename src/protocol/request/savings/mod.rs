//! What can be taken from a request to make it lighter for a slow provider.

mod duplicates;
mod effort;
#[cfg(test)]
mod tests;
mod turns;

pub use self::effort::Effort;
use self::turns::Conversation;
use super::Body;
use super::json::{Splice, each_field, is_nothing, object_in};
use super::word::Word;
use crate::protocol::Api;

/// Places in one body. It holds none of the prompt.
#[derive(Debug, Default)]
pub struct Savings {
    cuts: Vec<Splice>,
    dropped_tokens: u64,
    efforts: Vec<Splice>,
    /// Anthropic's budget, which is kept apart because a lower cap may lower it further.
    pub(super) thinking_budget: Option<u64>,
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

    pub(super) fn splices(&self) -> impl Iterator<Item = Splice> {
        self.cuts.iter().chain(&self.efforts).cloned()
    }
}

impl Body {
    /// A second pass over the `bytes` that this body was read from.
    pub fn find_savings(&self, bytes: &[u8], duplicates: bool, effort: Option<Effort>) -> Savings {
        self.savings_in(bytes, duplicates, effort).unwrap_or_default()
    }

    fn savings_in(&self, bytes: &[u8], duplicates: bool, effort: Option<Effort>) -> Option<Savings> {
        let (turns_key, effort_key) = match self.api {
            _ if !duplicates && effort.is_none() => return None,
            Api::Chat => ("messages", "reasoningeffort"),
            Api::Responses => ("input", "reasoning"),
            Api::Messages => ("messages", "outputconfig"),
            Api::Gemini => ("contents", "generationconfig"),
            Api::Embeddings | Api::GeminiEmbeddings | Api::Completions | Api::Ollama | Api::Other => return None,
        };
        let text = str::from_utf8(bytes).ok()?;
        let [turns, setting, breakpoint] = sole_fields(object_in(text), [turns_key, effort_key, "cachecontrol"])?;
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
            savings.efforts = setting.and_then(|raw| effort.lower(self.api, text, raw)).unwrap_or_default();
            let stated = self.thinking_budget.as_ref().map(|(_, budget)| *budget);
            savings.thinking_budget = stated.and_then(|stated| effort.budget_below(stated));
        }
        Some(savings)
    }
}

/// The values of some fields, by their `Word`. `None` if one is given twice, since servers differ on which counts.
fn sole_fields<'a, const N: usize>(object: &'a str, words: [&str; N]) -> Option<[Option<&'a str>; N]> {
    let (mut values, mut is_ambiguous) = ([None; N], false);
    let read = each_field(object, |key, raw| {
        let key = Word::of(key);
        if let Some((_, value)) = words.iter().zip(&mut values).find(|(word, _)| key.is(word)) {
            is_ambiguous |= value.replace(raw).is_some();
        }
    });
    (read.is_ok() && !is_ambiguous).then(|| values.map(|value| value.filter(|raw| !is_nothing(raw))))
}
