//! The size of a request.

use serde::{Deserialize, Serialize};

use crate::protocol::Counting;

pub fn narrow(tokens: u64) -> u32 {
    u32::try_from(tokens).unwrap_or(u32::MAX)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u32,
    /// The part of `input` that the pool has in its cache.
    pub cached: u32,
    pub output: u32,
    /// The output that its cap allows; zero if it has none.
    pub cap: u32,
    pub counting: Counting,
}

impl Tokens {
    pub fn uncached(self) -> u32 {
        self.input.saturating_sub(self.cached)
    }
}
