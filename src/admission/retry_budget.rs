//! The retries that a class may still make. First tries earn them, so they cannot multiply its load.

use serde::{Deserialize, Serialize};

use crate::average::fading;
use crate::clock::{Micros, SECOND};

/// What was earned fades over this span, or a quiet hour would pay for a storm.
const MEMORY: Micros = 10 * SECOND;
/// So that a class with little traffic can retry at all: this many at once, and one more after each span.
const FLOOR: f64 = 5.0;
const FLOOR_REFILL: Micros = 10 * SECOND;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RetryBudget {
    earned: f64,
    floor_used: f64,
    at: Micros,
}

impl RetryBudget {
    fn advanced(self, now: Micros) -> RetryBudget {
        let elapsed = now.saturating_sub(self.at);
        RetryBudget {
            earned: self.earned * fading(elapsed, MEMORY),
            floor_used: (self.floor_used - elapsed as f64 / FLOOR_REFILL as f64).max(0.0),
            at: now,
        }
    }

    pub fn has_one(&self, now: Micros) -> bool {
        let RetryBudget { earned, floor_used, .. } = self.advanced(now);
        earned + FLOOR - floor_used >= 1.0
    }

    /// The floor is drawn on last, and paid back first.
    pub fn add(&mut self, retries: f64, now: Micros) {
        let RetryBudget { earned, floor_used, at } = self.advanced(now);
        let balance = earned - floor_used + retries;
        *self = RetryBudget { earned: balance.max(0.0), floor_used: (-balance).max(0.0), at };
    }
}
