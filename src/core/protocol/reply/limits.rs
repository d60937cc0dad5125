//! What a provider's response headers say of its own limits.

use std::cmp::Reverse;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::{DAY, Duration, HOUR, Headers, MILLISECOND, MINUTE, SECOND, sorted};

/// The longest that one reply can make a pool pause or hold back.
pub const MAX_PAUSE: Duration = Duration::from_mins(5);
/// For a `Retry-After` that makes no sense.
const BACKOFF: Duration = SECOND;
const MAX_LIMIT: f64 = 1e12;
/// Cerebras, Mistral and others end a header's name with one of these.
const PERIODS: [(&str, Duration); 6] = [
    ("second", SECOND),
    ("10-second", Duration::from_secs(10)),
    ("minute", MINUTE),
    ("hour", HOUR),
    ("day", DAY),
    ("month", Duration::from_mins(31 * 24 * 60)),
];

/// What a provider's limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Measure {
    Requests,
    /// Input, and the cap that the request declares: OpenAI's way.
    RequestedTokens,
    Tokens,
    InputTokens,
    OutputTokens,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub measure: Measure,
    /// Azure may leave it out.
    pub limit: Option<f64>,
    pub remaining: f64,
    /// Until the whole limit is available again.
    pub resets_in: Option<Duration>,
}

/// How long the provider asks callers to stay away.
pub fn retry_after(headers: &Headers, unix_ms: u64) -> Option<Duration> {
    let (exact, standard) = (headers.get("retry-after-ms"), headers.get("retry-after"));
    exact.or(standard)?;
    // Azure has sent a zero beside the real time.
    let is_given = |span: &Duration| !span.is_zero() || standard.is_none();
    let exact = headers.text("retry-after-ms").and_then(|text| scaled(text, MILLISECOND)).filter(is_given);
    let standard = || {
        let text = headers.text("retry-after")?;
        let date = || httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok();
        scaled(text, SECOND).or_else(|| until(Duration::from(date()?), unix_ms))
    };
    Some(exact.or_else(standard).unwrap_or(BACKOFF).min(MAX_PAUSE))
}

pub fn allowances(headers: &Headers, unix_ms: u64) -> Vec<Allowance> {
    let mut parts: Vec<(_, [Option<&str>; 3])> = Vec::new();
    for (name, value) in headers.iter() {
        let Some((limit, part)) = limit_header(name) else { continue };
        if parts.iter().all(|(known, _)| *known != limit) {
            parts.push((limit, [None; 3]));
        }
        let known = parts.iter_mut().find(|(known, _)| *known == limit);
        if let Some(slot) = known.and_then(|(_, values)| values.get_mut(part)) {
            *slot = str::from_utf8(value).ok();
        }
    }
    // Anthropic's plain `tokens` headers only repeat the tighter of these two.
    if parts.iter().any(|((measure, _), _)| matches!(measure, Measure::InputTokens | Measure::OutputTokens)) {
        parts.retain(|((measure, _), _)| *measure != Measure::Tokens);
    }
    let amount = |text: Option<&str>| text?.parse().ok().filter(|amount| (0.0..=MAX_LIMIT).contains(amount));
    let allowance = |((measure, period), [limit, remaining, reset]): ((Measure, Duration), [Option<&str>; 3])| {
        let (limit, remaining) = (amount(limit), amount(remaining)?);
        let resets_in = reset.and_then(|text| reset_time(text, unix_ms));
        let makes_sense = limit.map_or(resets_in.is_some(), |limit| limit >= 1.0 && remaining <= limit);
        makes_sense.then(|| match period {
            MINUTE => Allowance { measure, limit, remaining, resets_in },
            // Of a limit for another period, all that counts is what is left until it turns.
            _ => Allowance { measure, limit: None, remaining, resets_in: resets_in.or(Some(period.min(MAX_PAUSE))) },
        })
    };
    let mut all: Vec<_> = parts.into_iter().filter_map(allowance).collect();
    // Of one measure's periods, the one with the least left binds first; and of two that are spent, the longer.
    sorted::sort_by_key(&mut all, |it| (it.measure, it.remaining as u64, Reverse(it.resets_in)));
    all.dedup_by_key(|it| it.measure);
    all
}

/// The measure with its period, and whether the header is its limit (0), what remains (1) or its reset (2).
fn limit_header(name: &[u8]) -> Option<((Measure, Duration), usize)> {
    let (measure, period, part) = if let Some(rest) = name.strip_prefix(b"x-ratelimit-") {
        let (part, rest) = str::from_utf8(rest).ok()?.split_once('-')?;
        let (unit, period) = rest.split_once('-').unwrap_or((rest, "minute"));
        let period = PERIODS.iter().find(|(name, _)| *name == period)?.1;
        match unit {
            "requests" | "req" => (Measure::Requests, period, part),
            "tokens" => (Measure::RequestedTokens, period, part),
            _ => return None,
        }
    } else {
        match str::from_utf8(name.strip_prefix(b"anthropic-ratelimit-")?).ok()?.rsplit_once('-')? {
            ("requests", part) => (Measure::Requests, MINUTE, part),
            ("tokens", part) => (Measure::Tokens, MINUTE, part),
            ("input-tokens", part) => (Measure::InputTokens, MINUTE, part),
            ("output-tokens", part) => (Measure::OutputTokens, MINUTE, part),
            _ => return None,
        }
    };
    Some(((measure, period), ["limit", "remaining", "reset"].iter().position(|known| *known == part)?))
}

fn reset_time(text: &str, unix_ms: u64) -> Option<Duration> {
    let date = || {
        let nanos = OffsetDateTime::parse(text, &Rfc3339).ok()?.unix_timestamp_nanos();
        Some(until(Duration::from_micros((nanos / 1000).try_into().ok()?), unix_ms).unwrap_or(Duration::ZERO))
    };
    // A bare number is seconds: from now, or since 1970 if it is that large.
    let seconds = || scaled(text, SECOND).map(|span| until(span, unix_ms).unwrap_or(span));
    Some(seconds().or_else(|| duration(text)).or_else(date)?.min(MAX_PAUSE))
}

/// A span such as `20ms`, `8.64s` or `1m30s`.
pub fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().map(|span| Duration::from(span).min(MAX_PAUSE))
}

fn scaled(text: &str, unit: Duration) -> Option<Duration> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0)?;
    Some(unit.mul_f64(number))
}

fn until(since_1970: Duration, unix_ms: u64) -> Option<Duration> {
    let now = Duration::from_millis(unix_ms);
    (since_1970 >= now).then(|| since_1970 - now)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-01-01T00:00:00Z.
    const NOW: u64 = 1_767_225_600_000;

    #[test]
    fn retry_after_in_each_form_is_understood_and_capped() {
        for (value, expected) in [
            ("7", Duration::from_secs(7)),
            ("0.5", Duration::from_millis(500)),
            ("Thu, 01 Jan 2026 00:00:09 GMT", Duration::from_secs(9)),
            ("99999999999999999999999", MAX_PAUSE),
            ("Wed, 31 Dec 2025 00:00:00 GMT", BACKOFF),
            ("-5", BACKOFF),
            ("NaN", BACKOFF),
            ("soon", BACKOFF),
        ] {
            assert_eq!(retry_after(&Headers::from_iter([("retry-after", value)]), NOW), Some(expected), "{value}");
        }
        let both = Headers::from_iter([("retry-after", "1"), ("retry-after-ms", "250")]);
        assert_eq!(retry_after(&both, NOW), Some(Duration::from_millis(250)));
        let zero = Headers::from_iter([("retry-after", "8"), ("retry-after-ms", "0")]);
        assert_eq!(retry_after(&zero, NOW), Some(Duration::from_secs(8)));
        assert_eq!(retry_after(&Headers::default(), NOW), None);
    }

    #[test]
    fn of_limits_for_several_periods_the_tightest_counts() {
        let headers = Headers::from_iter([
            ("x-ratelimit-limit-tokens-minute", "60000"),
            ("x-ratelimit-remaining-tokens-minute", "500"),
            ("x-ratelimit-reset-tokens-minute", "11.5"),
            ("x-ratelimit-limit-tokens-month", "1000000"),
            ("x-ratelimit-remaining-tokens-month", "900000"),
            ("x-ratelimit-limit-req-minute", "30"),
            ("x-ratelimit-remaining-req-minute", "29"),
            ("x-ratelimit-limit-requests-day", "14400"),
            ("x-ratelimit-remaining-requests-day", "3"),
            ("x-ratelimit-tokens-query-cost", "9"),
        ]);
        let (measure, resets_in) = (Measure::RequestedTokens, Some(Duration::from_millis(11_500)));
        let of_day = Allowance { measure: Measure::Requests, limit: None, remaining: 3.0, resets_in: Some(MAX_PAUSE) };
        let of_minute = Allowance { measure, limit: Some(60_000.0), remaining: 500.0, resets_in };
        assert_eq!(allowances(&headers, NOW), [of_day, of_minute]);
    }

    #[test]
    fn resets_in_each_form_are_understood_and_capped() {
        for (value, expected) in [
            ("1m30s", Some(Duration::from_secs(90))),
            ("8.64s", Some(Duration::from_millis(8640))),
            ("20ms", Some(Duration::from_millis(20))),
            ("6m0s", Some(MAX_PAUSE)),
            ("12", Some(Duration::from_secs(12))),
            ("1767225604", Some(Duration::from_secs(4))),
            ("2026-01-01T01:00:03+01:00", Some(Duration::from_secs(3))),
            ("2025-01-01T00:00:00Z", Some(Duration::ZERO)),
            ("-1", None),
        ] {
            assert_eq!(reset_time(value, NOW), expected, "{value}");
        }
    }

    #[test]
    fn only_allowances_that_make_sense_are_kept() {
        let headers = Headers::from_iter([
            ("x-ratelimit-limit-requests", "-1"),
            ("x-ratelimit-remaining-requests", "-1"),
            ("x-ratelimit-limit-tokens", "10"),
            ("x-ratelimit-remaining-tokens", "11"),
            ("anthropic-ratelimit-tokens-limit", "9"),
            ("anthropic-ratelimit-tokens-remaining", "9"),
            ("anthropic-ratelimit-input-tokens-limit", "100"),
            ("anthropic-ratelimit-input-tokens-remaining", "40"),
        ]);
        let input = Allowance { measure: Measure::InputTokens, limit: Some(100.0), remaining: 40.0, resets_in: None };
        assert_eq!(allowances(&headers, NOW), [input]);
    }
}
