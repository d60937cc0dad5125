//! A policy as compiled, and the words in which it is written. The `config` crate makes one.

pub mod abilities;
mod base_url;
mod choices;
mod compiled;
pub mod control;
mod credential;
mod error;
mod index;
mod pattern;
pub mod secret;
pub mod server;
mod service_account;
pub mod spend;
pub mod store;
pub mod terms;

pub use self::abilities::{Abilities, Feature};
pub use self::base_url::BaseUrl;
pub use self::choices::{Mode, MtlsField, OtherRequests, Power, Spend};
pub use self::compiled::{
    Batch, Cache, Class, DefaultPool, Fallback, Fleet, Identity, Model, Policy, Reduce, Retry, Rule, Semantic, Tenant,
    *,
};
pub use self::control::{Condition, Escalation, Operator, Order, Payer, Promotion};
pub use self::credential::{AwsScope, Credential, Grant, Proof, UNSIGNED, token_cluster};
pub use self::error::PolicyError;
pub use self::index::{ClassIndex, ModelIndex, PoolIndex, TiVec};
pub use self::pattern::{Pattern, Workloads};
pub use self::secret::{FILES_CLUSTER, Secret, Source};
pub use self::server::{CLUSTER_PREFIX, Certificates, Service};
pub use self::service_account::{GOOGLE_TOKEN_URL, ServiceAccount};
pub use self::store::{Defer, Keys, Store};
pub use self::terms::{
    BreakerTerms, Budget, ClassTerms, FleetTerms, Period, PoolTerms, Rate, SlowdownTerms, TenantLimits,
};
