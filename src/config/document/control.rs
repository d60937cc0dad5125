//! Operators, escalations and the actions that both take, as they are written.

use serde::Deserialize;
use weirgate_core::Stage;
use weirgate_core::policy::{Period, Power};

use crate::values::{Amount, KeyHash, List, PerMinute, Positive, Share, Span, Text, Wait};

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "an operator, such as {token_sha256: HASH, may: [pause]}")]
pub struct Operator {
    /// The SHA-256 of the bearer token, in hex.
    pub token_sha256: KeyHash,
    /// The overrides that it may make. By default it can only read.
    pub may: Option<List<Power>>,
}

/// An `Action` that has not been read yet.
pub type AnyAction = serde_json::Map<String, serde_json::Value>;

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(expecting = "an escalation, such as {when: {pool: main, stage: reduce, for: 1m}, pause: background}")]
#[cfg_attr(feature = "schema", schemars(deny_unknown_fields))]
pub struct Escalation {
    /// The condition: `stage`, `queued` or `budget_used`.
    pub when: When,
    /// For the audit trail. Default: the condition in words.
    pub reason: Option<String>,
    #[serde(flatten)]
    #[cfg_attr(feature = "schema", schemars(with = "Action"))]
    pub action: AnyAction,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {pool: main, stage: reduce, for: 1m}")]
pub struct When {
    /// The pool for `stage` or `queued`.
    pub pool: Option<Text>,
    /// The class for `queued` or `budget_used`.
    pub class: Option<Text>,
    /// The tenant for `budget_used`.
    pub tenant: Option<Text>,
    /// The pool is at this stage or a worse one. Only `contain`, `reduce`, `reroute` and `open` are allowed, in that
    /// order.
    pub stage: Option<Stage>,
    /// At least this many requests wait.
    pub queued: Option<Positive>,
    /// At least this share of the budget is spent.
    pub budget_used: Option<Share>,
    /// How long the condition must hold before the action, and be gone before it is undone. Default: 0s.
    #[serde(rename = "for")]
    pub sustain: Option<Wait>,
}

/// The body that an operator posts.
#[derive(Deserialize)]
#[serde(expecting = r#"an object such as {"pause": "background", "for": "15m", "reason": "why"}"#)]
pub struct Override {
    #[serde(rename = "for")]
    pub lasts: Option<Span>,
    pub reason: String,
    #[serde(flatten)]
    pub action: AnyAction,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Starts no requests of this class.
    Pause(Text),
    /// Raises a tenant's or a workload's class.
    Promote(Promote),
    /// Changes a pool's or a tenant's limits.
    Limit(Limit),
    /// Changes a tenant's or a class's budget.
    Budget(NewBudget),
    /// Adds a fallback after the class's own.
    Approve(Approve),
    /// Sends this pool no new requests.
    Drain(Text),
    /// Refuses one of `api_keys`, by its name or its SHA-256.
    Revoke(Text),
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {tenant: acme, to: critical}")]
pub struct Promote {
    /// Only this tenant's requests.
    pub tenant: Option<Text>,
    /// Only this workload's requests.
    pub workload: Option<Text>,
    /// The class that they get.
    pub to: Text,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {pool: main, max_active: 8}")]
pub struct Limit {
    /// The pool to limit.
    pub pool: Option<Text>,
    /// The tenant to limit; `*` means each unlisted one.
    pub tenant: Option<Text>,
    /// The new number of slots.
    pub max_active: Option<Positive>,
    /// The new rate of requests.
    pub requests_per_minute: Option<PerMinute>,
    /// The new burst.
    pub burst: Option<Positive>,
    /// The new rate of tokens.
    pub tokens_per_minute: Option<PerMinute>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {tenant: acme, amount: 100}")]
pub struct NewBudget {
    /// The tenant that gets it.
    pub tenant: Option<Text>,
    /// The class that gets it.
    pub class: Option<Text>,
    /// The new amount. What was spent still counts.
    pub amount: Amount,
    /// Only for a new budget. Default: `day`.
    pub per: Option<Period>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {class: interactive, from: big, to: small}")]
pub struct Approve {
    /// The class that gets the fallback.
    pub class: Text,
    /// The model that was asked for.
    pub from: Text,
    /// The model that stands in.
    pub to: Text,
    /// The workloads that may use it. Default: all.
    pub workloads: Option<List<Text>>,
}
