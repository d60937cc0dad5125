//! Writes durations to JSON as seconds.

use std::ops::Range;
use std::time::Duration;

use serde::{Serialize, Serializer};

fn to_microseconds(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e6
}

pub fn one<S: Serializer>(span: &Duration, out: S) -> Result<S::Ok, S::Error> {
    to_microseconds(*span).serialize(out)
}

pub fn optional<S: Serializer>(span: &Option<Duration>, out: S) -> Result<S::Ok, S::Error> {
    span.map(to_microseconds).serialize(out)
}

pub fn range<S: Serializer>(range: &Range<Duration>, out: S) -> Result<S::Ok, S::Error> {
    (to_microseconds(range.start)..to_microseconds(range.end)).serialize(out)
}
