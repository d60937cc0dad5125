//! A policy as compiled: checked, with its defaults filled in, and ready for look-up.

use std::sync::Arc;

use hashbrown::HashMap;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::abilities::Abilities;
use super::base_url::BaseUrl;
use super::choices::{Mode, OtherRequests};
use super::control::{Escalation, Operator, Promotion};
use super::credential::{AwsScope, Credential, Proof};
use super::index::{ClassIndex, ModelIndex, PoolIndex, TiVec};
use super::pattern::{Pattern, Workloads};
use super::secret::Secret;
use super::server::Service;
use super::store::{Defer, Store};
use super::terms::{Budget, ClassTerms, FleetTerms, PoolTerms, TenantLimits};
use crate::protocol::Provider;
use crate::protocol::Surface;
use crate::protocol::request::Effort;
use crate::tariff::Tariff;
use crate::{Duration, Id, SortedMap};

/// A valid policy.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Under which filters share their state, if not under their plugin's name.
    pub name: Option<String>,
    /// The JSON from which it was made, with the start of that text's SHA-256.
    pub document: String,
    pub hash: String,
    pub id: Id,
    pub mode: Mode,
    /// `None` if the policy does not say.
    pub other_requests: Option<OtherRequests>,
    pub max_body_bytes: u64,
    /// It has `spend: memory`.
    pub forgets_spend: bool,
    pub identity: Identity,
    pub pools: TiVec<PoolIndex, Pool>,
    pub default_pool: Option<DefaultPool>,
    /// Exact names first, then patterns from the longest to the shortest.
    pub models: TiVec<ModelIndex, Model>,
    /// From the highest priority to the lowest.
    pub classes: TiVec<ClassIndex, Class>,
    pub default_class: ClassIndex,
    pub rules: Vec<Rule>,
    pub tenants: HashMap<String, Tenant>,
    pub unlisted_tenant: Tenant,
    pub store: Option<Store>,
    pub operators: Vec<Operator>,
    pub escalations: Vec<Escalation>,
    pub fleet: Option<Fleet>,
    /// Only overrides make these.
    pub promotions: Vec<Promotion>,
}

impl Policy {
    /// The time taken says nothing of how nearly a token matched, or whose it was.
    pub fn operator(&self, token: &str) -> Option<&Operator> {
        let hash = Sha256::digest(token).0;
        self.operators.iter().fold(None, |found, it| if it.token_hash.ct_eq(&hash).into() { Some(it) } else { found })
    }

    pub fn can_be_overridden(&self) -> bool {
        !self.operators.is_empty() || !self.escalations.is_empty()
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.fleet.iter().flat_map(|fleet| &fleet.endpoints).chain(self.store.iter().map(|store| &store.service))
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
        self.classes.iter().map(|class| class.deadline).max().unwrap_or_default()
    }

    /// Each of etcd's endpoints repeats its password.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let of_pools = self.pools.iter().filter_map(|pool| pool.credential.as_ref()?.secret());
        of_pools.chain(self.services().flat_map(|service| &service.secrets))
    }

    pub fn max_queued_bytes(&self) -> u64 {
        self.classes.iter().map(|class| class.terms.max_bytes_in_all).max().unwrap_or(0)
    }

    /// A pool that a later policy has dropped is `other`.
    pub fn pool_name(&self, pool: Id) -> &str {
        self.pools.iter().find(|it| it.id == pool).map_or("other", |it| &it.name)
    }

    /// The limits of each listed tenant that has other ones in `earlier`.
    pub fn tenants_changed_from(&self, earlier: &Policy) -> Vec<(Id, TenantLimits)> {
        let listed =
            self.tenants.iter().chain(earlier.tenants.iter().filter(|(name, _)| !self.tenants.contains_key(*name)));
        let changed = listed.filter(|(name, _)| self.tenant(name).limits != earlier.tenant(name).limits);
        changed.map(|(name, tenant)| (tenant.id, self.tenant(name).limits.unwrap_or_default())).collect()
    }

    pub fn has_model_in_several_pools(&self) -> bool {
        self.models.iter().any(|model| model.deployments.len() > 1)
    }

    pub fn has_model_rules(&self) -> bool {
        self.rules.iter().any(|rule| rule.model.is_some())
    }

    /// Whether it matters to the policy which model answers a request of this class, or at what length.
    pub fn restricts_models(&self, class: ClassIndex) -> bool {
        self.models
            .iter()
            .any(|model| model.name.as_str() != "*" || model.deployments.iter().any(|it| it.price.is_some()))
            || self.classes[class].max_output_tokens.is_some()
            || self.has_model_rules()
    }

    pub fn class(&self, name: &str) -> Option<ClassIndex> {
        self.classes.position(|class| class.name == name)
    }

    /// The entry that serves `name`.
    pub fn model(&self, name: &str) -> Option<ModelIndex> {
        self.models.position(|model| model.name.matches(name))
    }

    pub fn model_entry(&self, name: &str) -> Option<&Model> {
        self.model(name).map(|index| &self.models[index])
    }

    /// Whether it is one of `api_keys`.
    pub fn is_gate_key(&self, key: &str) -> bool {
        matches!(&self.identity, Identity::ApiKeys(owners) if owners.contains_key(&Sha256::digest(key).0))
    }

    /// In the order of their names.
    pub fn listed_tenants(&self) -> impl Iterator<Item = (&str, &Tenant)> {
        self.tenants.iter().map(|(name, tenant)| (name.as_str(), tenant)).collect::<SortedMap<_, _>>().into_iter()
    }

    pub fn tenant(&self, name: &str) -> &Tenant {
        self.tenants.get(name).unwrap_or(&self.unlisted_tenant)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    OneTenant,
    Header(String),
    /// Set by another part of Envoy: the path of the property, and where a caller should have put it.
    Property {
        path: Vec<String>,
        source: &'static str,
    },
    /// By their SHA-256.
    ApiKeys(HashMap<[u8; 32], ApiKey>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiKey {
    pub tenant: String,
    pub name: Option<String>,
    pub expires_unix_ms: Option<u64>,
    /// Set by an override.
    pub is_revoked: bool,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub id: Id,
    pub cluster: String,
    pub url: Option<http::Uri>,
    /// `None` if neither the policy nor the URL says.
    pub provider: Option<Provider>,
    pub surface: Surface,
    pub credential: Option<Credential>,
    /// It has `credential: caller`.
    pub passes_gate_keys: bool,
    /// In lower case, like every sensitivity.
    pub trusted_for: Vec<String>,
    pub stream_usage: bool,
    pub terms: PoolTerms,
}

impl Pool {
    /// Set if its cluster signs each request.
    pub fn aws_scope(&self) -> Option<&AwsScope> {
        let Proof::Signature(scope) = &self.credential.as_ref()?.proof else { return None };
        Some(scope)
    }

    /// Nothing goes to such a pool with a caller's key.
    pub fn has_short_lived_credential(&self) -> bool {
        self.credential.as_ref().is_some_and(Credential::is_short_lived)
    }

    /// Whether a key that a caller meant for `other` may come here, if both serve the same model.
    pub fn takes_keys_for(&self, other: &Pool) -> bool {
        let public_host = |pool: &Pool| {
            pool.url.as_ref().filter(|url| url.scheme_str() == Some("https")).map(|url| BaseUrl::of(url).host_header)
        };
        let is_one_vendor = self.provider.is_some_and(|provider| provider != Provider::Compatible);
        self.passes_gate_keys
            || self.provider == other.provider && (is_one_vendor || public_host(self) == public_host(other))
    }
}

#[derive(Clone, Debug)]
pub struct Fleet {
    pub name: String,
    pub endpoints: Vec<Service>,
    /// Its password is each endpoint's one secret.
    pub user: Option<String>,
    pub budget_float: f64,
    pub terms: FleetTerms,
}

/// Where requests that name no model go.
#[derive(Clone, Copy, Debug)]
pub struct DefaultPool {
    pub pool: PoolIndex,
    /// Callers may use several providers, so neither a key nor a body is sent to a pool that was only guessed.
    pub is_guess: bool,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub name: Pattern,
    pub id: Id,
    /// At least one. Those for overflow come last.
    pub deployments: Vec<Deployment>,
    pub abilities: Abilities,
}

impl Model {
    pub fn pools(&self) -> impl Iterator<Item = PoolIndex> + Clone {
        self.deployments.iter().map(|deployment| deployment.pool)
    }

    /// Where a request goes that only one pool can take, if nothing says which.
    pub fn home(&self) -> &Deployment {
        &self.deployments[0]
    }

    pub fn at(&self, pool: PoolIndex) -> Option<&Deployment> {
        self.deployments.iter().find(|deployment| deployment.pool == pool)
    }
}

/// A model in one of its pools.
#[derive(Clone, Debug)]
pub struct Deployment {
    pub pool: PoolIndex,
    pub upstream_name: Option<String>,
    pub price: Option<Tariff>,
    pub service_tier: Option<String>,
    pub is_overflow: bool,
}

#[derive(Clone, Debug)]
pub struct Class {
    pub name: String,
    pub id: Id,
    pub deadline: Duration,
    /// The longest time with no byte from the provider. Only a class with the built-in deadline has one.
    pub idle_timeout: Option<Duration>,
    pub max_output_tokens: Option<u64>,
    pub first_output_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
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
pub struct Batch {
    pub max_wait: Duration,
    pub max_inputs: u32,
    pub workloads: Workloads,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Reduce {
    pub duplicates: bool,
    pub max_output_tokens: Option<u64>,
    pub reasoning_effort: Option<Effort>,
    pub workloads: Workloads,
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub ttl: Duration,
    pub max_bytes: u64,
    pub only_when_scarce: bool,
    pub workloads: Workloads,
    pub ignored_headers: Vec<String>,
    pub semantic: Option<Semantic>,
}

#[derive(Clone, Debug)]
pub struct Semantic {
    /// As a caller would name it.
    pub model: String,
    pub similarity: f64,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct Fallback {
    pub from: Pattern,
    pub to: ModelIndex,
    /// The model's name as a caller would write it; the entry that `to` points at may be a pattern.
    pub to_name: String,
    pub workloads: Workloads,
    /// It is also used when the wait for `from` would be longer than this.
    pub spill_after: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub app: Option<Pattern>,
    pub tenant: Option<Pattern>,
    pub model: Option<Pattern>,
    pub path: Option<Pattern>,
    pub headers: Vec<(String, Pattern)>,
    pub sets_class: Option<ClassIndex>,
    pub sets_workload: Option<String>,
    pub adds_sensitivity: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Tenant {
    pub id: Id,
    /// The classes it may ask for. The first is its default.
    pub classes: Vec<ClassIndex>,
    /// The policy wrote that list out, so even a rule cannot go beyond it.
    pub is_confined: bool,
    /// `None` allows all.
    pub models: Option<Arc<[Pattern]>>,
    pub weight: f32,
    pub limits: Option<TenantLimits>,
}

impl Tenant {
    pub fn budget(&self) -> Option<Budget> {
        self.limits?.budget
    }
}
