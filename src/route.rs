//! Which models may serve a request, and which of them it goes to now.

use crate::admission::{Availability, Ledger};
use crate::classify::Profile;
use crate::clock::Micros;
use crate::policy::{Model, Policy, Pool};
use crate::refusal::{Reason, Refusal};

#[derive(Clone, Debug)]
pub struct Route {
    model: usize,
    /// The model's name as callers know it.
    pub name: String,
    pub is_fallback: bool,
    /// It lies in another pool than the caller meant, so the caller's key must not go there.
    pub changes_pool: bool,
}

impl Route {
    pub fn model<'a>(&self, policy: &'a Policy) -> &'a Model {
        &policy.models[self.model]
    }

    pub fn pool<'a>(&self, policy: &'a Policy) -> &'a Pool {
        &policy.pools[self.model(policy).pool]
    }

    /// The name to write into the request, if it differs from the caller's.
    pub fn upstream_name<'a>(&'a self, policy: &'a Policy) -> Option<&'a str> {
        self.model(policy).upstream_name.as_deref().or(self.is_fallback.then_some(&self.name))
    }
}

pub fn check_trust(pool: &Pool, profile: &Profile) -> Result<(), Refusal> {
    match profile.sensitivities.iter().find(|label| !pool.trusted_for.contains(label)) {
        Some(label) => Err(Refusal::denied(format!("This model is not trusted with `{label}` data; use one that is."))),
        None => Ok(()),
    }
}

/// The model that the caller asked for.
pub fn primary(policy: &Policy, profile: &Profile, name: &str) -> Result<Route, Refusal> {
    let model = policy.model(name).ok_or_else(|| match name {
        "" => Refusal::invalid("The request names no model; add `model`."),
        _ => Refusal::denied(format!("The policy does not list the model `{name}`; use one that it does.")),
    })?;
    let route = Route { model, name: name.to_owned(), is_fallback: false, changes_pool: false };
    check_trust(route.pool(policy), profile).map(|()| route)
}

fn fallbacks<'a>(policy: &'a Policy, profile: &'a Profile, primary: &'a Route) -> impl Iterator<Item = Route> {
    let is_approved = |workloads: &Vec<String>| profile.workload.as_ref().is_some_and(|own| workloads.contains(own));
    policy.classes[profile.class]
        .fallbacks
        .iter()
        .filter(move |fallback| {
            fallback.from.matches(&primary.name) && fallback.workloads.as_ref().is_none_or(is_approved)
        })
        .map(|fallback| Route {
            model: fallback.to,
            name: fallback.to_name.clone(),
            is_fallback: true,
            changes_pool: policy.models[fallback.to].pool != primary.model(policy).pool,
        })
        .filter(|route| check_trust(route.pool(policy), profile).is_ok())
}

/// The first route that is usable now; failing that, the first that is worth waiting for until `start_by`.
pub fn choose(
    policy: &Policy,
    ledger: &Ledger,
    profile: &Profile,
    primary: &Route,
    start_by: Micros,
    now: Micros,
) -> Result<Route, Refusal> {
    let (mut worth_waiting, mut refusals) = (None, Vec::new());
    for route in std::iter::once(primary.clone()).chain(fallbacks(policy, profile, primary)) {
        let (reason, message, until) = match ledger.availability(route.pool(policy).id, now) {
            Availability::Usable => return Ok(route),
            Availability::Resting { until } if until > start_by => {
                (Reason::RateLimited, "The provider asked for a pause; retry after the time given.", until)
            }
            Availability::Rationed | Availability::Resting { .. } => {
                worth_waiting.get_or_insert(route);
                continue;
            }
            Availability::Shut { until, is_quota_spent: true } => (
                Reason::RouteUnavailable,
                "The provider's quota is spent and no approved fallback is up; tell the operator.",
                until,
            ),
            Availability::Shut { until, .. } => (
                Reason::RouteUnavailable,
                "The provider is failing and no approved fallback is up; retry after the time given.",
                until,
            ),
        };
        refusals.push(Refusal::new(reason, message).retry_in(until - now));
    }
    let soonest = || refusals.into_iter().min_by_key(|refusal| refusal.retry_in).unwrap_or_else(Refusal::no_books);
    worth_waiting.ok_or_else(soonest)
}
