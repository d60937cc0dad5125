//! Deferred jobs, as Envoys share them through the S3 `store` alone.
//!
//! A job is a request object, created with `If-None-Match`, and a state object, replaced with `If-Match` (`record`).
//! Callers add, read and cancel jobs (`api`). One worker of each Envoy is its `runner`. That lists the
//! requests (`scout`) into its `backlog`, and pays each job a `visit`, in which it may `claim` and run it.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod api;
mod backlog;
mod board;
mod claim;
mod deferral;
mod desk;
mod name;
mod pace;
mod probe;
mod record;
mod reply;
mod retries;
mod room;
mod runner;
mod scout;
mod service;
mod store;
mod survey;
mod turns;
mod verdict;
mod visit;

pub use self::api::JobsApi;
pub use self::deferral::Source;
pub use self::service::Jobs;
#[cfg(not(target_arch = "wasm32"))]
pub use self::store::memory::MemoryBucket;
