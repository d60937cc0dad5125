//! Finds the conversations in a trace, by their ids, by hashes of their prompts' blocks, or by cached tokens.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::row::Sender;
use crate::traffic::{Role, Turn, hash};

/// A longer conversation is played as several.
const MAX_TURNS: u32 = 1000;
/// Providers cache whole blocks, so a hit can fall short of the earlier prompt by this many tokens.
const ROUNDING: u32 = 256;

/// What a row says of its prompt's past.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Clues {
    pub conversation: Option<u64>,
    /// A hash for each block of the prompt, with all before it.
    pub blocks: Box<[u64]>,
    pub cached: Option<u32>,
}

/// Reads a list such as `[0, 1, 2]`.
pub fn blocks(list: &str) -> Box<[u64]> {
    let ids = list.split(|it: char| !it.is_alphanumeric()).filter(|id| !id.is_empty());
    let chained = ids.scan(0, |prefix, id| {
        *prefix = hash((*prefix, id));
        Some(*prefix)
    });
    chained.collect()
}

#[derive(Clone)]
struct Earlier {
    turn: Turn,
    input: u32,
    output: u32,
}

/// Is given the rows in order of arrival.
#[derive(Default)]
pub struct Conversations {
    rows: u64,
    by_id: HashMap<u64, Earlier>,
    /// Each prefix, with the latest row whose whole blocks end there.
    by_blocks: HashMap<u64, Option<Earlier>>,
    /// The rows that nothing has followed yet, by their senders and sizes.
    by_size: BTreeMap<(u64, u32, u64), Earlier>,
}

impl Conversations {
    pub fn place(&mut self, sender: &Arc<Sender>, clues: &Clues, input: u32, output: Option<u32>) -> Option<Turn> {
        let Clues { conversation, blocks, cached } = clues;
        if conversation.is_none() && blocks.is_empty() && cached.is_none() {
            return None;
        }
        self.rows += 1;
        let (sender, cached) = (hash((&sender.tenant, &sender.model)), cached.unwrap_or(0).min(input));
        // The last block is seldom whole, so the next turn has another in its place.
        let whole = &blocks[..blocks.len().saturating_sub(1)];
        let known = blocks.iter().take_while(|prefix| self.by_blocks.contains_key(prefix)).count();
        let earlier = match conversation {
            Some(id) => self.by_id.get(&hash((sender, id))).cloned(),
            None if blocks.is_empty() => self.take_by_size(sender, cached),
            None => blocks[..known].last().and_then(|prefix| self.by_blocks[prefix].clone()),
        };
        let turn = match earlier.filter(|it| it.input <= input && it.turn.number < MAX_TURNS) {
            Some(earlier) if earlier.input == input => earlier.turn,
            Some(earlier) => {
                let answer = earlier.output.min(input - earlier.input);
                earlier.turn.then((self.rows, answer), Role::User, input - earlier.input - answer)
            }
            // What it has in common with others is played as a system prompt.
            None => {
                let (id, shared) = match blocks[..known].last() {
                    Some(prefix) => (*prefix, (u64::from(input) * known as u64 / blocks.len() as u64) as u32),
                    None => (sender, cached),
                };
                Turn::first(hash((sender, self.rows)), (shared > 0).then_some((id, shared)), input - shared)
            }
        };
        let own = Earlier { turn: turn.clone(), input, output: output.unwrap_or(0) };
        whole.iter().for_each(|prefix| _ = self.by_blocks.entry(*prefix).or_default());
        match (conversation, whole.last()) {
            (Some(id), _) => _ = self.by_id.insert(hash((sender, id)), own),
            (None, Some(prefix)) => _ = self.by_blocks.insert(*prefix, Some(own)),
            (None, None) => _ = self.by_size.insert((sender, input, self.rows), own),
        }
        Some(turn)
    }

    /// The row whose prompt, with or without its answer, is as long as what a later one found cached.
    fn take_by_size(&mut self, sender: u64, cached: u32) -> Option<Earlier> {
        let longer = self.by_size.range((sender, cached, 0)..(sender, cached + ROUNDING, 0)).next();
        let shorter = self.by_size.range((sender, 0, 0)..(sender, cached, 0)).next_back();
        let (key, _) = longer.or(shorter.filter(|(_, it)| cached <= it.input + it.output)).filter(|_| cached > 0)?;
        self.by_size.remove(&{ *key })
    }
}
