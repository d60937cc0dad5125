//! Hashes of a prompt's beginnings, by which a later turn of the same conversation is known.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

use super::json::each_item;
use super::prompt::Prompt;

/// A turn is looked for under this many of the prompts before it.
const EARLIER_PROMPTS: usize = 4;
/// Claude Code starts its system prompt with this block, which changes with each request and is not cached.
const BILLING_BLOCK: &str = "\"x-anthropic-billing-header";

/// The settings of a request, such as its tools, with some of its turns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prefix {
    pub hash: u128,
    pub size: Prompt,
}

#[derive(Clone, Debug, Default)]
pub struct Prefixes {
    pub whole: Prefix,
    /// All but the last turn, which other conversations may begin with too.
    pub stem: Prefix,
    /// The prompts of its latest earlier requests, from the latest. Each ends where the model began to answer.
    pub earlier: Vec<Prefix>,
    /// The conversation's first prompt.
    pub first: Prefix,
}

/// Is given a body's parts as they are scanned.
#[derive(Default)]
pub struct PrefixScan {
    /// Settings come in any order, so their hashes are added up.
    settings: Prefix,
    turns: SipHasher13,
    size: Prompt,
    /// The turns before the one that is being read.
    before: (SipHasher13, Prompt),
    answers: Vec<Prefix>,
    first: Option<Prefix>,
    is_by_model: bool,
    was_by_model: bool,
}

fn write(hasher: &mut SipHasher13, text: &str) {
    hasher.write_u64(text.len() as u64);
    hasher.write(text.as_bytes());
}

fn prefix((hasher, size): &(SipHasher13, Prompt)) -> Prefix {
    Prefix { hash: hasher.finish128().as_u128(), size: *size }
}

impl PrefixScan {
    pub fn add_setting(&mut self, key: &str, raw: &str) {
        let mut hasher = SipHasher13::new();
        write(&mut hasher, key);
        let is_billing = |text: &str| {
            memchr::memmem::find(&text.as_bytes()[..text.len().min(64)], BILLING_BLOCK.as_bytes()).is_some()
        };
        let mut add = |text: &str| {
            write(&mut hasher, text);
            self.settings.size.add_text(text);
        };
        match key == "system" && raw.starts_with('[') && is_billing(raw) {
            true => {
                _ = each_item(raw, |block| {
                    if !is_billing(block) {
                        add(block)
                    }
                })
            }
            false => add(raw),
        }
        self.settings.hash = self.settings.hash.wrapping_add(hasher.finish128().as_u128());
    }

    pub fn add(&mut self, raw: &str) {
        write(&mut self.turns, raw);
    }

    /// The turn that is being read is one that the model wrote.
    pub fn note_model(&mut self) {
        self.is_by_model = true;
    }

    pub fn mark(&self) -> SipHasher13 {
        self.turns
    }

    /// `start` is the `mark` from before the turn.
    pub fn end_turn(&mut self, start: SipHasher13, size: Prompt) {
        self.before = (start, self.size);
        self.size = self.size + size;
        let is_by_model = std::mem::take(&mut self.is_by_model);
        if !std::mem::replace(&mut self.was_by_model, is_by_model) && is_by_model {
            self.answers.truncate(EARLIER_PROMPTS - 1);
            self.answers.insert(0, prefix(&self.before));
            self.first = self.first.or(self.answers.first().copied());
        }
    }

    pub fn finish(mut self) -> Prefixes {
        let Prefix { hash, size } = self.settings;
        let with_settings = |turns: Prefix| Prefix { hash: turns.hash.wrapping_add(hash), size: turns.size + size };
        self.answers.iter_mut().for_each(|turns| *turns = with_settings(*turns));
        let whole = prefix(&(self.turns, self.size));
        Prefixes {
            whole: with_settings(whole),
            stem: with_settings(prefix(&self.before)),
            first: with_settings(self.first.unwrap_or(whole)),
            earlier: self.answers,
        }
    }
}
