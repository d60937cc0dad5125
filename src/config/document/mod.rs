//! A policy as it is written: every key, before defaults and cross-checks. Editors show the fields' comments.

mod api_key;
mod cache;
mod control;
mod credential;
mod deployment;
mod fleet;
mod price;
mod redacted;
mod store;

use serde::Deserialize;
use weirgate_core::SortedMap;
use weirgate_core::policy::{Feature, Mode, MtlsField, OtherRequests, Period, Spend};
use weirgate_core::protocol::request::Effort;
use weirgate_core::protocol::{Protocol, Provider};

pub use self::api_key::*;
pub use self::cache::*;
pub use self::control::{Action, *};
pub use self::credential::*;
pub use self::deployment::*;
pub use self::fleet::*;
pub use self::price::*;
pub use self::store::*;
use crate::values::*;

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a policy: a map with `version` and `pools`")]
pub struct Document {
    /// Always 1.
    pub version: Count,
    /// Filters with the same name share their state, and its metrics get the label `policy`.
    pub name: Option<Text>,
    /// `observe` reports what would have happened, and changes nothing. Default: `enforce`.
    pub mode: Option<Mode>,
    /// Whether requests that are not inference calls pass.
    pub other_requests: Option<OtherRequests>,
    /// A larger inference call gets 413. Default: 32MiB.
    pub max_body_bytes: Option<Bytes>,
    /// The bodies that all of an Envoy's queues hold together. Default: 256MiB, or a class's own if that is more.
    pub max_queued_bytes: Option<Bytes>,
    /// `memory` lets a restart forget what has been spent. Default: a `fleet` or `weirgate serve` keeps it.
    pub spend: Option<Spend>,
    /// Who is calling. Default: one tenant.
    pub identity: Option<Identity>,
    /// Capacity, by name. Each is one account, region or server group.
    pub pools: SortedMap<String, Pool>,
    /// Takes the requests that name no model.
    pub default_pool: Option<Text>,
    /// The model names that callers may ask for. A name may end in `*`.
    pub models: Option<SortedMap<String, Option<Model>>>,
    /// Kinds of traffic, by name. Default: `critical`, `interactive` and `background`.
    pub classes: Option<SortedMap<String, Option<Class>>>,
    /// For requests that ask for none. Default: `interactive`, or the only class.
    pub default_class: Option<Text>,
    /// These classify callers that send no headers. The first match wins.
    pub rules: Option<Vec<Rule>>,
    /// Each tenant's terms. `"*"` gives those of each one that is not listed.
    pub tenants: Option<SortedMap<String, Option<Tenant>>>,
    /// Makes the limits hold across all Envoys, through etcd.
    pub fleet: Option<Fleet>,
    /// Where deferred jobs are kept.
    pub store: Option<Store>,
    /// Actions that are taken while a condition holds.
    pub escalations: Option<Vec<Escalation>>,
    /// Who may see the status and make overrides, by name.
    #[serde(default, deserialize_with = "redacted::operators")]
    pub operators: Option<SortedMap<String, Operator>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {tenant: {header: x-weirgate-tenant}}")]
pub struct Identity {
    /// Where the tenant's name comes from. Give one source.
    pub tenant: Option<TenantSource>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {header: x-weirgate-tenant}")]
pub struct TenantSource {
    /// A request header. Trust it only if something in front sets it.
    pub header: Option<HeaderName>,
    /// A claim that Envoy's `jwt_authn` has verified, with dots for nesting.
    pub jwt_claim: Option<Text>,
    /// The `payload_in_metadata` of `jwt_authn`. Default: `jwt`.
    pub jwt_payload: Option<Text>,
    /// A field of the client's certificate.
    pub mtls: Option<MtlsField>,
    /// Each tenant's keys, as `weirgate key new` prints them.
    #[serde(default, deserialize_with = "redacted::hashes")]
    pub api_keys: Option<SortedMap<String, List<ApiKey>>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a pool, such as {cluster: llm, max_active: 16}")]
pub struct Pool {
    /// The provider's base URL, for rendered configurations.
    pub url: Option<Url>,
    /// The Envoy cluster. Default: the pool's name.
    pub cluster: Option<Text>,
    /// Whose rules it follows. Default: that of a well-known host in `url`.
    pub provider: Option<Provider>,
    /// What it speaks. A call in another protocol is translated to the first that can carry it. Default: its provider's.
    pub protocols: Option<List<Protocol>>,
    /// Replaces the caller's key. `caller` passes that on, even if it is one of `api_keys`.
    #[serde(default, deserialize_with = "credential::pool_key")]
    pub credential: Option<PoolKey>,
    /// Requests in flight, across all workers.
    pub max_active: Positive,
    /// Finds the real limit, up to `max_active`.
    pub adaptive: Option<Adaptive>,
    /// Default: no limit.
    pub requests_per_minute: Option<PerMinute>,
    /// Requests that may start at once. Default: one second's worth.
    pub burst: Option<Positive>,
    /// Counted as its provider counts them. Default: no limit.
    pub tokens_per_minute: Option<PerMinute>,
    /// Default: 12 times `max_active`.
    pub preemptions_per_minute: Option<PerMinute>,
    /// `false` for servers that reject `stream_options`.
    pub stream_usage: Option<bool>,
    /// The sensitivities that it may receive.
    pub trusted_for: Option<List<Text>>,
    /// Shuts the pool while it fails.
    pub breaker: Option<Breaker>,
    /// Contains, reduces and then reroutes traffic while the pool is slow.
    pub slowdown: Option<Slowdown>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {first_output: 2s, sustain: 10s}")]
pub struct Slowdown {
    /// A longer time to the first output is slow.
    pub first_output: Span,
    /// The samples that it takes to judge. Default: 20.
    pub min_samples: Option<Positive>,
    /// How long it must be slow for each step. Default: 10s.
    pub sustain: Option<Span>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {min_active: 4}")]
pub struct Adaptive {
    /// The limit never falls below this.
    pub min_active: Option<Positive>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {failure_rate: 50%, cooldown: 15s}")]
pub struct Breaker {
    /// The calls that it takes to judge. Default: 10.
    pub min_samples: Option<Positive>,
    /// The share of failures that opens it. Default: 50%.
    pub failure_rate: Option<Share>,
    /// How far back it looks. Default: 10s.
    pub window: Option<Span>,
    /// How long it stays open. Default: 15s.
    pub cooldown: Option<Span>,
    /// The trial calls that must succeed. Default: 2.
    pub probes: Option<Positive>,
    /// How long the limit takes to come back. Default: 30s.
    pub ramp: Option<Wait>,
    /// While it is open, requests with nowhere else to go still try the pool. Default: true unless a number is given.
    pub last_resort: Option<bool>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a model, such as {pool: main}")]
pub struct Model {
    /// The pool that serves it. Default: the only one.
    pub pool: Option<Text>,
    /// The pools that serve it, if there are several.
    pub pools: Option<Vec<ModelPool>>,
    /// What the provider calls it. Default: the caller's name.
    pub upstream_name: Option<Text>,
    /// Per million tokens.
    pub price: Option<Price>,
    /// The tokens that it takes for prompt and output together. A cap that the gate adds fits it.
    pub context: Option<Tokens>,
    /// As a fallback, what it can do beyond plain text.
    pub supports: Option<List<Feature>>,
    /// As a fallback, the APIs that it speaks. Default: all.
    pub protocols: Option<List<Protocol>>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a class, such as {priority: 1, deadline: 30s}")]
pub struct Class {
    /// Default: the policy's.
    pub mode: Option<Mode>,
    /// A lower number goes first.
    pub priority: Option<Count>,
    /// Covers the upload, the wait and the whole reply. Default: 1h, and a long silence ends a call sooner.
    pub deadline: Option<Span>,
    /// The longest time in a queue.
    pub max_wait: Option<Wait>,
    /// Waiters in each queue. Pools that share a model share one.
    pub max_queue: Option<Count>,
    /// The waiters' bodies in each queue. Default: 256MiB.
    pub max_queued_bytes: Option<Bytes>,
    /// A higher or missing cap is set to this.
    pub max_output_tokens: Option<Positive>,
    /// The share of a pool that is kept from the classes below.
    pub reserve: Option<Share>,
    /// The share of a pool that it gets whatever the load from above.
    pub min_share: Option<Share>,
    /// Its requests may be stopped for a higher class.
    pub preemptible: Option<bool>,
    /// What the whole class may spend.
    pub budget: Option<Budget>,
    /// It is paused while its pool is contained.
    pub deferrable: Option<bool>,
    /// The longest silence before the first output.
    pub first_output_timeout: Option<Span>,
    /// The longest silence between two outputs.
    pub stall_timeout: Option<Span>,
    /// Repeats an attempt that fails before any output.
    pub retry: Option<Retry>,
    /// What may be taken from a request while its pool is slow.
    pub reduce: Option<Reduce>,
    /// Answers a repeated request with the reply that is kept for it.
    pub cache: Option<Cache>,
    /// Merges embedding requests that arrive together.
    pub batch: Option<Batch>,
    /// Makes a job of a request that cannot start, if its caller sends `Prefer: respond-async`.
    pub defer: Option<Defer>,
    /// Approved substitutes, in order.
    pub fallback: Option<Vec<Fallback>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {max_attempts: 3, budget: 10%}")]
pub struct Retry {
    /// With the first. Default: 3.
    pub max_attempts: Option<Positive>,
    /// Retries, as a share of first tries. Default: 10%.
    pub budget: Option<Share>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {duplicates: true, max_output_tokens: 512}")]
pub struct Reduce {
    /// Drops text that the prompt repeats.
    pub duplicates: Option<bool>,
    /// A lower cap on the output.
    pub max_output_tokens: Option<Positive>,
    /// The most reasoning that it may ask for.
    pub reasoning_effort: Option<Effort>,
    /// Those that may be reduced. Default: all.
    pub workloads: Option<List<Text>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {max_wait: 50ms, max_inputs: 256}")]
pub struct Batch {
    /// How long a request waits for others. Default: 50ms.
    pub max_wait: Option<Span>,
    /// The inputs in one call, from 2 to 2048. Default: 256.
    pub max_inputs: Option<Positive>,
    /// Those that may be merged. Default: all.
    pub workloads: Option<List<Text>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {from: big, to: small}")]
pub struct Fallback {
    /// The model that was asked for. It may end in `*`.
    pub from: Text,
    /// The model that stands in.
    pub to: Text,
    /// Those for which it is approved. Default: all.
    pub workloads: Option<List<Text>>,
    /// It is also used when the wait would be this long.
    pub spill_after: Option<Wait>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {amount: 50, per: day}")]
pub struct Budget {
    /// In the prices' currency.
    pub amount: Amount,
    /// The period after which it is renewed.
    pub per: Period,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a rule, such as {match: {app: etl}, class: background}")]
pub struct Rule {
    /// All of these must hold. Values may end in `*`.
    #[serde(rename = "match")]
    pub when: Match,
    /// The class that it sets.
    pub class: Option<Text>,
    /// The workload that it sets.
    pub workload: Option<Text>,
    /// Keeps the request to pools that are trusted for these.
    pub sensitivity: Option<List<Text>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {app: etl}")]
pub struct Match {
    /// The header `x-weirgate-app`.
    pub app: Option<Text>,
    /// The caller's tenant.
    pub tenant: Option<Text>,
    /// The model that was asked for.
    pub model: Option<Text>,
    /// The request's path.
    pub path: Option<Text>,
    /// Values, by the header's name.
    pub header: Option<SortedMap<String, Text>>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a tenant, such as {weight: 2, max_active: 8}")]
pub struct Tenant {
    /// The classes that it may use. The first is its default.
    pub classes: Option<List<Text>>,
    /// The models that it may use. A name may end in `*`. Default: all.
    pub models: Option<List<Text>>,
    /// Its share within a class. Default: 1.
    pub weight: Option<Weight>,
    /// Its requests in flight, across all pools.
    pub max_active: Option<Positive>,
    /// Default: no limit.
    pub requests_per_minute: Option<PerMinute>,
    /// Requests that may start at once. Default: one second's worth.
    pub burst: Option<Positive>,
    /// Counted as each provider counts them. Default: no limit.
    pub tokens_per_minute: Option<PerMinute>,
    /// What it may spend.
    pub budget: Option<Budget>,
}
