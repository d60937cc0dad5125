//! Time as the core counts it: in microseconds, with arithmetic that saturates.
//!
//! The standard types would panic on a number from the network that overflows, and workers could not share them.

use std::fmt;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

/// A reading of the monotonic clock that all workers share.
///
/// Deadlines and rates never read the wall clock, so a step in it expires nothing and refills nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instant(u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Duration(u64);

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_mins(60);
pub const DAY: Duration = Duration::from_mins(24 * 60);

impl Instant {
    pub const ZERO: Instant = Instant(0);
    pub const NEVER: Instant = Instant(u64::MAX);

    pub const fn from_micros(micros: u64) -> Instant {
        Instant(micros)
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }
}

impl Duration {
    pub const ZERO: Duration = Duration(0);
    pub const MAX: Duration = Duration(u64::MAX);

    pub const fn from_micros(micros: u64) -> Duration {
        Duration(micros)
    }

    pub const fn from_millis(millis: u64) -> Duration {
        Duration(millis.saturating_mul(1_000))
    }

    pub const fn from_secs(secs: u64) -> Duration {
        Duration(secs.saturating_mul(1_000_000))
    }

    pub const fn from_mins(mins: u64) -> Duration {
        Duration(mins.saturating_mul(60_000_000))
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }

    pub const fn as_millis(self) -> u64 {
        self.0 / MILLISECOND.0
    }

    pub const fn as_secs(self) -> u64 {
        self.0 / SECOND.0
    }

    pub fn ceil_millis(self) -> u64 {
        self.0.div_ceil(MILLISECOND.0)
    }

    pub fn ceil_secs(self) -> u64 {
        self.0.div_ceil(SECOND.0)
    }

    /// For averages and other sums that need fractions.
    pub fn as_micros_f64(self) -> f64 {
        self.0 as f64
    }

    pub fn from_micros_f64(micros: f64) -> Duration {
        Duration(micros as u64)
    }

    pub fn mul_f64(self, factor: f64) -> Duration {
        Duration((self.0 as f64 * factor) as u64)
    }

    /// How many times `other` goes into it.
    pub fn ratio(self, other: Duration) -> f64 {
        self.0 as f64 / other.0 as f64
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, $left:ty, $right:ty, $output:ident, $apply:expr) => {
        impl $name<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, other: $right) -> $output {
                $output($apply(self.0, other))
            }
        }
    };
}

operator!(Add, add, Instant, Duration, Instant, |it: u64, other: Duration| it.saturating_add(other.0));
operator!(Sub, sub, Instant, Duration, Instant, |it: u64, other: Duration| it.saturating_sub(other.0));
operator!(Sub, sub, Instant, Instant, Duration, |it: u64, other: Instant| it.saturating_sub(other.0));
operator!(Add, add, Duration, Duration, Duration, |it: u64, other: Duration| it.saturating_add(other.0));
operator!(Sub, sub, Duration, Duration, Duration, |it: u64, other: Duration| it.saturating_sub(other.0));
operator!(Mul, mul, Duration, u64, Duration, u64::saturating_mul);
operator!(Div, div, Duration, u64, Duration, u64::saturating_div);

impl Mul<Duration> for u64 {
    type Output = Duration;

    fn mul(self, span: Duration) -> Duration {
        span * self
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, span: Duration) {
        *self = *self + span;
    }
}

impl AddAssign for Duration {
    fn add_assign(&mut self, other: Duration) {
        *self = *self + other;
    }
}

impl From<std::time::Duration> for Duration {
    fn from(span: std::time::Duration) -> Duration {
        Duration(span.as_micros().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Duration> for std::time::Duration {
    fn from(span: Duration) -> Self {
        Self::from_micros(span.0)
    }
}

/// For a person to read, such as `1s 500ms`.
impl fmt::Display for Duration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(std::time::Duration::from_millis(self.as_millis())).fmt(out)
    }
}

/// A pause that doubles with each failure.
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub fn after(&self, earlier_failures: u32) -> Duration {
        (self.first * (1 << earlier_failures.min(16))).min(self.longest)
    }

    /// Less by up to half, so that those who failed together do not come back together.
    pub fn jittered(&self, earlier_failures: u32, random: &mut fastrand::Rng) -> Duration {
        let Duration(longest) = self.after(earlier_failures);
        Duration(random.u64(longest / 2..=longest))
    }
}

/// As RFC 3339 writes it, in UTC.
pub fn timestamp(unix_ms: u64) -> String {
    const END_OF_9999: u64 = 253_402_300_799_999;
    humantime::format_rfc3339_millis(UNIX_EPOCH + std::time::Duration::from_millis(unix_ms.min(END_OF_9999)))
        .to_string()
}
