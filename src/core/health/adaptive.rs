//! Finds how many requests a pool really takes at once.
//!
//! A provider that refuses beyond its limit shows where that is: at the requests that it still holds.
//! One that queues instead shows only a slower first output. After a calm episode the limit is tried
//! higher, in steps that double while they succeed.

use serde::{Deserialize, Serialize};

use super::outcome::{Outcome, Sample};
use crate::policy::PoolTerms;
use crate::{Average, Duration, Instant};

/// Successes between a cut and the next try. At the true limit, one request in this many is refused.
const TIMEOUT: u32 = 30;
/// A first output is slow at this many times the usual one, and by more than scheduling noise.
const SLOW_FACTOR: f64 = 2.0;
const NOISE: Duration = Duration::from_millis(50);
/// How many more slow samples than quick ones make a cut, and how deep it goes.
const SLOW_SAMPLES: u32 = 4;
const SLOW_CUT: f64 = 0.75;
/// Prompts are compared with others within a factor of four in size.
const SIZE_GROUPS: usize = 7;
const SMALLEST_GROUP_TOKENS: u32 = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Adaptive {
    /// `None` until the pool first pushes back.
    found: Option<u32>,
    changed_at: Instant,
    calm: u32,
    step: u32,
    slow_lead: u32,
    usual_first_output: [Average; SIZE_GROUPS],
}

impl Adaptive {
    pub fn limit(&self, terms: &PoolTerms) -> u32 {
        match (terms.min_active, self.found) {
            (Some(min), Some(found)) => found.max(min).min(terms.max_active),
            _ => terms.max_active,
        }
    }

    /// Returns whether the sample was a refusal that lowered the limit.
    pub fn learn(&mut self, terms: &PoolTerms, sample: &Sample, now: Instant) -> bool {
        let Some(min) = terms.min_active else { return false };
        let limit = self.limit(terms);
        match sample.outcome {
            Outcome::RateLimited | Outcome::Overloaded => {
                // One stray refusal on a quiet pool is weak evidence, so it can only halve the limit.
                self.cut(sample.others.max(limit / 2).min(limit), now);
                return limit > min;
            }
            Outcome::Success | Outcome::Silent => {}
            _ => return false,
        }
        let is_unburdened = limit <= min || sample.others < limit / 2 && sample.started >= self.changed_at;
        let is_slow = sample.outcome == Outcome::Silent || self.is_slow(sample, is_unburdened, now);
        // Only a request that started under this limit can judge it.
        let is_current = sample.started >= self.changed_at;
        if is_slow {
            self.slow_lead += u32::from(is_current);
            if self.slow_lead >= SLOW_SAMPLES {
                self.cut((f64::from(limit) * SLOW_CUT) as u32, now);
            }
            return false;
        }
        self.slow_lead = self.slow_lead.saturating_sub(is_current.into());
        self.calm = self.calm.saturating_add(1);
        let is_full = sample.has_waiters || sample.others + 1 >= limit;
        if self.calm >= TIMEOUT && is_current && is_full && self.slow_lead == 0 && limit < terms.max_active {
            self.step = (self.step * 2).clamp(1, limit);
            (self.found, self.changed_at) = (Some(limit + self.step), now);
        }
        false
    }

    fn cut(&mut self, limit: u32, now: Instant) {
        (self.found, self.changed_at) = (Some(limit), now);
        (self.calm, self.step, self.slow_lead) = (0, 0, 0);
    }

    /// A slow sample becomes the new normal only if our own load cannot be its cause.
    fn is_slow(&mut self, sample: &Sample, is_unburdened: bool, now: Instant) -> bool {
        let Some((took, tokens)) = sample.first_output else { return false };
        let group = (tokens / SMALLEST_GROUP_TOKENS).checked_ilog(4).map_or(0, |log| log as usize + 1);
        let Some(usual) = self.usual_first_output.get_mut(group.min(SIZE_GROUPS - 1)) else { return false };
        let took = took.as_micros_f64();
        let is_slow = usual.mean().is_some_and(|mean| took > mean * SLOW_FACTOR + NOISE.as_micros_f64());
        // Under load the usual time may fall but not creep up.
        if is_unburdened || usual.trusted(now).is_none() && !is_slow || took <= usual.high() {
            usual.add(took, now);
        }
        is_slow
    }
}
