//! A policy as it is written: every key, before defaults and cross-checks.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use super::abilities::{Feature, Protocol};
use super::control::Power;
use super::terms::Period;
use super::values::*;
use super::{Mode, MtlsField, OtherRequests};
use crate::health::Stage;
use crate::protocol::request::Effort;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a policy: a map with `version` and `pools`")]
pub struct Document {
    pub version: Count,
    pub name: Option<Text>,
    pub mode: Option<Mode>,
    pub other_requests: Option<OtherRequests>,
    pub max_body_bytes: Option<Bytes>,
    pub identity: Option<Identity>,
    pub pools: BTreeMap<String, Pool>,
    pub default_pool: Option<Text>,
    pub models: Option<BTreeMap<String, Option<Model>>>,
    pub classes: Option<BTreeMap<String, Option<Class>>>,
    pub default_class: Option<Text>,
    pub rules: Option<Vec<Rule>>,
    pub tenants: Option<BTreeMap<String, Option<Tenant>>>,
    pub escalations: Option<Vec<Escalation>>,
    #[serde(default, deserialize_with = "unquoted_operators")]
    pub operators: Option<BTreeMap<String, Operator>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {tenant: {header: x-weirgate-tenant}}")]
pub struct Identity {
    pub tenant: Option<TenantSource>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {header: x-weirgate-tenant}")]
pub struct TenantSource {
    pub header: Option<HeaderName>,
    pub jwt_claim: Option<Text>,
    pub jwt_payload: Option<Text>,
    pub mtls: Option<MtlsField>,
    #[serde(default, deserialize_with = "unquoted_hashes")]
    pub api_keys: Option<BTreeMap<String, List<KeyHash>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a pool, such as {cluster: llm, max_active: 16}")]
pub struct Pool {
    pub url: Option<Url>,
    pub cluster: Option<Text>,
    #[serde(default, deserialize_with = "unquoted_credential")]
    pub credential: Option<Credential>,
    pub max_active: Positive,
    pub adaptive: Option<Adaptive>,
    pub requests_per_minute: Option<PerMinute>,
    pub burst: Option<Positive>,
    pub tokens_per_minute: Option<PerMinute>,
    pub preemptions_per_minute: Option<PerMinute>,
    pub stream_usage: Option<bool>,
    pub trusted_for: Option<List<Text>>,
    pub breaker: Option<Breaker>,
    pub slowdown: Option<Slowdown>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {first_output: 2s, sustain: 10s}")]
pub struct Slowdown {
    pub first_output: Span,
    pub min_samples: Option<Positive>,
    pub sustain: Option<Span>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {env: MAIN_KEY}")]
pub struct Credential {
    pub env: VariableName,
    pub header: Option<HeaderName>,
}

/// Serde would quote a key written in place of a map, and errors reach Envoy's log.
fn unquoted<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D, fix: &str) -> Result<T, D::Error> {
    match serde_json::Value::deserialize(input)? {
        serde_json::Value::String(_) => Err(D::Error::custom(fix)),
        other => T::deserialize(other).map_err(D::Error::custom),
    }
}

fn unquoted_credential<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Credential>, D::Error> {
    unquoted(input, "name a variable, as in {env: MAIN_KEY}, not the key")
}

fn unquoted_operators<'de, D: Deserializer<'de>>(input: D) -> Result<Option<BTreeMap<String, Operator>>, D::Error> {
    match serde_json::Value::deserialize(input)? {
        serde_json::Value::Object(named) if !named.values().any(serde_json::Value::is_string) => {
            let operators = serde_path_to_error::deserialize(serde_json::Value::Object(named));
            operators.map_err(|error| D::Error::custom(super::PolicyError::from(error)))
        }
        serde_json::Value::Null => Ok(None),
        _ => {
            Err(D::Error::custom("give each a map, as in {oncall: {token_sha256: HASH, may: [pause]}}, not the token"))
        }
    }
}

fn unquoted_hashes<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<T, D::Error> {
    unquoted(input, "list each tenant's hashes, as in {acme: [SHA256]}, not the keys")
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {min_active: 4}")]
pub struct Adaptive {
    pub min_active: Option<Positive>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {failure_rate: 50%, cooldown: 15s}")]
pub struct Breaker {
    pub min_samples: Option<Positive>,
    pub failure_rate: Option<Share>,
    pub window: Option<Span>,
    pub cooldown: Option<Span>,
    pub probes: Option<Positive>,
    pub ramp: Option<Wait>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a model, such as {pool: main}")]
pub struct Model {
    pub pool: Option<Text>,
    pub upstream_name: Option<Text>,
    pub price: Option<Price>,
    pub context: Option<Tokens>,
    pub supports: Option<List<Feature>>,
    pub protocols: Option<List<Protocol>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "prices per million tokens, such as {input: 3, output: 15}")]
pub struct Price {
    pub input: Amount,
    pub output: Option<Amount>,
    pub cache_read: Option<Amount>,
    pub cache_write: Option<Amount>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a class, such as {priority: 1, deadline: 30s}")]
pub struct Class {
    pub mode: Option<Mode>,
    pub priority: Option<Count>,
    pub deadline: Option<Span>,
    pub max_wait: Option<Wait>,
    pub max_queue: Option<Count>,
    pub max_queued_bytes: Option<Bytes>,
    pub max_output_tokens: Option<Positive>,
    pub reserve: Option<Share>,
    pub min_share: Option<Share>,
    pub preemptible: Option<bool>,
    pub budget: Option<Budget>,
    pub deferrable: Option<bool>,
    pub first_output_timeout: Option<Span>,
    pub stall_timeout: Option<Span>,
    pub retry: Option<Retry>,
    pub reduce: Option<Reduce>,
    pub fallback: Option<Vec<Fallback>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {max_attempts: 3, budget: 10%}")]
pub struct Retry {
    pub max_attempts: Option<Positive>,
    pub budget: Option<Share>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {duplicates: true, max_output_tokens: 512}")]
pub struct Reduce {
    pub duplicates: Option<bool>,
    pub max_output_tokens: Option<Positive>,
    pub reasoning_effort: Option<Effort>,
    pub workloads: Option<List<Text>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {from: big, to: small}")]
pub struct Fallback {
    pub from: Text,
    pub to: Text,
    pub workloads: Option<List<Text>>,
    pub spill_after: Option<Wait>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {amount: 50, per: day}")]
pub struct Budget {
    pub amount: Amount,
    pub per: Period,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule, such as {match: {app: etl}, class: background}")]
pub struct Rule {
    #[serde(rename = "match")]
    pub when: Match,
    pub class: Option<Text>,
    pub workload: Option<Text>,
    pub sensitivity: Option<List<Text>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {app: etl}")]
pub struct Match {
    pub app: Option<Text>,
    pub tenant: Option<Text>,
    pub model: Option<Text>,
    pub path: Option<Text>,
    pub header: Option<BTreeMap<String, Text>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a tenant, such as {weight: 2, max_active: 8}")]
pub struct Tenant {
    pub classes: Option<List<Text>>,
    pub weight: Option<Weight>,
    pub max_active: Option<Positive>,
    pub requests_per_minute: Option<PerMinute>,
    pub burst: Option<Positive>,
    pub tokens_per_minute: Option<PerMinute>,
    pub budget: Option<Budget>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an operator, such as {token_sha256: HASH, may: [pause]}")]
pub struct Operator {
    pub token_sha256: KeyHash,
    pub may: Option<List<Power>>,
}

/// An `Action` that has not been read yet.
pub type AnyAction = serde_json::Map<String, serde_json::Value>;

#[derive(Deserialize)]
#[serde(expecting = "an escalation, such as {when: {pool: main, stage: reduce, for: 1m}, pause: background}")]
pub struct Escalation {
    pub when: When,
    pub reason: Option<String>,
    #[serde(flatten)]
    pub action: AnyAction,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {pool: main, stage: reduce, for: 1m}")]
pub struct When {
    pub pool: Option<Text>,
    pub class: Option<Text>,
    pub tenant: Option<Text>,
    pub stage: Option<Stage>,
    pub queued: Option<Positive>,
    pub budget_used: Option<Share>,
    #[serde(rename = "for")]
    pub sustain: Option<Wait>,
}

/// The body that an operator posts.
#[derive(Deserialize)]
#[serde(expecting = r#"an object such as {"pause": "background", "for": "15m", "reason": "why"}"#)]
pub struct Override {
    #[serde(rename = "for")]
    pub lasts: Span,
    pub reason: String,
    #[serde(flatten)]
    pub action: AnyAction,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Pause(Text),
    Promote(Promote),
    Limit(Limit),
    Budget(NewBudget),
    Approve(Approve),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {tenant: acme, to: critical}")]
pub struct Promote {
    pub tenant: Option<Text>,
    pub workload: Option<Text>,
    pub to: Text,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {pool: main, max_active: 8}")]
pub struct Limit {
    pub pool: Option<Text>,
    pub tenant: Option<Text>,
    pub max_active: Option<Positive>,
    pub requests_per_minute: Option<PerMinute>,
    pub burst: Option<Positive>,
    pub tokens_per_minute: Option<PerMinute>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {tenant: acme, amount: 100}")]
pub struct NewBudget {
    pub tenant: Option<Text>,
    pub class: Option<Text>,
    pub amount: Amount,
    pub per: Option<Period>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {class: interactive, from: big, to: small}")]
pub struct Approve {
    pub class: Text,
    pub from: Text,
    pub to: Text,
    pub workloads: Option<List<Text>>,
}
