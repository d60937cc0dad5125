//! What a search for the least capacity has found.

use std::fmt;

use serde::Serialize;

use crate::humanize::per_cent;

#[derive(Debug, Serialize)]
pub struct Capacity {
    pub pool: String,
    /// The least share of each protected caller's calls that is useful.
    pub target: f64,
    pub max_active: u32,
    /// The pool's rates change in step with its slots.
    pub requests_per_minute: Option<f64>,
    pub tokens_per_minute: Option<f64>,
    pub written_max_active: u32,
    /// What first come, first served would need. `None` if no size is enough.
    pub twin_max_active: Option<u32>,
}

impl fmt::Display for Capacity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (target, pool) = (per_cent(self.target), &self.pool);
        write!(out, "For {target} useful, the pool `{pool}` needs `max_active: {}`", self.max_active)?;
        for (key, rate) in [("requests", self.requests_per_minute), ("tokens", self.tokens_per_minute)] {
            rate.iter().try_for_each(|rate| write!(out, ", with `{key}_per_minute: {rate}`"))?;
        }
        write!(out, ". The policy has {}. ", self.written_max_active)?;
        match self.twin_max_active {
            Some(slots) => write!(out, "First come, first served, with no limit on rates, would need {slots}."),
            None => write!(out, "First come, first served would miss the target at any size."),
        }
    }
}
