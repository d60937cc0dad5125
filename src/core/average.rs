//! Running averages that forget.

use serde::{Deserialize, Serialize};

use crate::{Duration, Instant};

/// About how many samples an average remembers.
const MEMORY: f64 = 32.0;
/// Fewer samples than this are no ground for refusing anyone.
pub const ENOUGH_SAMPLES: f64 = 8.0;
/// Samples also fade with time, or a gloomy estimate could refuse the very requests that would correct it.
const STALE_AFTER: Duration = Duration::from_mins(2);

/// What is left, after `elapsed`, of something that falls by a factor of e every `span`.
pub fn fading(elapsed: Duration, span: Duration) -> f64 {
    (-elapsed.ratio(span.max(Duration::from_micros(1)))).exp()
}

pub fn freshness(elapsed: Duration) -> f64 {
    fading(elapsed, STALE_AFTER)
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Average {
    mean: f64,
    deviation: f64,
    samples: f64,
    at: Instant,
}

impl Average {
    pub fn add(&mut self, sample: f64, now: Instant) {
        if self.samples == 0.0 {
            self.mean = sample;
        }
        self.samples = (self.samples_at(now) + 1.0).min(MEMORY);
        self.at = now;
        let error = sample - self.mean;
        self.mean += error / self.samples;
        self.deviation += (error.abs() - self.deviation) / self.samples;
    }

    fn samples_at(&self, now: Instant) -> f64 {
        self.samples * freshness(now - self.at)
    }

    pub fn mean(&self) -> Option<f64> {
        (self.samples > 0.0).then_some(self.mean)
    }

    /// `None` while it rests on too few recent samples.
    pub fn trusted(&self, now: Instant) -> Option<&Self> {
        (self.samples_at(now) >= ENOUGH_SAMPLES).then_some(self)
    }

    /// Few samples lie above this.
    pub fn high(&self) -> f64 {
        self.mean + 2.0 * self.deviation
    }

    /// Few samples lie below this.
    pub fn low(&self) -> f64 {
        (self.mean - 2.0 * self.deviation).max(0.0)
    }
}
