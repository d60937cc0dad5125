//! Deferred jobs, as Envoys share them through the S3 `store` alone.
//!
//! A job is a request object, created with `If-None-Match`, and a state object, replaced with `If-Match` (`record`).
//! Callers add, read and cancel jobs (`api`). One worker of each Envoy is its `runner`. That lists the
//! requests (`lister`) into its `backlog`, and makes an `attempt` at each job, in which it may `claim` and run it.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod api;
mod attempt;
mod attempt_result;
mod backlog;
mod claim;
mod deferral;
mod lister;
mod listing;
mod name;
mod operations;
mod pace;
mod probe;
mod record;
mod reply;
mod retries;
mod runner;
mod service;
mod shared_status;
mod spare_capacity;
mod start_order;
mod store;

pub use self::api::JobsApi;
pub use self::deferral::Source;
pub use self::service::Jobs;
#[cfg(not(target_arch = "wasm32"))]
pub use self::store::memory::MemoryBucket;
