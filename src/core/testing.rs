//! Terms and checks that the unit tests share.

use crate::policy::{BreakerTerms, PoolTerms, Rate, SlowdownTerms};
use crate::{Duration, Id, Instant, Money, SECOND};

/// Far from zero, so that no instant can pass for a span.
pub const START: Instant = Instant::from_micros(1_000_000_000);
pub const SLOWDOWN: SlowdownTerms =
    SlowdownTerms { first_output: Duration::from_secs(2), min_samples: 5, sustain: Duration::from_secs(8) };
pub const BREAKER: BreakerTerms = BreakerTerms {
    min_samples: 4,
    failure_rate: 0.5,
    window: Duration::from_secs(10),
    cooldown: Duration::from_secs(5),
    probes: 2,
    ramp: Duration::from_secs(20),
    is_last_resort: false,
};

pub fn pool_terms(max_active: u32) -> PoolTerms {
    PoolTerms {
        group: Id::NONE,
        is_hosted: false,
        drained_until: Instant::ZERO,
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
pub fn at(seconds: u64) -> Instant {
    START + seconds * SECOND
}

pub fn seconds(span: Duration) -> f64 {
    span.as_micros_f64() / SECOND.as_micros_f64()
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() <= 1e-5 * expected.abs().max(1.0), "{actual} is not {expected}");
}
