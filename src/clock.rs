//! Time as the core counts it.

use std::time::Duration;

/// A span, or an instant on the process's monotonic clock, in microseconds.
///
/// Deadlines and rates never read the wall clock, so a step in it expires nothing and mints nothing.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;

pub fn micros(span: Duration) -> Micros {
    Micros::try_from(span.as_micros()).unwrap_or(Micros::MAX)
}

/// A span for a person to read, such as `1s 500ms`.
pub fn readable(span: Micros) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(span / MILLISECOND))
}
