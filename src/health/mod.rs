//! How much a pool can take right now, judged from how its requests end.

mod adaptive;
mod breaker;

use serde::{Deserialize, Serialize};

use self::adaptive::Adaptive;
use self::breaker::Breaker;
pub use self::breaker::Phase;
use crate::clock::Micros;
use crate::policy::terms::PoolTerms;

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Outcome {
    Success,
    Failure,
    Overloaded,
    RateLimited,
    QuotaSpent,
    /// The pool gave no output, though it had ample time.
    Silent,
    // The rest say nothing of the pool's health.
    ClientError,
    OutOfTime,
    Abandoned,
    Preempted,
    /// The request never reached the pool.
    Unsent,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Failure | Self::Overloaded => "failure",
            Self::RateLimited => "rate_limited",
            Self::QuotaSpent => "quota_spent",
            Self::Silent | Self::OutOfTime => "timeout",
            Self::ClientError => "client_error",
            Self::Abandoned | Self::Unsent => "abandoned",
            Self::Preempted => "preempted",
        }
    }
}

/// One ended attempt.
pub struct Sample {
    pub outcome: Outcome,
    pub started: Micros,
    pub is_probe: bool,
    /// For streams: the time to the first output, and the prompt's tokens.
    pub first_output: Option<(Micros, u32)>,
    /// The requests still in flight beside it.
    pub others: u32,
    /// Requests are waiting, so a higher limit would be used.
    pub has_waiters: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Health {
    breaker: Breaker,
    adaptive: Adaptive,
    /// The provider's own `Retry-After`.
    rests_until: Micros,
    last_success: Micros,
}

impl Health {
    pub fn phase(&self, terms: &PoolTerms, now: Micros) -> Phase {
        self.breaker.phase(&terms.breaker, now)
    }

    /// How many requests may be in flight.
    pub fn limit(&self, terms: &PoolTerms, now: Micros) -> u32 {
        self.breaker.ramped(&terms.breaker, self.adaptive.limit(terms), now)
    }

    pub fn awaits_probes(&self, terms: &PoolTerms, now: Micros) -> bool {
        self.breaker.awaits_probes(&terms.breaker, now)
    }

    pub fn rests_until(&self, now: Micros) -> Option<Micros> {
        (self.rests_until > now).then_some(self.rests_until)
    }

    pub fn rest(&mut self, until: Micros) {
        self.rests_until = self.rests_until.max(until);
    }

    /// Returns whether the request is a probe.
    pub fn start(&mut self, terms: &PoolTerms, now: Micros) -> bool {
        self.breaker.start(&terms.breaker, now)
    }

    /// A probe that has streamed well for a while counts before it ends.
    pub fn pass_probe(&mut self, terms: &PoolTerms, started: Micros, now: Micros) {
        let sample = Sample {
            outcome: Outcome::Success,
            started,
            is_probe: true,
            first_output: None,
            others: 0,
            has_waiters: false,
        };
        self.breaker.end(&terms.breaker, &sample, false, now);
    }

    pub fn end(&mut self, terms: &PoolTerms, mut sample: Sample, now: Micros) {
        match sample.outcome {
            Outcome::Success => self.last_success = now,
            // The pool answered others meanwhile, so this was only a long request.
            Outcome::Silent if self.last_success > sample.started => sample.outcome = Outcome::OutOfTime,
            _ => {}
        }
        let sample = &sample;
        // While the limit can still fall, a 429 only says where it lies.
        let is_absorbed = self.adaptive.learn(terms, sample, now) && !sample.is_probe;
        self.breaker.end(&terms.breaker, sample, is_absorbed, now);
    }
}
