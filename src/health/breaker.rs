//! Shuts a failing pool, then lets traffic back by probes and a ramp. "Open" means that nothing is sent.

use serde::{Deserialize, Serialize};

use super::{Outcome, Sample};
use crate::clock::{MINUTE, Micros};
use crate::policy::terms::BreakerTerms;

/// The window slides in this many steps.
const SLICES: usize = 10;
/// A quota comes back when someone pays or the day turns, so asking often is no use.
const QUOTA_COOLDOWN: Micros = MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Normal,
    Open { until: Micros, is_quota_spent: bool },
    Probing,
    Ramping,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum State {
    #[default]
    Closed,
    /// Probing starts at `until`.
    Tripped {
        until: Micros,
        is_quota_spent: bool,
        probes_out: u32,
        probes_passed: u32,
    },
    Recovered,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Slice {
    started: Micros,
    samples: u32,
    failures: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Breaker {
    state: State,
    /// When the state last changed. Requests that started earlier tell of a past state.
    since: Micros,
    slices: [Slice; SLICES],
}

impl Breaker {
    pub fn phase(&self, terms: &BreakerTerms, now: Micros) -> Phase {
        match self.state {
            State::Tripped { until, is_quota_spent, .. } if now < until => Phase::Open { until, is_quota_spent },
            State::Tripped { .. } => Phase::Probing,
            State::Recovered if now < self.since + terms.ramp => Phase::Ramping,
            State::Recovered | State::Closed => Phase::Normal,
        }
    }

    /// The ramp grows by a steady factor, so it is gradual even where real traffic is far below `limit`.
    pub fn ramped(&self, terms: &BreakerTerms, limit: u32, now: Micros) -> u32 {
        if self.phase(terms, now) != Phase::Ramping || limit <= terms.probes {
            return limit;
        }
        let progress = now.saturating_sub(self.since) as f64 / terms.ramp as f64;
        let start = f64::from(terms.probes);
        (start * (f64::from(limit) / start).powf(progress)) as u32
    }

    pub fn awaits_probes(&self, terms: &BreakerTerms, now: Micros) -> bool {
        matches!(self.state, State::Tripped { until, probes_out, probes_passed, .. }
            if now >= until && probes_out > 0 && probes_out + probes_passed >= terms.probes)
    }

    pub fn start(&mut self, terms: &BreakerTerms, now: Micros) -> bool {
        let is_probe = self.phase(terms, now) == Phase::Probing;
        if let (State::Tripped { probes_out, .. }, true) = (&mut self.state, is_probe) {
            *probes_out += 1;
        }
        is_probe
    }

    pub fn end(&mut self, terms: &BreakerTerms, sample: &Sample, is_excused: bool, now: Micros) {
        use Outcome::*;
        if sample.started < self.since {
            return;
        }
        let has_failed = match sample.outcome {
            Success => Some(false),
            Failure | Overloaded | RateLimited | QuotaSpent | Silent if !is_excused => Some(true),
            _ => None,
        };
        let is_quota_spent = sample.outcome == QuotaSpent;
        match (&mut self.state, has_failed) {
            (State::Tripped { .. }, _) if !sample.is_probe => {}
            (State::Tripped { .. }, Some(true)) => self.trip(terms, is_quota_spent, now),
            (State::Tripped { probes_out, probes_passed, .. }, _) => {
                *probes_out = probes_out.saturating_sub(1);
                *probes_passed += u32::from(has_failed.is_some());
                if *probes_passed >= terms.probes {
                    *self = Breaker { state: State::Recovered, since: now, ..Breaker::default() };
                }
            }
            (_, Some(has_failed)) => {
                self.count(terms, has_failed, now);
                if is_quota_spent || (has_failed && self.is_failing(terms, now)) {
                    self.trip(terms, is_quota_spent, now);
                }
            }
            (_, None) => {}
        }
    }

    fn trip(&mut self, terms: &BreakerTerms, is_quota_spent: bool, now: Micros) {
        let until = now + if is_quota_spent { terms.cooldown.max(QUOTA_COOLDOWN) } else { terms.cooldown };
        self.state = State::Tripped { until, is_quota_spent, probes_out: 0, probes_passed: 0 };
        self.since = now;
    }

    fn count(&mut self, terms: &BreakerTerms, has_failed: bool, now: Micros) {
        let step = (terms.window / SLICES as u64).max(1);
        let started = now - now % step;
        let Some(slice) = self.slices.get_mut((now / step % SLICES as u64) as usize) else { return };
        if slice.started != started {
            *slice = Slice { started, ..Slice::default() };
        }
        slice.samples = slice.samples.saturating_add(1);
        slice.failures = slice.failures.saturating_add(has_failed.into());
    }

    fn is_failing(&self, terms: &BreakerTerms, now: Micros) -> bool {
        let recent = self.slices.iter().filter(|slice| slice.started + terms.window > now);
        let (samples, failures) = recent.fold((0.0, 0.0), |(samples, failures), slice| {
            (samples + f64::from(slice.samples), failures + f64::from(slice.failures))
        });
        samples >= terms.min_samples.into() && failures / samples >= terms.failure_rate
    }
}
