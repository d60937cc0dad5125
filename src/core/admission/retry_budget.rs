//! The retries that each tenant may still make in a class. First tries earn them, so they cannot multiply its load.

use serde::{Deserialize, Serialize};

use crate::average::fading;
use crate::{Duration, Id, Instant, MINUTE, SortedMap};

/// What was earned fades over this span, or a quiet hour would pay for a storm.
const MEMORY: Duration = Duration::from_secs(10);
/// So that a tenant with little traffic can retry at all: this many at once, and one more after each span.
const FLOOR: f64 = 5.0;
const FLOOR_REFILL: Duration = Duration::from_secs(10);
/// All tenants together have this many floors, or each new name would bring more retries.
const SHARED_FLOORS: f64 = 4.0;
const MAX_TENANTS: usize = 4096;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Balance {
    /// Below zero, it is what has been used of the floor.
    retries: f64,
    at: Instant,
}

impl Balance {
    fn get(self, floors: f64, now: Instant) -> f64 {
        let elapsed = now - self.at;
        match self.retries {
            earned @ 0.0.. => earned * fading(elapsed, MEMORY),
            owed => (owed + floors * elapsed.as_micros_f64() / FLOOR_REFILL.as_micros_f64()).min(0.0),
        }
    }

    fn add(&mut self, retries: f64, floors: f64, now: Instant) {
        *self = Balance { retries: (self.get(floors, now) + retries).max(-floors * FLOOR), at: now };
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RetryBudget {
    class: Balance,
    tenants: SortedMap<Id, Balance>,
}

impl RetryBudget {
    /// What a tenant has earned is its own, whatever the others have used.
    pub fn has_one(&self, tenant: Id, now: Instant) -> bool {
        let own = self.tenants.get(&tenant).map_or(0.0, |own| own.get(1.0, now));
        own >= 1.0 || own + FLOOR >= 1.0 && self.class.get(SHARED_FLOORS, now) + SHARED_FLOORS * FLOOR >= 1.0
    }

    pub fn add(&mut self, tenant: Id, retries: f64, now: Instant) {
        if self.tenants.len() >= MAX_TENANTS {
            self.tenants.retain(|_, it| now < it.at + MINUTE && it.retries.abs() >= 1.0);
            while self.tenants.len() > MAX_TENANTS / 2 {
                self.tenants.pop_last();
            }
        }
        self.class.add(retries, SHARED_FLOORS, now);
        self.tenants.get_or_default(tenant).add(retries, 1.0, now);
    }
}
