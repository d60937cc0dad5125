//! Which of its models a request goes to now. The ledger then chooses among that model's pools.

use super::capabilities::{self, Unfit, Uses};
use super::classify::{Caller, Profile};
use super::route::{Route, fallbacks};
use crate::admission::{Claim, Ledger, Moment};
use crate::health::{Applicant, Availability};
use crate::policy::{Fallback, Policy};
use crate::{Duration, Id, Instant, Reason, Refusal, Stage};

const FAILING: &str = "The provider is failing, and no other may take this request.";
const DRAINED: &str = "An operator has drained this model's pool, and no other may take this request.";
/// A drain may be lifted at any time.
const DRAIN_REVIEW: Duration = Duration::from_secs(30);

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

/// A request that some of its pools would not take as it was sent.
pub trait Carrier {
    fn is_translated(&self, policy: &Policy, route: &Route) -> bool;
    /// False if the route's own pool cannot be sent it, though another of the model's may.
    fn can_reach(&self, policy: &Policy, route: &Route) -> bool;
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
    pub carrier: Option<&'a dyn Carrier>,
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
            carrier: None,
            waited: None,
            start_by,
            random_draw: 0.0,
            failures: &[],
            may_defer: false,
        }
    }

    /// Takes the first route with nothing against it, or else the least bad. `draft` makes the claim for one.
    pub fn make<T>(&self, draft: impl Fn(&Route) -> Result<(Claim, T), Refusal>) -> Result<(Claim, T), Refusal> {
        let mut best = match self.drawback(self.primary).map(|drawback| (drawback, draft(self.primary))) {
            Ok((None, Ok(own))) => return Ok(self.spill(&own.0, &draft).unwrap_or(own)),
            Ok((Some(drawback), Ok(own))) => Ok((drawback, own)),
            Ok((_, Err(refusal))) if refusal.reason != Reason::TranslationUnsupported => return Err(refusal),
            Ok((_, Err(refusal))) | Err(refusal) => Err(refusal),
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
        // A translation knows which state can be left behind, and refuses the rest.
        let is_translated =
            |it: &dyn Carrier| route.pools(self.policy, self.profile).all(|at| it.is_translated(self.policy, &at));
        let uses = if self.carrier.is_some_and(is_translated) { self.uses.without_state() } else { self.uses };
        capabilities::check(self.policy, fallback, self.profile, &uses)?;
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

    /// That of its best pool. An error if none can be used in time.
    fn drawback(&self, route: &Route) -> Result<Option<Drawback>, Refusal> {
        let is_reached = |route: &Route| self.carrier.is_none_or(|it| it.can_reach(self.policy, route));
        let other = (!is_reached(route)).then(|| route.pools(self.policy, self.profile).find(is_reached)).flatten();
        let mut best = self.drawback_at(other.as_ref().unwrap_or(route));
        let others = (best != Ok(None)).then(|| route.pools(self.policy, self.profile));
        for other in others.into_iter().flatten().filter(is_reached) {
            best = match (best, self.drawback_at(&other)) {
                (_, Ok(None)) => return Ok(None),
                (Ok(best), Ok(drawback)) if drawback < best => Ok(drawback),
                (Err(_), Ok(drawback)) => Ok(drawback),
                (Err(later), Err(refusal)) if refusal.retry_in < later.retry_in => Err(refusal),
                (best, _) => best,
            };
        }
        best
    }

    /// Whether nothing is against the route's own pool.
    pub fn is_sound(&self, route: &Route) -> bool {
        self.drawback_at(route) == Ok(None)
    }

    fn drawback_at(&self, route: &Route) -> Result<Option<Drawback>, Refusal> {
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
            Availability::Drained { until } => (Reason::RouteUnavailable, DRAINED, until.min(now + DRAIN_REVIEW)),
        };
        Err(Refusal::new(reason, message).retry_in(until - now))
    }
}
