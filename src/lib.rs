//! Weirgate keeps LLM traffic useful when model capacity is scarce.

mod clock;
mod id;
mod money;
mod policy;

pub use policy::{Policy, PolicyError, Upstream};

/// Every label that a metric name can carry, for Envoy's `stats_tags`.
pub const METRIC_LABELS: &[&str] = &["action", "class", "kind", "model", "outcome", "pool", "reason", "tenant"];
