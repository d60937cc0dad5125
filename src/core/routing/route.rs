//! The models that may serve a request, and the pools of each.

use std::rc::Rc;

use super::capabilities;
use super::classify::{Caller, Profile};
use crate::conversation::Conversation;
use crate::health::Source;
use crate::policy::{Deployment, Fallback, Model, ModelIndex, Policy, Pool, PoolIndex};
use crate::protocol::request::Body;
use crate::protocol::tier::Service;
use crate::protocol::{Api, Endpoint, Way};
use crate::translate;
use crate::{Id, Refusal};

/// One request on one route.
#[derive(Clone, Copy)]
pub struct RoutedRequest<'a> {
    pub policy: &'a Policy,
    pub caller: &'a Caller,
    pub profile: &'a Profile,
    pub endpoint: &'a Endpoint,
    pub body: &'a Body,
    pub conversation: Option<&'a Conversation>,
    pub route: &'a Route,
}

/// One deployment that a request may go to. Until a pool is chosen, it stands for the model's others too.
#[derive(Clone, Debug)]
pub struct Route {
    model: ModelIndex,
    deployment: usize,
    pub pool: PoolIndex,
    /// The one that the provider is spoken to in. The caller's is in its `Endpoint`.
    pub api: &'static Api,
    /// The model's name as callers know it.
    pub name: Rc<str>,
    pub is_fallback: bool,
    /// The model's other pools will not do.
    pub is_pinned: bool,
    /// The pool that the caller's key was meant for, if it has one.
    pub key_pool: Option<PoolIndex>,
}

impl Route {
    /// At the model's first pool that is trusted with the request, or else at its first.
    fn new(policy: &Policy, profile: &Profile, model: ModelIndex, name: &str, api: &'static Api) -> Route {
        let pools = policy.models[model].pools();
        let deployment = pools.clone().position(|pool| is_trusted(&policy.pools[pool], profile)).unwrap_or(0);
        let (pool, key_pool) = (policy.models[model].deployments[deployment].pool, { pools }.next());
        Route { model, deployment, pool, api, name: name.into(), is_fallback: false, is_pinned: false, key_pool }
    }

    pub fn model<'a>(&self, policy: &'a Policy) -> &'a Model {
        &policy.models[self.model]
    }

    pub fn deployment<'a>(&self, policy: &'a Policy) -> &'a Deployment {
        &self.model(policy).deployments[self.deployment]
    }

    pub fn pool<'a>(&self, policy: &'a Policy) -> &'a Pool {
        &policy.pools[self.pool]
    }

    pub fn has_one_pool(&self, policy: &Policy) -> bool {
        self.is_pinned || self.model(policy).deployments.len() == 1
    }

    pub fn pinned(&self) -> Route {
        Route { is_pinned: true, ..self.clone() }
    }

    /// Itself at each pool that may take the request.
    pub fn pools<'a>(&self, policy: &'a Policy, profile: &'a Profile) -> impl Iterator<Item = Route> + use<'a> {
        // A call with no key of its own, such as a job, needs a pool's.
        let (own, needs_credential) = (self.clone(), self.key_pool.is_none() && self.pool(policy).credential.is_some());
        self.model(policy).pools().enumerate().filter_map(move |(deployment, pool)| {
            let it = &policy.pools[pool];
            let will_do = !own.is_pinned && is_trusted(it, profile) && (it.credential.is_some() || !needs_credential);
            (pool == own.pool || will_do).then(|| Route { deployment, pool, ..own.clone() })
        })
    }

    /// Whether the caller's key was meant for another provider, and so must not go there.
    pub fn drops_callers_key(&self, policy: &Policy) -> bool {
        let is_alike = |meant: PoolIndex| {
            !self.is_fallback
                && self.model(policy).at(meant).is_some()
                && self.pool(policy).takes_keys_for(&policy.pools[meant])
        };
        !self.key_pool.is_some_and(|meant| meant == self.pool || is_alike(meant))
    }

    /// Whether the provider gets whatever key the caller sent, and so answers for the caller's own account.
    pub fn has_callers_key(&self, policy: &Policy, caller: &Caller) -> bool {
        let pool = self.pool(policy);
        pool.credential.is_none()
            && !self.drops_callers_key(policy)
            && (pool.passes_gate_keys || !caller.has_only_gate_keys)
    }

    pub fn source(&self, policy: &Policy, caller: &Caller) -> Source {
        Source {
            key: if self.has_callers_key(policy, caller) { caller.api_key } else { Id::NONE },
            model: Id::of(self.name_there(policy)),
            tenant: caller.id,
        }
    }

    /// The name to write into the request, if it differs from the caller's.
    pub fn upstream_name<'a>(&'a self, policy: &'a Policy) -> Option<&'a str> {
        self.deployment(policy).upstream_name.as_deref().or(self.is_fallback.then_some(&*self.name))
    }

    /// What the provider calls the model.
    pub fn name_there<'a>(&'a self, policy: &'a Policy) -> &'a str {
        self.upstream_name(policy).unwrap_or(&self.name)
    }

    /// What the model takes, as far as its names tell.
    pub fn traits(&self, policy: &Policy) -> translate::Model {
        translate::Model::named(self.name_there(policy)).or_named(&self.name)
    }

    pub fn speaking(&self, api: &'static Api) -> Route {
        Route { api, ..self.clone() }
    }

    pub fn way<'a>(&self, policy: &'a Policy, endpoint: &Endpoint) -> Way<'a> {
        self.pool(policy).surface.way(endpoint, || self.traits(policy))
    }

    /// To each of the model's pools.
    pub fn ways<'a>(&self, policy: &'a Policy, endpoint: &Endpoint) -> impl Iterator<Item = Way<'a>> {
        self.model(policy).pools().enumerate().map(move |(deployment, pool)| {
            policy.pools[pool].surface.way(endpoint, || Route { deployment, pool, ..self.clone() }.traits(policy))
        })
    }

    /// Whether a prompt has as many tokens at each of the model's pools. One that is translated differently has not.
    pub fn is_counted_alike(&self, policy: &Policy, endpoint: &Endpoint) -> bool {
        let mut translations =
            self.ways(policy, endpoint).map(|way| if let Way::Translated(to) = way { to.first() } else { None });
        let first = translations.next();
        translations.all(|other| Some(other) == first)
    }

    /// The service that the provider is asked for.
    pub fn service(&self, policy: &Policy, callers: Service) -> Service {
        let mut service = callers;
        self.deployment(policy).service_tier.iter().for_each(|tier| service.note_tier(tier.as_bytes()));
        service
    }
}

fn is_trusted(pool: &Pool, profile: &Profile) -> bool {
    capabilities::untrusted(pool, profile).is_none()
}

pub fn check_trust(pool: &Pool, profile: &Profile) -> Result<(), Refusal> {
    match capabilities::untrusted(pool, profile) {
        Some(label) => Err(Refusal::denied(format!("This model is not trusted with `{label}` data; use one that is."))),
        None => Ok(()),
    }
}

/// The model that the caller asked for.
pub fn primary(policy: &Policy, profile: &Profile, name: &str, api: &'static Api) -> Result<Route, Refusal> {
    let model = policy.model(name).ok_or_else(|| match name {
        "" => Refusal::invalid("The request names no model; add `model`."),
        _ => Refusal::denied(format!("The policy does not list the model `{name}`; use one that it does.")),
    })?;
    if !profile.may_use(name) {
        return Err(Refusal::denied(format!(
            "This tenant may not use the model `{name}`; check that the request names the right tenant. \
             GET /v1/models lists the models that it may use."
        )));
    }
    // A wider pattern must not give the same model another price or pool.
    let own = &policy.models[model].name;
    let is_meant = |other: &&Model| {
        other.name.matches_in_any_case(name) && !other.name.as_str().eq_ignore_ascii_case(own.as_str())
    };
    if !own.is_exact()
        && let Some(meant) = policy.models[..model].iter().find(is_meant)
    {
        return Err(Refusal::denied(format!("The policy spells this model `{}`; use that case.", meant.name.as_str())));
    }
    let route = Route::new(policy, profile, model, name, api);
    check_trust(route.pool(policy), profile).map(|()| route)
}

/// The fallbacks that the request's class names for its model, in order, whether or not they are fit for it.
pub fn fallbacks<'a>(
    policy: &'a Policy,
    profile: &'a Profile,
    primary: &'a Route,
) -> impl Iterator<Item = (&'a Fallback, Route)> + use<'a> {
    let named = policy.classes[profile.class].fallbacks.iter().filter(|fallback| fallback.from.matches(&primary.name));
    named.filter(|fallback| profile.may_use(&fallback.to_name)).map(|fallback| {
        let route = Route::new(policy, profile, fallback.to, &fallback.to_name, primary.api);
        (fallback, Route { is_fallback: true, key_pool: primary.key_pool, ..route })
    })
}
