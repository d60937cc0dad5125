//! Weirgate keeps LLM traffic useful when model capacity is scarce.
//!
//! Built for `wasm32` this is an Envoy filter. As a library it checks policies.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod admission;
mod affordable;
mod allowance;
mod audit;
mod average;
mod blame;
mod books;
mod cache;
mod cell;
mod classify;
mod clock;
mod decision;
#[cfg(not(target_arch = "wasm32"))]
mod explain;
mod fetch;
mod fleet;
mod gate;
mod headers;
mod health;
mod host;
mod id;
mod jobs;
mod journal;
mod matrix;
mod metrics;
mod money;
mod policy;
mod printable;
mod protocol;
mod reduce;
mod refusal;
mod route;
#[cfg(target_arch = "wasm32")]
mod shell;
mod stage;
mod store;
mod tariff;
#[cfg(test)]
mod testing;

pub use metrics::METRIC_LABELS;
#[cfg(feature = "schema")]
pub use policy::schema;
pub use policy::{Policy, PolicyError, Upstream};

/// The core without Envoy, for this workspace's tests and simulations. It may change in any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::audit::Event as AuditEvent;
    pub use crate::books::RequestId;
    pub use crate::clock::Micros;
    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::explain::{Question, State, explain};
    pub use crate::fetch::{Fetch, FetchId, Fetched};
    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::gate::preview::answer::{Batching, Candidate, Explanation, Fate, Reading, USES};
    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::gate::preview::cache::CacheUse;
    pub use crate::gate::{Action, Front, Gate, HeaderEdit, Reply, ReplyPiece, ReplyStart};
    pub use crate::headers::Headers;
    pub use crate::host::{Host, MetricKind};
    pub use crate::policy::{Site, outline, service, values};
    pub use crate::printable::{is_treacherous, json_line, tamed};
    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::store::memory::MemoryBucket;
}
