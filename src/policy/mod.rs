//! The written policy: read, checked and ready for look-up.

pub(crate) mod abilities;
pub(crate) mod changes;
mod compile;
pub(crate) mod control;
mod decode;
mod document;
mod error;
pub mod outline;
mod pattern;
#[cfg(feature = "schema")]
mod schema;
pub mod service;
mod site;
pub(crate) mod store;
pub(crate) mod terms;
pub mod values;
mod warnings;

use std::time::Duration;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::abilities::Abilities;
use self::control::{Escalation, Operator, Promotion};
pub use self::error::PolicyError;
pub(crate) use self::pattern::Pattern;
#[cfg(feature = "schema")]
pub use self::schema::schema;
use self::service::Service;
pub use self::site::Site;
use self::store::{Defer, Store};
use self::terms::{ClassTerms, FleetTerms, PoolTerms, TenantLimits};
use crate::clock::Micros;
use crate::id::Id;
use crate::protocol::provider::Provider;
use crate::protocol::request::Effort;
use crate::tariff::Tariff;

/// A valid policy.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Under which filters share their state, if not under their plugin's name.
    pub(crate) name: Option<String>,
    /// The JSON from which it was made, with the start of that text's SHA-256.
    pub(crate) document: String,
    pub(crate) hash: String,
    pub(crate) id: Id,
    pub(crate) mode: Mode,
    /// `None` if the policy does not say.
    pub(crate) other_requests: Option<OtherRequests>,
    pub(crate) max_body_bytes: u64,
    pub(crate) identity: Identity,
    pub(crate) pools: Vec<Pool>,
    pub(crate) default_pool: Option<DefaultPool>,
    /// Exact names first, then patterns from the longest to the shortest.
    pub(crate) models: Vec<Model>,
    /// From the highest priority to the lowest.
    pub(crate) classes: Vec<Class>,
    pub(crate) default_class: usize,
    pub(crate) rules: Vec<Rule>,
    pub(crate) tenants: HashMap<String, Tenant>,
    pub(crate) unlisted_tenant: Tenant,
    pub(crate) store: Option<Store>,
    pub(crate) operators: Vec<Operator>,
    pub(crate) escalations: Vec<Escalation>,
    pub(crate) fleet: Option<Fleet>,
    /// Only overrides make these.
    pub(crate) promotions: Vec<Promotion>,
}

/// What Envoy must know to reach one pool.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Upstream<'a> {
    pub pool: &'a str,
    pub cluster: &'a str,
    pub url: Option<&'a http::Uri>,
    pub credential_env: Option<&'a str>,
}

impl Policy {
    /// Checks a parsed YAML or JSON document.
    pub fn from_value(mut value: serde_json::Value) -> Result<Policy, PolicyError> {
        value.sort_all_objects();
        let document = value.to_string();
        let hash = hex::encode(&Sha256::digest(&document)[..8]);
        let policy = compile::compile(serde_path_to_error::deserialize(value)?)?;
        Ok(Policy { id: Id::of(&hash), document, hash, ..policy })
    }

    /// Checks the bytes of the filter's `configuration`: a JSON string or a protobuf `Struct`.
    pub fn from_configuration(bytes: &[u8]) -> Result<Policy, PolicyError> {
        Self::from_value(decode::decode(bytes)?)
    }

    /// What is legal but unwise, each with its path.
    pub fn warnings(&self) -> Vec<String> {
        warnings::warnings(self)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = Upstream<'_>> {
        self.pools.iter().map(|pool| Upstream {
            pool: &pool.name,
            cluster: &pool.cluster,
            url: pool.url.as_ref(),
            credential_env: pool.credential.as_ref().map(|credential| credential.env.as_str()),
        })
    }

    /// The policy's own `name`, under which its state is kept.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn max_body_bytes(&self) -> u64 {
        self.max_body_bytes
    }

    /// Whether a class has `retry`, which takes a front hop.
    pub fn has_retries(&self) -> bool {
        self.classes.iter().any(|class| class.retry.is_some())
    }

    /// The path of the attribute in which Envoy gives the tenant, if that is where it comes from.
    pub fn identity_attribute(&self) -> Option<&[String]> {
        let Identity::Property { path, .. } = &self.identity else { return None };
        Some(path)
    }

    pub fn longest_deadline(&self) -> Duration {
        Duration::from_micros(self.classes.iter().map(|class| class.deadline).max().unwrap_or(0))
    }

    /// Each pool's key, from the environment that `variable` reads.
    pub(crate) fn keys(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Vec<Option<String>>, PolicyError> {
        let key = |pool: &Pool, Credential { env, .. }: &Credential| {
            service::read_secret(&format!("pools.{}.credential.env", pool.name), env, &variable)
        };
        self.pools
            .iter()
            .map(|pool| pool.credential.as_ref().map(|credential| key(pool, credential)).transpose())
            .collect()
    }

    /// A pool that a later policy has dropped is `other`.
    pub(crate) fn pool_name(&self, pool: Id) -> &str {
        self.pools.iter().find(|it| it.id == pool).map_or("other", |it| &it.name)
    }

    /// The limits of each listed tenant that has other ones in `earlier`.
    pub(crate) fn tenants_changed_from(&self, earlier: &Policy) -> Vec<(Id, TenantLimits)> {
        let listed =
            self.tenants.iter().chain(earlier.tenants.iter().filter(|(name, _)| !self.tenants.contains_key(*name)));
        let changed = listed.filter(|(name, _)| self.tenant(name).limits != earlier.tenant(name).limits);
        changed.map(|(name, tenant)| (tenant.id, self.tenant(name).limits.unwrap_or_default())).collect()
    }

    pub(crate) fn has_model_rules(&self) -> bool {
        self.rules.iter().any(|rule| rule.model.is_some())
    }

    /// Whether it matters to the policy which model answers a request of this class, or at what length.
    pub(crate) fn restricts_models(&self, class: usize) -> bool {
        self.models.iter().any(|model| model.name.as_str() != "*" || model.price.is_some())
            || self.classes[class].max_output_tokens.is_some()
            || self.has_model_rules()
    }

    /// The index of the model that serves `name`.
    pub(crate) fn model(&self, name: &str) -> Option<usize> {
        self.models.iter().position(|model| model.name.matches(name))
    }

    /// Whether it is one of `api_keys`.
    pub(crate) fn is_gate_key(&self, key: &str) -> bool {
        matches!(&self.identity, Identity::ApiKeys(owners) if owners.contains_key(&Sha256::digest(key).0))
    }

    pub(crate) fn tenant(&self, name: &str) -> &Tenant {
        self.tenants.get(name).unwrap_or(&self.unlisted_tenant)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    Enforce,
    Observe,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum OtherRequests {
    Pass,
    Deny,
}

#[derive(Clone, Debug)]
pub(crate) enum Identity {
    OneTenant,
    Header(String),
    /// Set by another part of Envoy: the path of the property, and where a caller should have put it.
    Property {
        path: Vec<String>,
        source: &'static str,
    },
    ApiKeys(HashMap<[u8; 32], String>),
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum MtlsField {
    UriSan,
    DnsSan,
    Subject,
}

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    pub name: String,
    pub id: Id,
    pub cluster: String,
    pub url: Option<http::Uri>,
    /// `None` if neither the policy nor the URL says.
    pub provider: Option<Provider>,
    pub credential: Option<Credential>,
    /// It has `credential: caller`.
    pub passes_gate_keys: bool,
    /// In lower case, like every sensitivity.
    pub trusted_for: Vec<String>,
    pub stream_usage: bool,
    pub terms: PoolTerms,
}

#[derive(Clone, Debug)]
pub(crate) struct Credential {
    pub env: String,
    pub header: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Fleet {
    pub name: String,
    pub endpoints: Vec<Service>,
    /// Its password is each endpoint's one secret.
    pub user: Option<String>,
    pub budget_float: f64,
    pub terms: FleetTerms,
}

/// Where requests that name no model go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DefaultPool {
    pub pool: usize,
    /// Callers may use several providers, so neither a key nor a body is sent to a pool that was only guessed.
    pub is_guess: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub name: Pattern,
    pub id: Id,
    pub pool: usize,
    pub upstream_name: Option<String>,
    pub price: Option<Tariff>,
    pub abilities: Abilities,
}

#[derive(Clone, Debug)]
pub(crate) struct Class {
    pub name: String,
    pub id: Id,
    pub deadline: Micros,
    /// The longest time with no byte from the provider. Only a class with the built-in deadline has one.
    pub idle_timeout: Option<Micros>,
    pub max_output_tokens: Option<u64>,
    pub first_output_timeout: Option<Micros>,
    pub stall_timeout: Option<Micros>,
    pub retry: Option<Retry>,
    pub reduce: Option<Reduce>,
    pub cache: Option<Cache>,
    pub defer: Option<Defer>,
    pub fallbacks: Vec<Fallback>,
    pub batch: Option<Batch>,
    pub terms: ClassTerms,
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub max_attempts: u32,
    /// The retries that each first try earns.
    pub budget: f32,
}

#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub max_wait: Micros,
    pub max_inputs: u32,
    pub workloads: Workloads,
}

#[derive(Clone, Debug)]
pub(crate) struct Reduce {
    pub duplicates: bool,
    pub max_output_tokens: Option<u64>,
    pub reasoning_effort: Option<Effort>,
    pub workloads: Workloads,
}

#[derive(Clone, Debug)]
pub(crate) struct Cache {
    pub ttl: Micros,
    pub max_bytes: u64,
    pub only_when_scarce: bool,
    pub workloads: Workloads,
    pub ignored_headers: Vec<String>,
    pub semantic: Option<Semantic>,
}

#[derive(Clone, Debug)]
pub(crate) struct Semantic {
    /// As a caller would name it.
    pub model: String,
    pub similarity: f64,
    pub timeout: Micros,
}

/// Those for which something is approved. `None` is all of them.
#[derive(Clone, Debug)]
pub(crate) struct Workloads(pub Option<Vec<String>>);

impl Workloads {
    pub fn include(&self, workload: Option<&str>) -> bool {
        self.0.as_ref().is_none_or(|listed| listed.iter().any(|name| Some(name.as_str()) == workload))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Fallback {
    pub from: Pattern,
    pub to: usize,
    /// The model's name as a caller would write it; the entry that `to` points at may be a pattern.
    pub to_name: String,
    pub workloads: Workloads,
    /// It is also used when the wait for `from` would be longer than this.
    pub spill_after: Option<Micros>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub app: Option<Pattern>,
    pub tenant: Option<Pattern>,
    pub model: Option<Pattern>,
    pub path: Option<Pattern>,
    pub headers: Vec<(String, Pattern)>,
    pub sets_class: Option<usize>,
    pub sets_workload: Option<String>,
    pub adds_sensitivity: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Tenant {
    pub id: Id,
    /// The classes it may ask for. The first is its default.
    pub classes: Vec<usize>,
    /// The policy wrote that list out, so even a rule cannot go beyond it.
    pub is_confined: bool,
    pub weight: f32,
    pub limits: Option<TenantLimits>,
}

impl Tenant {
    pub fn has_budget(&self) -> bool {
        self.limits.is_some_and(|limits| limits.budget.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unset_variable_is_named_unless_it_may_be_a_key() {
        for (env, is_named) in [("MAIN_KEY", true), ("AIzaSy4f9a", false)] {
            let pool = serde_json::json!({"max_active": 1, "credential": {"env": env}});
            let policy = Policy::from_value(serde_json::json!({"version": 1, "pools": {"main": pool}})).unwrap();
            assert_eq!(policy.keys(|_| None).unwrap_err().to_string().contains(env), is_named);
        }
    }
}
