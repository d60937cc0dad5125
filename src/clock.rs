//! Time as the core counts it.

use std::time::{Duration, UNIX_EPOCH};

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

/// As RFC 3339 writes it, in UTC.
pub fn timestamp(unix_ms: u64) -> String {
    const END_OF_9999: u64 = 253_402_300_799_999;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(unix_ms.min(END_OF_9999))).to_string()
}
