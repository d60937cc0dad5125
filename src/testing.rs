//! Terms and checks that the unit tests share.

use crate::clock::{Micros, SECOND};
use crate::money::Money;
use crate::policy::terms::{BreakerTerms, PoolTerms, Rate, SlowdownTerms};

/// Far from zero, so that no instant can pass for a span.
pub const START: Micros = 1000 * SECOND;
pub const SLOWDOWN: SlowdownTerms = SlowdownTerms { first_output: 2 * SECOND, min_samples: 5, sustain: 8 * SECOND };
pub const BREAKER: BreakerTerms = BreakerTerms {
    min_samples: 4,
    failure_rate: 0.5,
    window: 10 * SECOND,
    cooldown: 5 * SECOND,
    probes: 2,
    ramp: 20 * SECOND,
    is_last_resort: false,
};

pub fn pool_terms(max_active: u32) -> PoolTerms {
    PoolTerms {
        max_active,
        min_active: None,
        requests: None,
        tokens: None,
        preemptions: rate(6.0, 2.0),
        breaker: BREAKER,
        slowdown: None,
    }
}

pub fn rate(per_minute: f64, burst: f64) -> Rate {
    Rate { per_minute, burst }
}

pub fn money(units: f64) -> Money {
    Money::from_units(units).unwrap()
}

/// The instant that many seconds after `START`.
pub fn at(seconds: u64) -> Micros {
    START + seconds * SECOND
}

pub fn seconds(span: Micros) -> f64 {
    span as f64 / SECOND as f64
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-5 * expected.abs().max(1.0), "{actual} is not {expected}");
}
