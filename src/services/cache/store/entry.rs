//! One stored reply.

use serde::{Deserialize, Serialize};
use weirgate_core::{Duration, Instant};

use crate::key::CacheKey;

/// Each hit copies its reply, under a lock that all workers share.
pub const MAX_ENTRY_BYTES: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct CachedReply {
    pub key: CacheKey,
    pub stored: Instant,
    /// When it was stored.
    pub age: Duration,
    pub expires: Instant,
    pub is_capped: bool,
    /// Set if it was translated, with the names of what was dropped.
    pub translation: Option<String>,
    /// Set if it is the reply to another question, which was this near.
    pub similarity: Option<f64>,
    pub media_type: String,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

impl CachedReply {
    pub fn age(&self, now: Instant) -> Duration {
        self.age + (now - self.stored)
    }
}
