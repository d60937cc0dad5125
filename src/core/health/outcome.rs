//! How an attempt ended, which is all that a pool's health is judged by.

use serde::{Deserialize, Serialize};

use super::scope::Source;
use crate::{Duration, Instant};

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    Success,
    Failure,
    Overloaded,
    RateLimited,
    QuotaSpent,
    /// The pool does not take the key that the gate gave it.
    KeyRejected,
    /// The pool gave no output, though it had ample time.
    Silent,
    // The rest say nothing of the pool's health.
    ClientError,
    OutOfTime,
    Abandoned,
    Preempted,
    /// The request never reached the pool.
    Unsent,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Failure | Self::Overloaded => "failure",
            Self::RateLimited => "rate_limited",
            Self::QuotaSpent => "quota_spent",
            Self::KeyRejected => "key_rejected",
            Self::Silent | Self::OutOfTime => "timeout",
            Self::ClientError => "client_error",
            Self::Abandoned | Self::Unsent => "abandoned",
            Self::Preempted => "preempted",
        }
    }
}

/// One ended attempt.
pub struct Sample {
    pub source: Source,
    pub outcome: Outcome,
    pub started: Instant,
    pub is_probe: bool,
    /// For streams: the time to the first output, and the prompt's tokens.
    pub first_output: Option<(Duration, u32)>,
    /// The requests still in flight beside it.
    pub others: u32,
    /// Requests are waiting, so a higher limit would be used.
    pub has_waiters: bool,
}
