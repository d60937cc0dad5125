//! The store of deferred jobs, and what a class may put there.

use super::pattern::Workloads;
use super::server::Service;
use crate::Duration;

#[derive(Clone, Debug)]
pub struct Store {
    /// Its secrets are the id, the secret key and perhaps a session token, in this order.
    pub service: Service,
    pub bucket: String,
    pub prefix: String,
    pub region: String,
    pub trusted_for: Vec<String>,
    pub keep_results: Duration,
    pub max_jobs: u32,
    pub max_job_bytes: u64,
    pub takeover_after: Duration,
}

#[derive(Clone, Debug)]
pub struct Defer {
    pub max_age: Duration,
    pub workloads: Workloads,
    /// Those that a job keeps, beside the vendors' own.
    pub headers: Vec<String>,
}

pub struct Keys {
    pub id: String,
    pub secret: String,
    /// Temporary keys come with one.
    pub token: Option<String>,
}
