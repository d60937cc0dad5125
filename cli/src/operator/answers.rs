//! What the operator routes answer. Unknown fields are ignored, since the gate may be newer than the command.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::printable;

pub fn read<T: DeserializeOwned>(answer: &Value) -> Result<T> {
    serde_path_to_error::deserialize(answer).map_err(|error| {
        anyhow!("the answer is not a gate's ({}); --json shows it", printable::line(&error.to_string()))
    })
}

#[derive(Deserialize)]
pub struct Status {
    pub policy: Policy,
    pub workers: u64,
    pub pools: Vec<Pool>,
    pub budgets: Vec<Budget>,
    pub overrides: Vec<Granted>,
    pub scarcity: Vec<Scarcity>,
    pub fleet: Option<Fleet>,
}

#[derive(Deserialize)]
pub struct Fleet {
    pub name: String,
    /// The one that answered.
    pub member: Option<String>,
    pub connected: bool,
    /// `None` if etcd did not say.
    pub members: Option<Vec<Member>>,
}

#[derive(Deserialize)]
pub struct Member {
    pub id: String,
    pub node: Option<String>,
    pub state: String,
    pub shares: Vec<Share>,
}

#[derive(Deserialize)]
pub struct Share {
    pub pool: Option<String>,
    pub of: String,
    pub share: f64,
    pub held: f64,
    pub wanted: f64,
}

#[derive(Deserialize)]
pub struct Policy {
    pub name: Option<String>,
    pub hash: String,
    /// Why `serve` has not taken what the policy's file holds now.
    pub rejected: Option<String>,
    pub mode: String,
}

#[derive(Deserialize)]
pub struct Pool {
    pub name: String,
    pub stage: String,
    /// What is wrong with the pool's account.
    pub fault: Option<String>,
    pub active: u64,
    pub limit: Option<u64>,
    pub max_active: Option<u64>,
    /// Why `limit` is less than that.
    #[serde(default)]
    pub lowered_by: Vec<String>,
    pub scarce_since: Option<Timestamp>,
    #[serde(default)]
    pub drained: bool,
    /// Its starts so far, by the reason for which it was chosen.
    #[serde(default)]
    pub chosen: BTreeMap<String, u64>,
    pub conversations: Option<Conversations>,
    pub classes: Vec<Class>,
}

#[derive(Deserialize)]
pub struct Conversations {
    pub under_way: u64,
    /// As far as it has been learned.
    pub cache_tokens: Option<u64>,
}

#[derive(Deserialize)]
pub struct Class {
    pub name: String,
    pub active: u64,
    pub queued: u64,
    pub oldest_queued_ms: Option<u64>,
    pub paused: bool,
    pub mode: String,
}

#[derive(Deserialize)]
pub struct Budget {
    pub tenant: Option<String>,
    pub class: Option<String>,
    pub amount: f64,
    pub per: String,
    /// `None` if this Envoy has not asked its fleet.
    pub remaining: Option<f64>,
}

#[derive(Deserialize)]
pub struct Overrides {
    pub overrides: Vec<Granted>,
}

/// An override, or an escalation that is in force.
#[derive(Deserialize)]
pub struct Granted {
    pub id: Value,
    pub by: String,
    pub reason: Option<String>,
    pub until: Option<Timestamp>,
    /// Holds the action, under its name.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Scarcity {
    pub pool: String,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub worst_stage: String,
    /// Requests, by class and then by what befell them.
    pub impact: BTreeMap<String, BTreeMap<String, u64>>,
}
