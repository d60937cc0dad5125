//! Which models may serve a request, and which of them it goes to now.

use std::rc::Rc;

use super::capabilities::{self, Unfit, Uses};
use super::classify::{Caller, Profile};
use crate::admission::{Claim, Ledger, Moment};
use crate::health::{Applicant, Availability, Source};
use crate::policy::{Fallback, Model, ModelIndex, Policy, Pool, PoolIndex};
use crate::protocol::request::Body;
use crate::protocol::{Api, Endpoint};
use crate::{Duration, Id, Instant, Reason, Refusal, Stage};

/// One request on one route.
#[derive(Clone, Copy)]
pub struct RoutedRequest<'a> {
    pub policy: &'a Policy,
    pub caller: &'a Caller,
    pub profile: &'a Profile,
    pub endpoint: &'a Endpoint,
    pub body: &'a Body,
    pub route: &'a Route,
}

const FAILING: &str = "The provider is failing, and no other may take this request.";

/// One deployment that a request may go to.
#[derive(Clone, Debug)]
pub struct Route {
    model: ModelIndex,
    pub pool: PoolIndex,
    /// The one that the provider is spoken to in. The caller's is in its `Endpoint`.
    pub api: &'static Api,
    /// The model's name as callers know it.
    pub name: Rc<str>,
    pub is_fallback: bool,
    /// It lies in another pool than the caller meant, so the caller's key must not go there.
    pub changes_pool: bool,
}

impl Route {
    pub fn model<'a>(&self, policy: &'a Policy) -> &'a Model {
        &policy.models[self.model]
    }

    pub fn pool<'a>(&self, policy: &'a Policy) -> &'a Pool {
        &policy.pools[self.pool]
    }

    /// Whether the provider gets whatever key the caller sent, and so answers for the caller's own account.
    pub fn has_callers_key(&self, policy: &Policy, caller: &Caller) -> bool {
        let pool = self.pool(policy);
        pool.credential.is_none() && !self.changes_pool && (pool.passes_gate_keys || !caller.has_only_gate_keys)
    }

    pub fn source(&self, policy: &Policy, caller: &Caller) -> Source {
        Source {
            key: if self.has_callers_key(policy, caller) { caller.api_key } else { Id::NONE },
            model: Id::of(self.upstream_name(policy).unwrap_or(&self.name)),
            tenant: caller.id,
        }
    }

    /// The name to write into the request, if it differs from the caller's.
    pub fn upstream_name<'a>(&'a self, policy: &'a Policy) -> Option<&'a str> {
        self.model(policy).upstream_name.as_deref().or(self.is_fallback.then_some(&*self.name))
    }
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
    let route = Route {
        model,
        pool: policy.models[model].pool,
        api,
        name: name.into(),
        is_fallback: false,
        changes_pool: false,
    };
    check_trust(route.pool(policy), profile).map(|()| route)
}

/// The fallbacks that the request's class names for its model, in order, whether or not they are fit for it.
pub fn fallbacks<'a>(
    policy: &'a Policy,
    profile: &Profile,
    primary: &'a Route,
) -> impl Iterator<Item = (&'a Fallback, Route)> + use<'a> {
    let named = policy.classes[profile.class].fallbacks.iter().filter(|fallback| fallback.from.matches(&primary.name));
    named.map(|fallback| {
        let (model, name) = (fallback.to, fallback.to_name.as_str().into());
        let pool = policy.models[model].pool;
        let changes_pool = primary.changes_pool || pool != primary.pool;
        (fallback, Route { model, pool, api: primary.api, name, is_fallback: true, changes_pool })
    })
}

fn unfit_fallback(route: &Route, unfit: &Unfit) -> String {
    format!("Its fallback `{}` {unfit}.", route.name)
}

/// Why another route would be better, from the mildest to the worst.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Drawback {
    Slow,
    /// It has failed this request so many times.
    Failed(usize),
    MustWait,
    /// It fails many calls.
    LastResort,
}

/// One request's choice among its routes.
pub struct Choice<'a> {
    pub policy: &'a Policy,
    pub ledger: &'a Ledger,
    pub now: Moment,
    pub caller: &'a Caller,
    pub arrived: Instant,
    pub profile: &'a Profile,
    pub primary: &'a Route,
    pub uses: Uses,
    /// Set once it has a place in a queue, where the forecast for a newcomer no longer applies.
    pub waited: Option<Duration>,
    pub start_by: Instant,
    /// From 0 to 1. A stage that is being undone still applies to requests whose random draw is below its force.
    pub random_draw: f64,
    /// The pool of each attempt that has failed.
    pub failures: &'a [Id],
    /// It can become a job, which is better than a pool that fails many calls.
    pub may_defer: bool,
}

impl<'a> Choice<'a> {
    /// For a short text that arrives now, and cannot wait.
    pub fn for_usual_request(
        policy: &'a Policy,
        ledger: &'a Ledger,
        now: Moment,
        caller: &'a Caller,
        profile: &'a Profile,
        primary: &'a Route,
    ) -> Self {
        let (arrived, start_by, uses) = (now.at, now.at, Uses::default());
        Choice {
            policy,
            ledger,
            now,
            caller,
            arrived,
            profile,
            primary,
            uses,
            waited: None,
            start_by,
            random_draw: 0.0,
            failures: &[],
            may_defer: false,
        }
    }

    /// Takes the first route with nothing against it, or else the least bad. `draft` makes the claim for one.
    pub fn make<T>(&self, draft: impl Fn(&Route) -> Result<(Claim, T), Refusal>) -> Result<(Claim, T), Refusal> {
        let mut best = match self.drawback(self.primary) {
            Ok(None) => return draft(self.primary).map(|own| self.spill(&own.0, &draft).unwrap_or(own)),
            Ok(Some(drawback)) => Ok((drawback, draft(self.primary)?)),
            Err(refusal) => Err(refusal),
        };
        let (mut first_unfit, mut has_fit) = (None, false);
        for (fallback, route) in fallbacks(self.policy, self.profile, self.primary) {
            let drafted = match self.fit(fallback, &route, &draft) {
                Ok(drafted) => drafted,
                Err(unfit) => {
                    first_unfit.get_or_insert((route, unfit));
                    continue;
                }
            };
            has_fit = true;
            best = match (best, self.drawback(&route)) {
                (_, Ok(None)) => return Ok(drafted),
                (Ok(best), Ok(Some(drawback))) if best.0 <= drawback => Ok(best),
                (_, Ok(Some(drawback))) => Ok((drawback, drafted)),
                (Err(sooner), Err(refusal)) if refusal.retry_in < sooner.retry_in => Err(refusal),
                (best, Err(_)) => best,
            };
        }
        let (drawback, (claim, noted)) = best.map_err(|refusal| match first_unfit {
            Some((route, unfit)) if !has_fit && refusal.reason == Reason::RouteUnavailable => {
                Refusal { reason: Reason::FallbackUnsupported, ..refusal }.and(unfit_fallback(&route, &unfit))
            }
            _ => refusal,
        })?;
        Ok((Claim { is_last_resort: drawback == Drawback::LastResort, ..claim }, noted))
    }

    /// A sentence that says why no fallback may take the request, if its class names one and none may.
    pub fn why_no_fallback<T>(&self, draft: impl Fn(&Route) -> Result<T, Refusal>) -> Option<String> {
        let objections = fallbacks(self.policy, self.profile, self.primary)
            .map(|(fallback, route)| self.fit(fallback, &route, &draft).err().map(|it| unfit_fallback(&route, &it)));
        objections.collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    pub fn fit<T>(
        &self,
        fallback: &Fallback,
        route: &Route,
        draft: impl Fn(&Route) -> Result<T, Refusal>,
    ) -> Result<T, Unfit> {
        capabilities::check(self.policy, fallback, self.profile, &self.uses)?;
        draft(route).map_err(Unfit::Allowance)
    }

    /// A fallback that would start sooner than `own`, if the wait for that is longer than the policy likes.
    fn spill<T>(&self, own: &Claim, draft: impl Fn(&Route) -> Result<(Claim, T), Refusal>) -> Option<(Claim, T)> {
        let spills = |fallback: &&Fallback| fallback.spill_after.is_some();
        self.policy.classes[self.profile.class].fallbacks.iter().find(spills)?;
        let wait = self.ledger.expected_wait(own, self.now);
        let is_too_long = |after: Duration| self.waited.unwrap_or(wait) >= after.min(self.profile.max_wait);
        fallbacks(self.policy, self.profile, self.primary)
            .filter(|(fallback, route)| {
                fallback.spill_after.is_some_and(is_too_long) && self.drawback(route) == Ok(None)
            })
            .filter_map(|(fallback, route)| self.fit(fallback, &route, &draft).ok())
            .find(|(claim, _)| self.ledger.expected_wait(claim, self.now) < wait)
    }

    /// An error if the route cannot be used in time.
    fn drawback(&self, route: &Route) -> Result<Option<Drawback>, Refusal> {
        let (pool, now) = (route.pool(self.policy).id, self.now.at);
        let applicant = Applicant {
            source: route.source(self.policy, self.caller),
            arrived: self.arrived,
            random_draw: self.random_draw as f32,
        };
        let (reason, message, until) = match self.ledger.availability(pool, applicant, now) {
            Availability::LastResort if self.may_defer => (Reason::RouteUnavailable, FAILING, now),
            Availability::LastResort => return Ok(Some(Drawback::LastResort)),
            Availability::Usable => {
                let failures = self.failures.iter().filter(|failed| **failed == pool).count();
                let is_slow = self.random_draw < self.ledger.force(pool, Stage::Reroute, now)
                    && !self.ledger.wants_probe(pool, now);
                return Ok((failures > 0).then_some(Drawback::Failed(failures)).or(is_slow.then_some(Drawback::Slow)));
            }
            Availability::Paused { until } if until > self.start_by => {
                (Reason::RateLimited, "The provider asked for a pause.", until)
            }
            Availability::Rationed | Availability::Paused { .. } => return Ok(Some(Drawback::MustWait)),
            Availability::Shut { until, is_quota_spent: true } if applicant.source.key != Id::NONE => (
                Reason::RouteUnavailable,
                "The provider says that the quota of this request's own API key is spent.",
                until,
            ),
            Availability::Shut { until, is_quota_spent: true } => (
                Reason::RouteUnavailable,
                "The provider's quota is spent, and no other may take this request; tell the operator.",
                until,
            ),
            Availability::Shut { until, .. } => (Reason::RouteUnavailable, FAILING, until),
        };
        Err(Refusal::new(reason, message).retry_in(until - now))
    }
}
