//! Deferred jobs, as Envoys share them through the store alone.
//!
//! A job is a request object, created with `If-None-Match`, and a state object, replaced with `If-Match` (`record`).
//! Callers add, read and cancel jobs (`desk`). One worker of each Envoy is its runner (`board`). That lists the
//! requests (`scout`) into its `backlog`, and pays each job a `visit`, in which it may `claim` and run it.

pub mod backlog;
pub mod board;
mod claim;
pub mod desk;
pub mod name;
pub mod pace;
mod probe;
pub mod record;
mod retries;
pub mod scout;
mod survey;
mod turns;
pub mod verdict;
pub mod visit;

use crate::clock::{Micros, SECOND};
use crate::store::Bucket;

/// For a runner's short calls. One that hangs must leave time to renew a claim with another.
pub fn call_timeout(bucket: &Bucket) -> Micros {
    (bucket.terms.takeover_after / 3).min(10 * SECOND)
}
