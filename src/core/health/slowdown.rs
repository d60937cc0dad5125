//! Answers a slow pool in three stages, climbs them one at a time, and undoes each gradually.

use serde::{Deserialize, Serialize};

use crate::average::fading;
use crate::policy::{PoolTerms, SlowdownTerms};
use crate::{Duration, Instant, Stage};

const RUNGS: [Stage; 4] = [Stage::Normal, Stage::Contain, Stage::Reduce, Stage::Reroute];
/// The share of slow samples above which the pool is in breach, and that below which it is calm.
const BREACH: f64 = 0.5;
const CALM: f64 = 0.2;
/// That share remembers about this part of `sustain`, and never fewer samples than this.
const MEMORY_PART: u64 = 4;
const LEAST_MEMORY: f64 = 4.0;
/// The next stage needs this many samples that came under the present one.
const FRESH_SAMPLES: u32 = 3;
/// In multiples of `sustain`: the calm before the first step down, the ramp after the last, and the
/// time with no sample after which nothing speaks for a stage any more.
const CALM_SPANS: u64 = 2;
const RAMP_SPANS: u64 = 2;
const STALE_SPANS: u64 = 6;
/// The part of its limit that a contained pool keeps.
const CONTAINED: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Trend {
    #[default]
    Calm,
    Mixed,
    Breach,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ladder {
    stage: Stage,
    changed_at: Instant,
    /// The stage that it stepped down from, whose effect is still fading.
    fading: Option<Stage>,
    slow_share: f64,
    weight: f64,
    trend: Trend,
    trend_since: Instant,
    trend_samples: u32,
    stage_samples: u32,
    last_sample: Instant,
    last_regular_start: Instant,
}

impl Ladder {
    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn is_calm(&self) -> bool {
        self.stage == Stage::Normal && self.trend == Trend::Calm
    }

    pub fn count(&mut self, terms: &SlowdownTerms, is_slow: bool, now: Instant) {
        if self.is_stale(terms, now) {
            (self.weight, self.trend_since, self.trend_samples) = (0.0, now, 0);
        }
        let faded = self.weight * fading(now - self.last_sample, terms.sustain / MEMORY_PART);
        self.weight = faded.max(self.weight.min(LEAST_MEMORY)) + 1.0;
        self.slow_share += (f64::from(is_slow) - self.slow_share) / self.weight;
        let trend = match self.slow_share {
            share if share > BREACH => Trend::Breach,
            share if share < CALM => Trend::Calm,
            _ => Trend::Mixed,
        };
        if trend != self.trend {
            (self.trend, self.trend_since, self.trend_samples) = (trend, now, 0);
        }
        self.trend_samples = self.trend_samples.saturating_add(1);
        self.stage_samples = self.stage_samples.saturating_add(1);
        self.last_sample = now;
    }

    fn is_stale(&self, terms: &SlowdownTerms, now: Instant) -> bool {
        now >= self.last_sample + terms.first_output + STALE_SPANS * terms.sustain
    }

    /// The stage to which it should move now, if any.
    pub fn due(&self, terms: &PoolTerms, now: Instant) -> Option<Stage> {
        let Some(terms) = &terms.slowdown else { return (self.stage != Stage::Normal).then_some(Stage::Normal) };
        // A breach lasts only as long as its samples show, so a burst of them and then silence climbs nothing.
        let climbs = self.trend == Trend::Breach
            && self.last_sample >= self.trend_since.max(self.changed_at) + terms.sustain
            && self.trend_samples >= terms.min_samples
            && self.stage_samples >= FRESH_SAMPLES;
        let has_calmed = self.trend == Trend::Calm && now >= self.trend_since + CALM_SPANS * terms.sustain;
        let descends = (has_calmed || self.is_stale(terms, now)) && now >= self.changed_at + terms.sustain;
        let rung = self.stage as usize;
        match (descends, climbs) {
            (true, _) => RUNGS.get(rung.checked_sub(1)?).copied(),
            (false, true) => RUNGS.get(rung + 1).copied(),
            (false, false) => None,
        }
    }

    pub fn move_to(&mut self, stage: Stage, now: Instant) {
        self.fading = (stage < self.stage).then_some(self.stage);
        (self.stage, self.changed_at, self.stage_samples) = (stage, now, 0);
    }

    /// How much of a stage's effect holds, from 0 to 1.
    pub fn force(&self, terms: &PoolTerms, stage: Stage, now: Instant) -> f64 {
        match terms.slowdown {
            Some(_) if self.stage >= stage => 1.0,
            Some(terms) if self.fading == Some(stage) => {
                let span = terms.sustain * if stage == Stage::Contain { RAMP_SPANS } else { 1 };
                (1.0 - (now - self.changed_at).as_micros_f64() / span.as_micros_f64()).max(0.0)
            }
            _ => 0.0,
        }
    }

    pub fn contained(&self, terms: &PoolTerms, limit: u32, now: Instant) -> u32 {
        match self.force(terms, Stage::Contain, now) {
            0.0 => limit,
            force => {
                let contained = (f64::from(limit) * (1.0 - force * (1.0 - CONTAINED))).ceil() as u32;
                contained.max(terms.min_active.unwrap_or(1)).min(limit)
            }
        }
    }

    /// The slots that deferrable classes may have between them, while that is limited. They return by a steady factor.
    pub fn deferrable_limit(&self, terms: &PoolTerms, now: Instant) -> Option<u32> {
        match self.force(terms, Stage::Contain, now) {
            0.0 => None,
            _ if self.stage != Stage::Normal => Some(0),
            force => Some(f64::from(terms.max_active).powf(1.0 - force) as u32),
        }
    }

    /// The soonest that deferrable classes can be let back.
    pub fn pause_left(&self, terms: &PoolTerms, now: Instant) -> Duration {
        let Some((terms, steps_after)) = terms.slowdown.zip((self.stage as u64).checked_sub(1)) else {
            return Duration::ZERO;
        };
        let calm_since = if self.trend == Trend::Calm { self.trend_since } else { now };
        let first_step = (calm_since + CALM_SPANS * terms.sustain).max(self.changed_at + terms.sustain);
        (first_step + steps_after * terms.sustain - now).max(Duration::from_micros(1))
    }

    /// A pool whose traffic is all paused or rerouted could never show its recovery, so it takes one request at a time.
    pub fn wants_probe(&self, terms: &PoolTerms, active: u32, now: Instant) -> bool {
        let has_lull = |terms: SlowdownTerms| now >= self.last_regular_start.max(self.changed_at) + terms.sustain / 2;
        self.stage != Stage::Normal && active == 0 && terms.slowdown.is_some_and(has_lull)
    }

    /// `others` were in flight before it.
    pub fn note_start(&mut self, terms: &PoolTerms, others: u32, now: Instant) {
        if !self.wants_probe(terms, others, now) {
            self.last_regular_start = now;
        }
    }
}
