//! A read-only outline of a compiled policy, with its defaults filled in.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

pub use super::abilities::{Feature, Protocol};
pub use super::pattern::Pattern;
pub use super::terms::Period;
use super::terms::{self, Rate};
use super::{self as compiled, Policy};
pub use super::{Retry, Rule};
pub use crate::protocol::request::Effort;

/// Pools, models and classes refer to each other by their places in these lists.
#[derive(Clone, Debug)]
pub struct Outline {
    pub identity: Identity,
    pub pools: Vec<Pool>,
    /// In the order in which they are matched.
    pub models: Vec<Model>,
    /// From the highest priority to the lowest.
    pub classes: Vec<Class>,
    pub default_class: usize,
    pub rules: Vec<Rule>,
    pub tenants: BTreeMap<String, Tenant>,
    pub unlisted_tenant: Tenant,
    /// The classes to which escalations in force raise requests.
    pub promotions: Vec<usize>,
    /// The policy with all its escalations in force, if it has any.
    pub escalated: Option<Box<Outline>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    OneTenant,
    Header(String),
    /// A JWT, a client certificate or an API key.
    Proven,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub limits: Limits,
    pub min_active: Option<u32>,
    pub preemptions_per_minute: f64,
    pub trusted_for: Vec<String>,
    pub breaker: Breaker,
    pub slowdown: Option<Slowdown>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Limits {
    pub max_active: Option<u32>,
    pub requests_per_minute: Option<f64>,
    pub burst: Option<u32>,
    pub tokens_per_minute: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Breaker {
    pub min_samples: u32,
    pub window: Duration,
    pub cooldown: Duration,
    pub probes: u32,
    pub ramp: Duration,
    pub is_last_resort: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Slowdown {
    pub first_output: Duration,
    pub min_samples: u32,
    pub sustain: Duration,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub name: Pattern,
    pub pool: usize,
    pub upstream_name: Option<String>,
    pub price: Option<Price>,
    pub context: Option<u64>,
    pub supports: Vec<Feature>,
    /// `None` is all of them.
    pub protocols: Option<Vec<Protocol>>,
}

impl Model {
    pub fn speaks(&self, protocol: Protocol) -> bool {
        self.protocols.as_ref().is_none_or(|spoken| spoken.contains(&protocol))
    }

    /// Zero if it has no price.
    pub fn cost(&self, input_tokens: u32, output_tokens: u32) -> f64 {
        let (input, output) = (f64::from(input_tokens), f64::from(output_tokens));
        self.price.map_or(0.0, |price| (input * price.input + output * price.output) / 1e6)
    }
}

/// For a million tokens.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

#[derive(Clone, Debug)]
pub struct Class {
    pub name: String,
    pub priority: u32,
    pub deadline: Duration,
    pub max_wait: Duration,
    pub first_output_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    pub max_queue: u32,
    pub max_output_tokens: Option<u64>,
    pub reserve: f64,
    pub min_share: f64,
    pub budget: Option<Budget>,
    pub fallbacks: Vec<Fallback>,
    pub preemptible: bool,
    pub is_observed: bool,
    pub retry: Option<Retry>,
    pub reduce: Option<Reduce>,
    pub cache: Option<Cache>,
    pub batch: Option<Batch>,
    pub defer: Option<Defer>,
}

#[derive(Clone, Debug)]
pub struct Defer {
    pub max_age: Duration,
    /// `None` is every workload.
    pub workloads: Option<Vec<String>>,
    pub headers: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub max_wait: Duration,
    pub max_inputs: u32,
    /// `None` is every workload.
    pub workloads: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Reduce {
    pub duplicates: bool,
    pub max_output_tokens: Option<u64>,
    pub reasoning_effort: Option<Effort>,
    /// `None` is every workload.
    pub workloads: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub ttl: Duration,
    pub max_bytes: u64,
    pub only_when_scarce: bool,
    /// `None` is every workload.
    pub workloads: Option<Vec<String>>,
    pub ignored_headers: Vec<String>,
    /// The model that embeds, and the least similarity.
    pub semantic: Option<(String, f64)>,
}

#[derive(Clone, Debug)]
pub struct Fallback {
    pub from: Pattern,
    pub to: String,
    /// `None` approves every workload.
    pub workloads: Option<Vec<String>>,
    pub spill_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Budget {
    pub amount: f64,
    pub per: Period,
}

#[derive(Clone, Debug)]
pub struct Tenant {
    /// The first is its default.
    pub classes: Vec<usize>,
    /// Even a rule cannot give it another class.
    pub is_confined: bool,
    pub limits: Limits,
    pub budget: Option<Budget>,
}

impl Outline {
    pub fn of(policy: &Policy) -> Self {
        let escalated = (!policy.escalations.is_empty()).then(|| {
            let mut changed = policy.clone();
            for escalation in &policy.escalations {
                // One that clashes with an earlier one changes nothing in the filter either.
                changed.obey(&escalation.order, 0).ok();
            }
            Box::new(Self::as_it_stands(&changed))
        });
        Self { escalated, ..Self::as_it_stands(policy) }
    }

    fn as_it_stands(policy: &Policy) -> Self {
        Self {
            identity: match &policy.identity {
                compiled::Identity::OneTenant => Identity::OneTenant,
                compiled::Identity::Header(name) => Identity::Header(name.clone()),
                compiled::Identity::Property { .. } | compiled::Identity::ApiKeys(_) => Identity::Proven,
            },
            pools: policy.pools.iter().map(pool).collect(),
            models: policy.models.iter().map(model).collect(),
            classes: policy.classes.iter().map(class).collect(),
            default_class: policy.default_class,
            rules: policy.rules.clone(),
            tenants: policy.tenants.iter().map(|(name, terms)| (name.clone(), tenant(terms))).collect(),
            unlisted_tenant: tenant(&policy.unlisted_tenant),
            promotions: policy.promotions.iter().map(|promotion| promotion.to).collect(),
            escalated: None,
        }
    }

    /// The entry that serves `name`.
    pub fn model(&self, name: &str) -> Option<&Model> {
        self.models.iter().find(|model| model.name.matches(name))
    }

    pub fn class(&self, name: &str) -> Option<usize> {
        self.classes.iter().position(|class| class.name == name)
    }

    pub fn tenant(&self, name: &str) -> &Tenant {
        self.tenants.get(name).unwrap_or(&self.unlisted_tenant)
    }
}

fn pool(pool: &compiled::Pool) -> Pool {
    let (terms, breaker) = (pool.terms, pool.terms.breaker);
    Pool {
        name: pool.name.clone(),
        limits: limits(Some(terms.max_active), terms.requests, terms.tokens),
        min_active: terms.min_active,
        preemptions_per_minute: terms.preemptions.per_minute,
        trusted_for: pool.trusted_for.clone(),
        breaker: Breaker {
            min_samples: breaker.min_samples,
            window: Duration::from_micros(breaker.window),
            cooldown: Duration::from_micros(breaker.cooldown),
            probes: breaker.probes,
            ramp: Duration::from_micros(breaker.ramp),
            is_last_resort: breaker.is_last_resort,
        },
        slowdown: terms.slowdown.map(|slowdown| Slowdown {
            first_output: Duration::from_micros(slowdown.first_output),
            min_samples: slowdown.min_samples,
            sustain: Duration::from_micros(slowdown.sustain),
        }),
    }
}

fn limits(max_active: Option<u32>, requests: Option<Rate>, tokens: Option<Rate>) -> Limits {
    let per_minute = |rate: Rate| rate.per_minute;
    let burst = requests.map(|rate| rate.burst as u32);
    Limits {
        max_active,
        requests_per_minute: requests.map(per_minute),
        burst,
        tokens_per_minute: tokens.map(per_minute),
    }
}

fn model(model: &compiled::Model) -> Model {
    Model {
        name: model.name.clone(),
        pool: model.pool,
        upstream_name: model.upstream_name.clone(),
        price: model.price.map(|price| Price { input: price.base.input.units(), output: price.base.output.units() }),
        context: model.abilities.context,
        supports: model.abilities.supports.clone(),
        protocols: model.abilities.protocols.clone(),
    }
}

fn class(class: &compiled::Class) -> Class {
    let fallback = |fallback: &compiled::Fallback| Fallback {
        from: fallback.from.clone(),
        to: fallback.to_name.clone(),
        workloads: fallback.workloads.0.clone(),
        spill_after: fallback.spill_after.map(Duration::from_micros),
    };
    Class {
        name: class.name.clone(),
        priority: class.terms.priority,
        deadline: Duration::from_micros(class.deadline),
        max_wait: Duration::from_micros(class.terms.max_wait),
        first_output_timeout: class.first_output_timeout.map(Duration::from_micros),
        stall_timeout: class.stall_timeout.map(Duration::from_micros),
        max_queue: class.terms.max_queue,
        max_output_tokens: class.max_output_tokens,
        reserve: class.terms.reserve,
        min_share: class.terms.min_share,
        budget: class.terms.budget.map(budget),
        fallbacks: class.fallbacks.iter().map(fallback).collect(),
        preemptible: class.terms.preemptible,
        is_observed: class.terms.is_observed,
        retry: class.retry,
        defer: class.defer.as_ref().map(|defer| Defer {
            max_age: Duration::from_micros(defer.max_age),
            workloads: defer.workloads.0.clone(),
            headers: defer.headers.clone(),
        }),
        batch: class.batch.as_ref().map(|batch| Batch {
            max_wait: Duration::from_micros(batch.max_wait),
            max_inputs: batch.max_inputs,
            workloads: batch.workloads.0.clone(),
        }),
        cache: class.cache.as_ref().map(|cache| Cache {
            ttl: Duration::from_micros(cache.ttl),
            max_bytes: cache.max_bytes,
            only_when_scarce: cache.only_when_scarce,
            workloads: cache.workloads.0.clone(),
            ignored_headers: cache.ignored_headers.clone(),
            semantic: cache.semantic.as_ref().map(|it| (it.model.clone(), it.similarity)),
        }),
        reduce: class.reduce.as_ref().map(|reduce| Reduce {
            duplicates: reduce.duplicates,
            max_output_tokens: reduce.max_output_tokens,
            reasoning_effort: reduce.reasoning_effort,
            workloads: reduce.workloads.0.clone(),
        }),
    }
}

fn budget(budget: terms::Budget) -> Budget {
    Budget { amount: budget.amount.units(), per: budget.per }
}

fn tenant(tenant: &compiled::Tenant) -> Tenant {
    let terms = tenant.limits.unwrap_or_default();
    Tenant {
        classes: tenant.classes.clone(),
        is_confined: tenant.is_confined,
        limits: limits(terms.max_active, terms.requests, terms.tokens),
        budget: terms.budget.map(budget),
    }
}
