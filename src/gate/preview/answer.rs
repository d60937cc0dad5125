//! What the gate made of one request.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use weirgate_cache::CacheUse;
use weirgate_core::protocol::request::Needs;

/// What a request can use, in the order of `flags`.
pub const USES: [&str; 7] = ["tools", "hosted_tools", "json_schema", "images", "audio", "files", "server_state"];

pub fn flags(needs: &mut Needs) -> [&mut bool; 7] {
    let Needs { tools, hosted_tools, json, images, audio, files, server_state, .. } = needs;
    [tools, hosted_tools, json, images, audio, files, server_state]
}

pub fn uses(mut needs: Needs) -> Vec<&'static str> {
    USES.into_iter().zip(flags(&mut needs)).filter_map(|(name, is_used)| is_used.then_some(name)).collect()
}

#[derive(Debug)]
pub struct Explanation {
    /// `None` if it was answered or passed on before it could need a slot.
    pub reading: Option<Reading>,
    pub fate: Fate,
    /// Empty for a model in one pool.
    pub pools: Vec<PoolCandidate>,
    pub fallbacks: Vec<Candidate>,
}

#[derive(Debug, Serialize)]
pub struct Reading {
    pub tenant: String,
    pub class: String,
    pub why_class: String,
    pub workload: Option<String>,
    pub sensitivities: BTreeSet<String>,
    pub model: String,
    pub pool: String,
    pub stage: &'static str,
    pub prompt_tokens: u64,
    pub uses: Vec<&'static str>,
    /// Set for an embedding in a class with `batch`.
    pub batching: Option<Batching>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheUse>,
    /// The class's, unless the caller has asked for less.
    #[serde(skip)]
    pub deadline: Duration,
    #[serde(skip)]
    pub max_wait: Duration,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Batching {
    GathersForMs(u64),
    AloneBecause(&'static str),
}

#[derive(Debug, Serialize)]
#[serde(tag = "fate", rename_all = "lowercase")]
pub enum Fate {
    Admitted {
        waits: bool,
        /// It waits because its class is paused.
        is_paused: bool,
        /// As in `x-weirgate-action`.
        action: String,
        model: String,
        pool: String,
        /// As in the decision record. `None` for a model in one pool, and while it waits.
        #[serde(skip_serializing_if = "Option::is_none")]
        pool_reason: Option<&'static str>,
        /// The output cap, if the gate sets one.
        cap: Option<u64>,
        /// As in `x-weirgate-reduced`.
        reduced: Option<String>,
        /// The protocol that it is translated to.
        #[serde(skip_serializing_if = "Option::is_none")]
        translated_to: Option<&'static str>,
        /// As in `x-weirgate-dropped`.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        dropped: Vec<&'static str>,
        /// It becomes a job if its wait ends before its turn.
        may_be_deferred: bool,
        /// The class of the job that answers it in full.
        full_job_class: Option<String>,
    },
    Refused {
        status: u16,
        reason: String,
        message: String,
    },
    Deferred {
        /// Why it cannot start.
        reason: &'static str,
    },
    /// It is no inference call.
    Passed,
}

/// A fallback that the request's class names for its model.
#[derive(Debug, Serialize)]
pub struct Candidate {
    pub model: String,
    pub pool: String,
    pub stage: &'static str,
    pub allowed: bool,
    /// The rest of a sentence that starts with its name.
    pub why: String,
}

/// One of the pools of the model that was asked for.
#[derive(Debug, Serialize)]
pub struct PoolCandidate {
    pub pool: String,
    pub stage: &'static str,
    pub allowed: bool,
    /// The rest of a sentence that starts with its name.
    pub why: String,
}
