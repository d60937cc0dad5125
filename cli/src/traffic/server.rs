//! What a provider does with a prompt: it finds the start in its cache, and reads the rest.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Server {
    /// It keeps whole messages by prefix, and evicts the least recently used.
    pub cache_tokens: u64,
    /// Uncached tokens a second.
    pub reading_speed: f64,
    /// A replica reads for one call at a time, and queues calls beyond its slots. An account does neither.
    pub is_replica: bool,
    pub reports_cache: bool,
}

impl Server {
    /// It forgets next to nothing, and reads at once.
    pub const AMPLE: Self =
        Self { cache_tokens: 1 << 32, reading_speed: f64::INFINITY, is_replica: false, reports_cache: true };
}

#[derive(Debug)]
pub struct Reader {
    pub server: Server,
    /// The last use of each prefix, and each use with its prefix and the size of that one's last message.
    used: HashMap<u64, u64>,
    by_use: BTreeMap<u64, (u64, u32)>,
    uses: u64,
    held: u64,
    reads_until: Duration,
    /// When the calls that it has taken will end, each with its number.
    ends: Vec<(Duration, usize)>,
}

pub fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn prefixes(prompt: &[(u64, u32)]) -> impl Iterator<Item = (u64, u32)> {
    prompt.iter().scan(0, |prefix, message| {
        *prefix = hash((*prefix, message));
        Some((*prefix, message.1))
    })
}

impl Reader {
    pub fn new(server: Server) -> Self {
        let (used, by_use, uses, held, reads_until, ends) = Default::default();
        Self { server, used, by_use, uses, held, reads_until, ends }
    }

    pub fn cached(&self, prompt: &[(u64, u32)]) -> u32 {
        prefixes(prompt).take_while(|(prefix, _)| self.used.contains_key(prefix)).map(|(_, tokens)| tokens).sum()
    }

    pub fn keep(&mut self, prompt: &[(u64, u32)]) {
        // Its end counts as the least recent, since that is of no use without its start.
        for (prefix, tokens) in prefixes(prompt).collect::<Vec<_>>().into_iter().rev() {
            self.uses += 1;
            match self.used.insert(prefix, self.uses) {
                Some(earlier) => _ = self.by_use.remove(&earlier),
                None => self.held += u64::from(tokens),
            }
            self.by_use.insert(self.uses, (prefix, tokens));
        }
        while self.held > self.server.cache_tokens
            && let Some((_, (prefix, tokens))) = self.by_use.pop_first()
        {
            self.used.remove(&prefix);
            self.held -= u64::from(tokens);
        }
    }

    /// Takes on a call that needs `writing` for its answer. Returns how long it takes until it has been read.
    pub fn read(&mut self, now: Duration, call: usize, uncached: u32, writing: Duration, slots: usize) -> Duration {
        let reading = Duration::from_secs_f64(f64::from(uncached) / self.server.reading_speed);
        if !self.server.is_replica {
            return reading;
        }
        let has_slot_at = self.ends.len().checked_sub(slots).map_or(now, |at| self.ends[at].0);
        self.reads_until = self.reads_until.max(has_slot_at).max(now) + reading;
        let end = (self.reads_until + writing, call);
        self.ends.insert(self.ends.partition_point(|other| *other < end), end);
        self.reads_until - now
    }

    pub fn end(&mut self, call: usize) {
        self.ends.retain(|(_, other)| *other != call);
    }
}
