//! The limits of a policy, in the form that workers share.

use serde::{Deserialize, Serialize};

use crate::{Duration, Id, Instant, Money};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub per_minute: f64,
    pub burst: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    Day,
    Month,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub amount: Money,
    pub per: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BreakerTerms {
    pub min_samples: u32,
    pub failure_rate: f64,
    pub window: Duration,
    pub cooldown: Duration,
    pub probes: u32,
    pub ramp: Duration,
    /// While it is open, the pool still gets the requests that have nowhere else to go.
    pub is_last_resort: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowdownTerms {
    pub first_output: Duration,
    pub min_samples: u32,
    pub sustain: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolTerms {
    /// Pools that share a model share their queues, under this name.
    pub group: Id,
    /// As `Provider::is_hosted`.
    pub is_hosted: bool,
    /// Set by an override.
    pub drained_until: Instant,
    pub max_active: u32,
    /// Set if the pool is adaptive.
    pub min_active: Option<u32>,
    pub requests: Option<Rate>,
    pub tokens: Option<Rate>,
    pub preemptions: Rate,
    pub breaker: BreakerTerms,
    pub slowdown: Option<SlowdownTerms>,
}

impl PoolTerms {
    /// Those that a tenant can have too.
    pub fn limits(&self) -> TenantLimits {
        TenantLimits { max_active: Some(self.max_active), requests: self.requests, tokens: self.tokens, budget: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassTerms {
    pub priority: u32,
    pub max_wait: Duration,
    pub max_queue: u32,
    pub max_queued_bytes: u64,
    /// Of all the queues in this Envoy.
    pub max_bytes_in_all: u64,
    pub reserve: f64,
    pub min_share: f64,
    pub preemptible: bool,
    pub deferrable: bool,
    /// Its requests run whatever becomes of their tickets, so they neither preempt nor are preempted.
    pub is_observed: bool,
    /// Set by an override.
    pub paused_until: Instant,
    pub budget: Option<Budget>,
}

/// What limits one tenant across all pools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TenantLimits {
    pub max_active: Option<u32>,
    pub requests: Option<Rate>,
    pub tokens: Option<Rate>,
    pub budget: Option<Budget>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetTerms {
    pub id: Id,
    pub lease: Duration,
    pub floor: f64,
    /// It has one member, which only keeps its spend there and has the whole of every other limit.
    pub is_alone: bool,
}

impl FleetTerms {
    /// How often a member renews its lease, and how long it waits for one call.
    pub fn renewal(&self) -> Duration {
        self.lease / 5
    }

    /// The time between a member's calls: one round. A larger fleet slows down, to spare etcd.
    pub fn pace(&self, members: usize) -> Duration {
        if self.is_alone {
            return Duration::from_millis(20);
        }
        Duration::from_millis(2 * members as u64).max(Duration::from_millis(100)).min(self.renewal())
    }
}
