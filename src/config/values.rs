//! The single values of a policy. Numbers may arrive as text, because Envoy hands many over that way.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use weirgate_core::{DAY, Duration, MILLISECOND, Money};

fn read<'de, D: Deserializer<'de>, T>(
    input: D,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, D::Error> {
    let value = Value::deserialize(input)?;
    let parsed = match &value {
        Value::String(text) => parse(text.trim()),
        Value::Number(number) => parse(&number.to_string()),
        _ => None,
    };
    // Errors reach Envoy's log, and a URL or a header line may hold a key.
    let shown = value.to_string();
    let found = if shown.contains([':', '@', '?', '=', ' ']) { String::new() } else { format!(", found {shown}") };
    parsed.ok_or_else(|| D::Error::custom(format!("expected {expected}{found}")))
}

macro_rules! value {
    ($(#[$doc:meta])* $name:ident($inner:ty), $expected:expr, $parse:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                read(input, $expected, $parse).map(Self)
            }
        }
    };
}

fn number(text: &str, min: f64, max: f64) -> Option<f64> {
    text.parse().ok().filter(|number| (min..=max).contains(number))
}

fn whole(text: &str, min: f64, max: f64) -> Option<f64> {
    number(text, min, max).filter(|number| number.fract() == 0.0)
}

fn span(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().map(Duration::from).filter(|span| *span <= DAY)
}

value!(Count(u32), "a whole number from 0 to 1000000", |text| whole(text, 0.0, 1e6).map(|n| n as u32));
value!(Positive(u32), "a whole number from 1 to 1000000", |text| whole(text, 1.0, 1e6).map(|n| n as u32));
value!(Tokens(u64), "a whole number of tokens, such as 200000", |text| whole(text, 1.0, 1e10).map(|n| n as u64));
value!(PerMinute(f64), "a number from 0.01 to 1e12", |text| number(text, 0.01, 1e12));
value!(Weight(f32), "a number from 0.001 to 1000000", |text| number(text, 0.001, 1e6).map(|n| n as f32));
value!(Multiple(f64), "a number from 0 to 1000, such as 1.8", |text| number(text, 0.0, 1e3));
value!(Similarity(f64), "a number from 0.5 to 1, such as 0.99", |text| number(text, 0.5, 1.0));
value!(Wait(Duration), "a duration with a unit, such as 0s, 400ms or 5m, up to 24h", span);
value!(Span(Duration), "a duration with a unit, such as 400ms, 30s or 5m, from 1ms to 24h", |text| {
    span(text).filter(|span| *span >= MILLISECOND)
});
value!(
    /// A fraction from 0 to 1. The `%` is required, because `1` could mean a slot, 1% or everything.
    Share(f64),
    "a percentage from 0% to 100%, such as 10%",
    |text| match text.strip_suffix('%') {
        Some(percent) => number(percent.trim_end(), 0.0, 100.0).map(|percent| percent / 100.0),
        None => number(text, 0.0, 0.0),
    }
);
value!(Bytes(u64), "a size above zero, such as 1048576 or 32MiB", |text| {
    text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|size| *size > 0)
});
value!(Amount(Money), "an amount from 0 to 1e9, such as 0.25, with no currency sign", |text| {
    Money::from_units(text.parse().ok()?)
});
value!(
    /// Safe to write into a header or a log.
    Text(String),
    "text on one line (quote it if it reads as yes, no, on or off)",
    |text| (!text.is_empty() && !text.contains(char::is_control)).then(|| text.to_owned())
);
value!(HeaderName(String), "a header name, such as x-weirgate-tenant", |text| {
    text.parse::<http::HeaderName>().ok().map(|name| name.as_str().to_owned())
});
value!(Url(http::Uri), "an http:// or https:// URL with no user name or query", |text| {
    let url: http::Uri = text.parse().ok()?;
    let authority = url.authority()?;
    let has_only_host_and_port = authority.port_u16().is_some() || authority.as_str() == authority.host();
    let is_plain = has_only_host_and_port && !authority.as_str().contains('@') && url.query().is_none();
    (matches!(url.scheme_str(), Some("http" | "https")) && is_plain).then_some(url)
});

value!(
    /// In Unix milliseconds. A date alone is its first moment in UTC.
    Time(u64),
    "a date or a time in UTC, such as 2027-03-31 or 2027-03-31T18:00:00Z",
    |text| {
        let time = humantime::parse_rfc3339_weak(&if text.contains(':') { text.into() } else { format!("{text} 00:00:00") });
        Some(time.ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_millis() as u64)
    }
);

/// Its errors never show the value, which may be a key pasted in by mistake.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct KeyHash(pub [u8; 32]);

impl TryFrom<String> for KeyHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let hash = hex::FromHex::from_hex(text.trim());
        hash.map(Self).or(Err("expected the key's SHA-256 in 64 hex digits: printf %s \"$KEY\" | sha256sum"))
    }
}

/// Its errors never show the value, for the same reason.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct VariableName(pub String);

impl TryFrom<String> for VariableName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err("expected the name of an environment variable, such as MAIN_KEY, not its value");
        }
        Ok(Self(name))
    }
}

/// A list that may be written as its one item.
#[derive(Debug)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(input)? {
            Value::Array(items) => items,
            item => vec![item],
        };
        items.into_iter().map(T::deserialize).collect::<Result<_, _>>().map(Self).map_err(D::Error::custom)
    }
}
