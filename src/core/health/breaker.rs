//! Turns requests away from a failing pool, then lets them back by probes and a ramp. "Open" means turned away.
//!
//! It opens only for those whom the pool is failing (`suspects`).

use serde::{Deserialize, Serialize};

use super::outage::Outage;
use super::outcome::{Outcome, Sample};
use super::scope::{Scope, Source};
use super::suspects::Suspects;
use crate::policy::BreakerTerms;
use crate::{Id, Instant};

/// The window slides in this many steps.
const SLICES: usize = 10;
/// Each silent call costs its caller many seconds, so a pool that stays a last resort is left after so few.
const SILENT_IN_A_ROW: u32 = 2;
/// If those for whom it opened stay away for this many cooldowns, it closes for the sake of the others.
const UNPROBED_COOLDOWNS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Normal,
    Open { until: Instant },
    Probing,
    Ramping,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
enum State {
    #[default]
    Closed,
    /// Probing starts at `until`.
    Tripped {
        until: Instant,
        probes_out: u32,
        probes_passed: u32,
    },
    Recovered,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Slice {
    started: Instant,
    samples: u32,
    failures: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Breaker {
    state: State,
    /// When the state last changed. Requests that started earlier tell of a past state.
    since: Instant,
    slices: [Slice; SLICES],
    /// Since the last success.
    failures_in_a_row: u32,
    silent_in_a_row: u32,
    /// For whom the state holds.
    scope: Scope,
    /// The tenant of the latest success since it last opened.
    served: Option<Id>,
    suspects: Suspects,
    pub outage: Outage,
}

impl Breaker {
    pub fn scope(&self) -> Scope {
        self.scope
    }

    pub fn phase_for(&self, terms: &BreakerTerms, source: Source, now: Instant) -> Phase {
        if self.scope.covers(source) { self.phase(terms, now) } else { Phase::Normal }
    }

    pub fn tripped_until(&self, source: Source) -> Option<Instant> {
        match self.state {
            State::Tripped { until, .. } if self.scope.covers(source) => Some(until),
            _ => None,
        }
    }

    /// The phase of the pool as a whole. It is normal while the pool serves others well.
    pub fn shown_phase(&self, terms: &BreakerTerms, now: Instant) -> Phase {
        match self.phase(terms, now) {
            phase if phase == Phase::Normal || !self.suspects.serves_others(terms, self.scope, now) => phase,
            _ => Phase::Normal,
        }
    }

    /// For those within its scope.
    pub fn phase(&self, terms: &BreakerTerms, now: Instant) -> Phase {
        match self.state {
            State::Tripped { until, .. } if now < until => Phase::Open { until },
            State::Tripped { .. } => Phase::Probing,
            State::Recovered if now < self.since + terms.ramp => Phase::Ramping,
            State::Recovered | State::Closed => Phase::Normal,
        }
    }

    /// The ramp grows by a steady factor, so it is gradual even where real traffic is far below `limit`.
    pub fn ramped(&self, terms: &BreakerTerms, limit: u32, now: Instant) -> u32 {
        if self.phase(terms, now) != Phase::Ramping || limit <= terms.probes {
            return limit;
        }
        let progress = (now - self.since).as_micros_f64() / terms.ramp.as_micros_f64();
        let start = f64::from(terms.probes);
        (start * (f64::from(limit) / start).powf(progress)) as u32
    }

    pub fn awaits_probes(&self, terms: &BreakerTerms, now: Instant) -> bool {
        matches!(self.state, State::Tripped { until, probes_out, probes_passed, .. }
            if now >= until && probes_out > 0 && probes_out + probes_passed >= terms.probes)
    }

    /// Whether the source's calls say anything of the present state.
    fn heeds(&self, terms: &BreakerTerms, source: Source, now: Instant) -> bool {
        self.scope.covers(source) || self.phase(terms, now) == Phase::Normal
    }

    pub fn start(&mut self, terms: &BreakerTerms, source: Source, now: Instant) -> bool {
        if terms.is_last_resort && self.heeds(terms, source, now) {
            self.outage.start(now);
        }
        let is_probe = self.phase_for(terms, source, now) == Phase::Probing;
        if let (State::Tripped { probes_out, .. }, true) = (&mut self.state, is_probe) {
            *probes_out += 1;
        }
        is_probe
    }

    pub fn end(&mut self, terms: &BreakerTerms, sample: &Sample, is_excused: bool, now: Instant) {
        use Outcome::*;
        let has_failed = match sample.outcome {
            Success => Some(false),
            Failure | Overloaded | RateLimited | Silent if !is_excused => Some(true),
            _ => None,
        };
        if matches!(self.state, State::Tripped { until, probes_out: 0, .. } if now > until + UNPROBED_COOLDOWNS * terms.cooldown)
            && !self.scope.covers(sample.source)
        {
            *self = Breaker::default();
        }
        let (is_closed, is_heeded) = (self.phase(terms, now) == Phase::Normal, self.heeds(terms, sample.source, now));
        self.outage.end(sample.started, has_failed.filter(|_| is_heeded), now);
        if let Some(has_failed) = has_failed {
            self.suspects.count(terms, sample.source, has_failed, is_closed, now);
        }
        if has_failed == Some(true) {
            self.widen(terms, sample, is_closed, now);
        }
        if sample.started < self.since || !is_heeded {
            return;
        }
        if has_failed == Some(false) && !is_closed {
            self.served = Some(sample.source.tenant);
        }
        match (&mut self.state, has_failed) {
            (State::Tripped { .. }, _) if !sample.is_probe => {}
            (State::Tripped { .. }, Some(true)) => self.trip(terms, sample.source, is_closed, now),
            (State::Tripped { probes_out, probes_passed, .. }, _) => {
                *probes_out = probes_out.saturating_sub(1);
                *probes_passed += u32::from(has_failed.is_some());
                if *probes_passed >= terms.probes {
                    (self.state, self.since, self.slices) = (State::Recovered, now, Default::default());
                    (self.failures_in_a_row, self.silent_in_a_row) = (0, 0);
                }
            }
            (_, Some(has_failed)) => {
                self.count(terms, has_failed, now);
                let after =
                    |earlier: u32, is_one: bool| if has_failed { earlier.saturating_add(is_one.into()) } else { 0 };
                self.failures_in_a_row = after(self.failures_in_a_row, true);
                self.silent_in_a_row = after(self.silent_in_a_row, sample.outcome == Silent);
                // Light traffic would never fill the window.
                let is_in_a_row =
                    self.failures_in_a_row >= terms.min_samples || self.silent_in_a_row >= SILENT_IN_A_ROW;
                if has_failed && (self.is_failing(terms, now) || terms.is_last_resort && is_in_a_row) {
                    self.trip(terms, sample.source, is_closed, now);
                }
            }
            (_, None) => {}
        }
    }

    /// Call for each failure. Until the pool is normal again, only `trip` narrows the scope.
    fn widen(&mut self, terms: &BreakerTerms, sample: &Sample, is_closed: bool, now: Instant) {
        let mut scope = self.suspects.scope(terms, now).parts();
        if !is_closed {
            scope.iter_mut().zip(self.scope.parts()).for_each(|(part, earlier)| *part = part.and(earlier));
        }
        let key = match sample.outcome {
            // However many callers have used up their own keys' rates, the next one's key has its own.
            Outcome::RateLimited if is_closed => Some(sample.source.key),
            Outcome::RateLimited => self.scope.key,
            _ => Scope::of(scope).key,
        };
        let scope = Scope { key, ..Scope::of(scope) };
        // The run of failures so far was not that of those who are new to it.
        if std::mem::replace(&mut self.scope, scope).tenant != scope.tenant && !is_closed {
            self.outage = Outage::default();
        }
    }

    fn trip(&mut self, terms: &BreakerTerms, failed: Source, was_closed: bool, now: Instant) {
        // The pool is back for another tenant, so this one's failures are its own.
        if self.served.take().is_some_and(|tenant| tenant != failed.tenant) && !was_closed {
            self.scope.tenant = Some(failed.tenant);
            self.suspects.name_tenant(failed.tenant);
        }
        self.state = State::Tripped { until: now + terms.cooldown, probes_out: 0, probes_passed: 0 };
        self.since = now;
    }

    fn count(&mut self, terms: &BreakerTerms, has_failed: bool, now: Instant) {
        let step = (terms.window.as_micros() / SLICES as u64).max(1);
        let started = Instant::from_micros(now.as_micros() / step * step);
        let Some(slice) = self.slices.get_mut((now.as_micros() / step % SLICES as u64) as usize) else { return };
        if slice.started != started {
            *slice = Slice { started, ..Slice::default() };
        }
        slice.samples = slice.samples.saturating_add(1);
        slice.failures = slice.failures.saturating_add(has_failed.into());
    }

    fn is_failing(&self, terms: &BreakerTerms, now: Instant) -> bool {
        let recent = self.slices.iter().filter(|slice| slice.started + terms.window > now);
        let (samples, failures) = recent.fold((0.0, 0.0), |(samples, failures), slice| {
            (samples + f64::from(slice.samples), failures + f64::from(slice.failures))
        });
        samples >= terms.min_samples.into() && failures / samples >= terms.failure_rate
    }
}
