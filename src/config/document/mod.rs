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
    /// Filters with the same name share their limits. If you give one, every metric has it as the label `policy`.
    /// Default: the Wasm plugin's name.
    pub name: Option<Text>,
    /// `observe` only reports what the policy would have done. Default: `enforce`.
    pub mode: Option<Mode>,
    /// What happens to requests that are not model calls, such as file uploads and token counts. `deny` refuses them.
    /// `pass` sends them on with the pool's `credential`, unmetered. By default they pass, but get the credential only
    /// to list models or count tokens, and a caller with a budget may otherwise only read.
    pub other_requests: Option<OtherRequests>,
    /// A larger model call gets 413. Default: 32MiB; at most 256MiB.
    pub max_body_bytes: Option<Bytes>,
    /// The total size of all waiting requests in one Envoy. Default: 256MiB, or a class's own if that is more.
    pub max_queued_bytes: Option<Bytes>,
    /// `memory` lets a restart forget what was spent. By default a `fleet` or `weirgate serve` must keep it.
    pub spend: Option<Spend>,
    /// How callers are told apart. By default all are the tenant `default`.
    pub identity: Option<Identity>,
    /// The accounts, regions or servers that serve models, by name; at most 256.
    pub pools: SortedMap<String, Pool>,
    /// The pool for requests that name no model. Default: the only pool that is not just a fallback. Failing that,
    /// requests with no body go to the pool of the model `"*"`, or to `main`, without the caller's key.
    pub default_pool: Option<Text>,
    /// The models that callers may ask for. A name may end in `*`; an exact name wins, then the longest pattern.
    /// Default: any model, at the only pool.
    pub models: Option<SortedMap<String, Option<Model>>>,
    /// Kinds of traffic, by name; at most 32. Writing this replaces the built-in `critical` (7% reserve), `interactive`
    /// (50% reserve) and `background` (10% minimum share).
    pub classes: Option<SortedMap<String, Option<Class>>>,
    /// The class of a request that nothing else classifies. Default: `interactive`, or the only class.
    pub default_class: Option<Text>,
    /// The first rule that matches gives a request its class and workload, unless the caller sends its own.
    pub rules: Option<Vec<Rule>>,
    /// Each tenant's limits, by name. Every unlisted tenant gets its own copy of `"*"`.
    pub tenants: Option<SortedMap<String, Option<Tenant>>>,
    /// Shares limits and budgets between Envoys, through etcd.
    pub fleet: Option<Fleet>,
    /// Where deferred jobs are kept.
    pub store: Option<Store>,
    /// Overrides that apply by themselves while a condition holds; at most 64. Each has one action.
    pub escalations: Option<Vec<Escalation>>,
    /// Who may read the status and make overrides, by name.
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
    /// A request header. A caller without it is `anonymous`.
    pub header: Option<HeaderName>,
    /// A claim that Envoy's `jwt_authn` filter has verified, with dots for nesting.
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
    /// The provider's base URL. `weirgate serve` and `weirgate envoy` need it.
    pub url: Option<Url>,
    /// The Envoy cluster that leads to the pool. Default: the pool's name.
    pub cluster: Option<Text>,
    /// The kind of server, which decides paths and headers. A well-known `url` implies it.
    pub provider: Option<Provider>,
    /// The APIs that the pool speaks; `azure` and `vertex` are not allowed here. Other calls are translated to the
    /// first that can carry them. Default: its provider's.
    pub protocols: Option<List<Protocol>>,
    /// The key that replaces the caller's. Without one, the caller's key passes, unless it is in `api_keys`. The word
    /// `caller` passes those too.
    #[serde(default, deserialize_with = "credential::pool_key")]
    pub credential: Option<PoolKey>,
    /// The pool's slots: how many requests it runs at once.
    pub max_active: Positive,
    /// Lowers the slots when the provider throttles or slows, and raises them again up to `max_active`.
    pub adaptive: Option<Adaptive>,
    /// The rate at which requests may start. Default: no limit.
    pub requests_per_minute: Option<PerMinute>,
    /// How many requests may start at once. Default: one second of the rate.
    pub burst: Option<Positive>,
    /// The rate of tokens, counted as the provider counts them. Default: no limit.
    pub tokens_per_minute: Option<PerMinute>,
    /// How often running requests may be stopped for a higher class. Default: 12 times `max_active`.
    pub preemptions_per_minute: Option<PerMinute>,
    /// Asks Chat streams to report usage. Turn it off if the server rejects `stream_options`. Default: true.
    pub stream_usage: Option<bool>,
    /// The sensitivities that the pool may receive. Default: none.
    pub trusted_for: Option<List<Text>>,
    /// Tunes the circuit breaker, which is always on.
    pub breaker: Option<Breaker>,
    /// Sheds load in stages while the pool is slow. Default: off.
    pub slowdown: Option<Slowdown>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {first_output: 2s, sustain: 10s}")]
pub struct Slowdown {
    /// A request is slow if its first output takes longer.
    pub first_output: Span,
    /// How many requests must be measured first. Default: 20.
    pub min_samples: Option<Positive>,
    /// How long the pool must stay slow before each stage. Default: 10s.
    pub sustain: Option<Span>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {min_active: 4}")]
pub struct Adaptive {
    /// The slots never fall below this. Default: 1.
    pub min_active: Option<Positive>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {failure_rate: 50%, cooldown: 15s}")]
pub struct Breaker {
    /// How many attempts must end within `window` before it can open. Default: 10.
    pub min_samples: Option<Positive>,
    /// The share of failures that opens it. Default: 50%.
    pub failure_rate: Option<Share>,
    /// How far back it looks. Default: 10s.
    pub window: Option<Span>,
    /// How long it stays open. Default: 15s.
    pub cooldown: Option<Span>,
    /// How many trial requests must then succeed. Default: 2.
    pub probes: Option<Positive>,
    /// How long the slots then take to return. Default: 30s.
    pub ramp: Option<Wait>,
    /// Requests with nowhere else to go still try a pool that fails only in part. Default: true, but false if you set
    /// any other key here.
    pub last_resort: Option<bool>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a model, such as {pool: main}")]
pub struct Model {
    /// The pool that serves it. Default: the only one.
    pub pool: Option<Text>,
    /// Several pools that serve it, in place of `pool`. Each is a name or a map.
    pub pools: Option<Vec<ModelPool>>,
    /// What the provider calls the model. Default: the caller's name for it.
    pub upstream_name: Option<Text>,
    /// What the model costs. Every model needs one if there is a budget.
    pub price: Option<Price>,
    /// The most tokens of prompt and output together. Larger requests do not fall back to it, and added output caps fit
    /// it. Default: no limit.
    pub context: Option<Tokens>,
    /// What a request may use and still fall back to this model. Default: only plain text.
    pub supports: Option<List<Feature>>,
    /// The callers' APIs, and the clouds' paths, that may fall back to this model. Default: all.
    pub protocols: Option<List<Protocol>>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a class, such as {priority: 1, deadline: 30s}")]
pub struct Class {
    /// Observes or enforces this class alone. Default: the policy's `mode`.
    pub mode: Option<Mode>,
    /// A lower number goes first. Default: 0 for `critical`, 1 for `interactive`, 2 for `background`. Other classes
    /// must give it.
    pub priority: Option<Count>,
    /// The time allowed for the upload, the wait and the whole reply. Default: 1h, but 15m of silence (30m in
    /// `background`) ends a call sooner.
    pub deadline: Option<Span>,
    /// The longest wait in a queue; `0s` never waits. Default: 30s for `critical`, 2m for `background`, otherwise 10s.
    pub max_wait: Option<Wait>,
    /// How many requests may wait in each queue. Default: 200 for `critical`, 1000 for `background`, otherwise 500.
    pub max_queue: Option<Count>,
    /// The total size of the requests in each queue. Default: 256MiB.
    pub max_queued_bytes: Option<Bytes>,
    /// A higher or missing output cap is set to this. Default: none.
    pub max_output_tokens: Option<Positive>,
    /// The share of a pool that is kept from lower classes while this one is busy. Default: 0%.
    pub reserve: Option<Share>,
    /// The share of a pool that it gets however busy higher classes are. Default: 0%.
    pub min_share: Option<Share>,
    /// Lets a higher class stop its running requests. Default: false.
    pub preemptible: Option<bool>,
    /// What the whole class may spend.
    pub budget: Option<Budget>,
    /// Pauses the class while its pool is slow. Default: true for `background` and preemptible classes.
    pub deferrable: Option<bool>,
    /// The longest silence before the first output. Default: none.
    pub first_output_timeout: Option<Span>,
    /// The longest silence between two outputs. Default: none.
    pub stall_timeout: Option<Span>,
    /// Repeats an attempt that fails before any output. `{}` turns it on.
    pub retry: Option<Retry>,
    /// What may be cut from a request while its pool is slow. `critical` cannot have it.
    pub reduce: Option<Reduce>,
    /// Answers a repeated request with a stored reply.
    pub cache: Option<Cache>,
    /// Merges embedding requests that arrive together.
    pub batch: Option<Batch>,
    /// Stores a request that cannot start as a job, if its caller allows.
    pub defer: Option<Defer>,
    /// Models that may stand in for others, tried in order.
    pub fallback: Option<Vec<Fallback>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {max_attempts: 3, budget: 10%}")]
pub struct Retry {
    /// This counts the first try and the SDK's own retries. Default: 3; at most 10.
    pub max_attempts: Option<Positive>,
    /// Each tenant's retries, as a share of its first tries. Default: 10%.
    pub budget: Option<Share>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {duplicates: true, max_output_tokens: 512}")]
pub struct Reduce {
    /// Drops exact repeats of earlier text, but never instructions, tool calls or the last user turn. Default: false.
    pub duplicates: Option<bool>,
    /// A lower output cap, except for replies that must be JSON or may call a tool. Hidden reasoning counts against it.
    pub max_output_tokens: Option<Positive>,
    /// The most reasoning that a request may ask for. Not every model accepts `minimal`.
    pub reasoning_effort: Option<Effort>,
    /// The workloads that may be reduced. Default: all.
    pub workloads: Option<List<Text>>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {max_wait: 50ms, max_inputs: 256}")]
pub struct Batch {
    /// How long a request waits for others. It counts towards the class's `max_wait`. Default: 50ms.
    pub max_wait: Option<Span>,
    /// The most inputs in one call, from 2 to 2048. Default: 256.
    pub max_inputs: Option<Positive>,
    /// The workloads that may be merged. Default: all.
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
    /// The workloads that may use it. Default: all.
    pub workloads: Option<List<Text>>,
    /// Also falls back when the wait for a healthy pool would be this long. Default: never.
    pub spill_after: Option<Wait>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {amount: 50, per: day}")]
pub struct Budget {
    /// What may be spent in each period, in the prices' currency.
    pub amount: Amount,
    /// The calendar period, in UTC.
    pub per: Period,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a rule, such as {match: {app: etl}, class: background}")]
pub struct Rule {
    /// All of its conditions must hold. Values may end in `*`.
    #[serde(rename = "match")]
    pub when: Match,
    /// The request's class. It may be above the default, unless the tenant lists its `classes`.
    pub class: Option<Text>,
    /// The request's workload.
    pub workload: Option<Text>,
    /// Labels that keep the request to pools that are `trusted_for` them all. Every matching rule adds its own.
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
    /// The model that was asked for, in any letter case.
    pub model: Option<Text>,
    /// The request's path, in any letter case.
    pub path: Option<Text>,
    /// A map from header names to values.
    pub header: Option<SortedMap<String, Text>>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a tenant, such as {weight: 2, max_active: 8}")]
pub struct Tenant {
    /// The classes that it may use; the first is its default. Default: the default class and those below it.
    pub classes: Option<List<Text>>,
    /// The models that it may ask for or fall back to. A name may end in `*`. Default: all.
    pub models: Option<List<Text>>,
    /// Its share within a class, relative to other tenants. Default: 1.
    pub weight: Option<Weight>,
    /// How many requests it may run at once, across all pools. Default: no limit.
    pub max_active: Option<Positive>,
    /// The rate at which its requests may start. Default: no limit.
    pub requests_per_minute: Option<PerMinute>,
    /// How many requests may start at once. Default: one second of the rate.
    pub burst: Option<Positive>,
    /// Its rate of tokens, counted as each provider counts them. Default: no limit.
    pub tokens_per_minute: Option<PerMinute>,
    /// What it may spend. Default: no limit.
    pub budget: Option<Budget>,
}
