//! Hashes of a prompt's beginnings, by which a later turn of the same conversation is known.

use std::hash::Hasher;

use foldhash::SharedSeed;
use foldhash::fast::FoldHasher;
use weirgate_json::each_item;

use super::prompt::Prompt;

/// A turn is looked for under this many of the prompts before it.
const EARLIER_PROMPTS: usize = 4;
/// Claude Code starts its system prompt with this block, which changes with each request and is not cached.
const BILLING_BLOCK: &str = "\"x-anthropic-billing-header";

/// The settings of a request, such as its tools, with some of its turns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prefix {
    /// Keyed, or a caller could pass a dear prompt off as one that was measured to be cheap.
    pub hash: u64,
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
    /// A hash of that with no key, on which the Envoys of a fleet agree.
    pub name: u64,
}

/// Is given a body's parts as they are scanned.
pub struct PrefixScan {
    key: SharedSeed,
    /// Settings come in any order, so their hashes are added up.
    settings: Prefix,
    settings_name: u64,
    turns: Hashes,
    size: Prompt,
    /// The turns before the one that is being read.
    before: Prefix,
    /// From the latest.
    answers: [Option<Prefix>; EARLIER_PROMPTS],
    first: Option<(Prefix, u64)>,
    is_by_model: bool,
    was_by_model: bool,
}

/// Of the texts so far, with the key and without.
#[derive(Clone, Copy, Default)]
pub struct Hashes {
    keyed: u64,
    open: u64,
}

fn chain(earlier: u64, key: &SharedSeed, text: &str) -> u64 {
    let mut hasher = FoldHasher::with_seed(earlier, key);
    hasher.write(text.as_bytes());
    hasher.write_usize(text.len());
    hasher.finish()
}

impl Hashes {
    fn add(&mut self, key: &SharedSeed, text: &str, is_in_name: bool) {
        self.keyed = chain(self.keyed, key, text);
        if is_in_name {
            self.open = chain(self.open, SharedSeed::global_fixed(), text);
        }
    }
}

impl Default for PrefixScan {
    fn default() -> Self {
        Self::new(0)
    }
}

impl PrefixScan {
    pub fn new(secret: u64) -> PrefixScan {
        let (settings, settings_name, size, before, answers, first, is_by_model, was_by_model) = Default::default();
        let (key, turns) = (SharedSeed::from_u64(secret), Hashes { keyed: secret, open: 0 });
        PrefixScan { key, settings, settings_name, turns, size, before, answers, first, is_by_model, was_by_model }
    }

    pub fn add_setting(&mut self, key: &str, raw: &str) {
        let mut hashes = Hashes::default();
        hashes.add(&self.key, key, true);
        let is_billing = |text: &str| {
            memchr::memmem::find(&text.as_bytes()[..text.len().min(64)], BILLING_BLOCK.as_bytes()).is_some()
        };
        let mut add = |text: &str| {
            hashes.add(&self.key, text, true);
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
        self.settings.hash = self.settings.hash.wrapping_add(hashes.keyed);
        self.settings_name = self.settings_name.wrapping_add(hashes.open);
    }

    pub fn add(&mut self, raw: &str) {
        self.turns.add(&self.key, raw, self.first.is_none());
    }

    /// The turn that is being read is one that the model wrote.
    pub fn note_model(&mut self) {
        self.is_by_model = true;
    }

    pub fn mark(&self) -> Hashes {
        self.turns
    }

    /// `start` is the `mark` from before the turn.
    pub fn end_turn(&mut self, start: Hashes, size: Prompt) {
        self.before = Prefix { hash: start.keyed, size: self.size };
        self.size = self.size + size;
        let is_by_model = std::mem::take(&mut self.is_by_model);
        if !std::mem::replace(&mut self.was_by_model, is_by_model) && is_by_model {
            self.answers = std::array::from_fn(|at| if at == 0 { Some(self.before) } else { self.answers[at - 1] });
            self.first.get_or_insert((self.before, start.open));
        }
    }

    pub fn finish(&self) -> Prefixes {
        let Prefix { hash, size } = self.settings;
        let with_settings = |turns: Prefix| Prefix { hash: turns.hash.wrapping_add(hash), size: turns.size + size };
        let whole = Prefix { hash: self.turns.keyed, size: self.size };
        let (first, name) = self.first.unwrap_or((whole, self.turns.open));
        Prefixes {
            whole: with_settings(whole),
            stem: with_settings(self.before),
            first: with_settings(first),
            name: name.wrapping_add(self.settings_name),
            earlier: self.answers.into_iter().flatten().map(with_settings).collect(),
        }
    }
}
