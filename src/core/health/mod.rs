//! How much a pool can take right now, judged from how its requests end.

mod adaptive;
mod breaker;
mod outage;
pub mod outcome;
pub mod pauses;
mod scope;
mod slowdown;
mod suspects;
#[cfg(test)]
mod tests;
mod timing;

use serde::{Deserialize, Serialize};

use self::adaptive::Adaptive;
use self::breaker::Breaker;
pub use self::breaker::Phase;
pub use self::outcome::{Outcome, Sample};
pub use self::pauses::{Cause, Pauses, Report};
pub use self::scope::{Scope, Source};
use self::slowdown::Ladder;
use self::timing::Timings;
pub use self::timing::{CallSize, Timed};
pub use crate::Stage;
use crate::policy::PoolTerms;
use crate::{Duration, Id, Instant};

/// A request that asks for a pool.
#[derive(Clone, Copy, Debug)]
pub struct Applicant {
    pub source: Source,
    pub arrived: Instant,
    /// From 0 to 1. During an outage, the lowest get to try.
    pub random_draw: f32,
}

/// What a pool can do for one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Availability {
    Usable,
    /// It is recovering, and has all the requests that it may have for now.
    Rationed,
    /// It fails many calls, so it is only for a request that has nowhere else to go.
    LastResort,
    /// The provider asked for a pause.
    Paused {
        until: Instant,
    },
    Shut {
        until: Instant,
        is_quota_spent: bool,
    },
    /// By an override.
    Drained {
        until: Instant,
    },
}

/// After a failure, requests with a choice avoid the pool for this long, times the failures in a row.
const AVOIDED_FOR: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Failure {
    at: Instant,
    in_a_row: u32,
    /// `None` once a second tenant has met one.
    tenant: Option<Id>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Health {
    breaker: Breaker,
    adaptive: Adaptive,
    pub ladder: Ladder,
    timings: Timings,
    pub pauses: Pauses,
    /// The latest start of a request that has succeeded.
    last_success: Instant,
    /// Set if no request has succeeded since.
    last_failure: Option<Failure>,
}

impl Health {
    /// Of the pool as a whole.
    pub fn phase(&self, terms: &PoolTerms, now: Instant) -> Phase {
        match (self.breaker.shown_phase(&terms.breaker, now), self.pauses.account_fault(now)) {
            (_, Some(fault)) if now < fault.until => Phase::Open { until: fault.until },
            (Phase::Normal | Phase::Ramping, Some(_)) => Phase::Probing,
            (phase, _) => phase,
        }
    }

    pub fn tripped_until(&self, source: Source) -> Option<Instant> {
        self.breaker.tripped_until(source)
    }

    pub fn stage(&self, terms: &PoolTerms, now: Instant) -> Stage {
        match (self.phase(terms, now), self.ladder.stage()) {
            (Phase::Open { .. }, _) => Stage::Open,
            (Phase::Probing, _) => Stage::Probing,
            (Phase::Ramping, Stage::Normal) => Stage::Ramping,
            (Phase::Ramping | Phase::Normal, stage) => stage,
        }
    }

    /// `is_ramp_full` if as many requests are in flight as `ramped_limit` allows.
    pub fn availability(&self, terms: &PoolTerms, it: Applicant, is_ramp_full: bool, now: Instant) -> Availability {
        let (terms, pause) = (&terms.breaker, self.pauses.holding(it.source, it.arrived, now).map(|(_, pause)| pause));
        let phase = self.breaker.phase_for(terms, it.source, now);
        let shut_until = match phase {
            Phase::Open { until } if !terms.is_last_resort => Some(until),
            Phase::Open { .. } | Phase::Probing => self.breaker.outage.next_try(it.random_draw, terms.cooldown, now),
            Phase::Normal | Phase::Ramping => None,
        };
        let is_turned_away = match phase {
            Phase::Normal => false,
            Phase::Open { .. } => true,
            Phase::Probing | Phase::Ramping => is_ramp_full || self.breaker.awaits_probes(terms, now),
        };
        match (pause.map(|pause| (pause.cause, pause.until)), shut_until) {
            (Some((Cause::QuotaSpent, until)), _) => Availability::Shut { until, is_quota_spent: true },
            (pause, Some(until)) => Availability::Shut {
                until: until.max(pause.map_or(Instant::ZERO, |(_, end)| end)),
                is_quota_spent: false,
            },
            (Some((Cause::RetryAfter, until)), _) => Availability::Paused { until },
            (Some((Cause::KeyRejected, _)), _) => Availability::LastResort,
            _ if !is_turned_away => Availability::Usable,
            _ if terms.is_last_resort => Availability::LastResort,
            _ => Availability::Rationed,
        }
    }

    /// It shows long before the breaker opens. A pool that fails at once would otherwise always be the emptiest.
    pub fn has_just_failed(&self, terms: &PoolTerms, tenant: Id, now: Instant) -> bool {
        let is_recent = |it: &Failure| now < it.at + (AVOIDED_FOR * it.in_a_row.into()).min(terms.breaker.cooldown);
        self.last_failure.filter(is_recent).is_some_and(|it| it.tenant.is_none_or(|own| own == tenant))
    }

    /// How many requests may be in flight, whatever the breaker says.
    pub fn full_limit(&self, terms: &PoolTerms, now: Instant) -> u32 {
        self.ladder.contained(terms, self.adaptive.limit(terms), now)
    }

    /// The same during the ramp.
    pub fn ramped_limit(&self, terms: &PoolTerms, now: Instant) -> u32 {
        self.breaker.ramped(&terms.breaker, self.full_limit(terms, now), now)
    }

    /// The one of those two that holds for the pool as a whole.
    pub fn limit(&self, terms: &PoolTerms, now: Instant) -> u32 {
        match !terms.breaker.is_last_resort && self.breaker.shown_phase(&terms.breaker, now) == Phase::Ramping {
            true => self.ramped_limit(terms, now),
            false => self.full_limit(terms, now),
        }
    }

    /// Those who must wait for the probes or the ramp, if anyone must.
    pub fn rationed(&self, terms: &PoolTerms, now: Instant) -> Option<Scope> {
        (!terms.breaker.is_last_resort && self.breaker.phase(&terms.breaker, now) != Phase::Normal)
            .then(|| self.breaker.scope())
    }

    pub fn awaits_probes(&self, terms: &PoolTerms, now: Instant) -> bool {
        !terms.breaker.is_last_resort && self.breaker.awaits_probes(&terms.breaker, now)
    }

    /// When the `Retry-After` that holds back this request ends, and whom else it holds.
    pub fn rest(&self, it: Applicant, now: Instant) -> Option<(Instant, Scope)> {
        let (scope, pause) = self.pauses.holding(it.source, it.arrived, now)?;
        (pause.cause == Cause::RetryAfter).then_some((pause.until, scope))
    }

    /// Returns whether the request is a probe.
    pub fn start(&mut self, terms: &PoolTerms, source: Source, now: Instant) -> bool {
        self.breaker.start(&terms.breaker, source, now)
    }

    /// A probe that has streamed well for a while counts before it ends.
    pub fn pass_probe(&mut self, terms: &PoolTerms, source: Source, started: Instant, is_probe: bool, now: Instant) {
        let outcome = Outcome::Success;
        let sample = Sample { source, outcome, started, is_probe, first_output: None, others: 0, has_waiters: false };
        self.pauses.succeed(source, started);
        if is_probe {
            self.breaker.end(&terms.breaker, &sample, false, now);
        }
    }

    /// How long the first output of such a request may take before it is slow. `None` if nothing says.
    pub fn timeout(&self, terms: &PoolTerms, call_size: &CallSize) -> Option<Duration> {
        self.timings.timeout(&terms.slowdown?, call_size)
    }

    pub fn time(&mut self, terms: &PoolTerms, call_size: &CallSize, timed: Timed, now: Instant) {
        if let Some(terms) = &terms.slowdown
            && let Some(is_slow) = self.timings.judge(terms, call_size, timed, self.ladder.is_calm(), now)
        {
            self.ladder.count(terms, is_slow, now);
        }
    }

    /// If the pool has answered a later request, a silent one was only long.
    pub fn excused(&self, outcome: Outcome, started: Instant) -> Outcome {
        if outcome == Outcome::Silent && self.last_success > started { Outcome::OutOfTime } else { outcome }
    }

    /// `is_overdue` if its caller gave up on it, long after its first output should have come.
    pub fn end(&mut self, terms: &PoolTerms, sample: &Sample, is_overdue: bool, now: Instant) {
        if sample.outcome == Outcome::Success {
            self.last_success = self.last_success.max(sample.started);
            self.pauses.succeed(sample.source, sample.started);
        }
        // While the limit can still fall, a 429 only says where it lies.
        let is_absorbed = self.adaptive.learn(terms, sample, now) && !sample.is_probe;
        let outcome = if is_overdue { self.excused(Outcome::Silent, sample.started) } else { sample.outcome };
        self.breaker.end(&terms.breaker, &Sample { outcome, ..*sample }, is_absorbed, now);
        let (earlier, tenant) = (self.last_failure, Some(sample.source.tenant));
        self.last_failure = match outcome {
            Outcome::Failure | Outcome::Overloaded | Outcome::RateLimited | Outcome::Silent => Some(Failure {
                at: now,
                in_a_row: earlier.map_or(1, |it| it.in_a_row.saturating_add(1)),
                tenant: tenant.filter(|_| earlier.is_none_or(|it| it.tenant == tenant)),
            }),
            Outcome::Success => earlier.filter(|it| sample.started < it.at),
            _ => earlier,
        };
    }
}
