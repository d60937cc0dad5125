//! Finds the decision records in one line of a log: alone, after a prefix, or inside a collector's own JSON.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Deserializer, Value};

const CUT_SHORT: &str = "a record is cut short, or spread over several lines";
const WRONG_VALUE: &str = "a record has a value of the wrong kind";
const NOT_UTF8: &str = "a record is not UTF-8 text";
/// So that a line of stray braces takes no longer than its length.
const MAX_FALSE_STARTS: usize = 16;

#[derive(Deserialize)]
pub struct Record {
    pub start_time: Timestamp,
    pub tenant: String,
    pub action: String,
    pub key: Option<String>,
    pub class: Option<String>,
    pub model: Option<String>,
    pub served_by: Option<String>,
    #[serde(default)]
    pub input_tokens: u64,
    #[serde(default)]
    pub cache_read_tokens: u64,
    #[serde(default)]
    pub cache_write_tokens: u64,
    #[serde(default)]
    pub output_tokens: u64,
    #[serde(default)]
    pub tokens_estimated: bool,
    #[serde(default)]
    pub cost: f64,
}

type Found = Result<Record, &'static str>;

/// A mesh's own access log has a `start_time` too, but no tenant.
fn hints_at_record(text: &str) -> bool {
    text.contains("start_time") && text.contains("tenant")
        || text.contains(r#"{"start_time""#)
        || text.contains("tokens_estimated")
}

pub fn find(line: &[u8]) -> Vec<Found> {
    let mut found = Vec::new();
    match str::from_utf8(line) {
        Ok(text) => in_text(text, &mut found),
        Err(_) => found.extend(hints_at_record(&String::from_utf8_lossy(line)).then_some(Err(NOT_UTF8))),
    }
    found
}

fn in_text(mut rest: &str, found: &mut Vec<Found>) {
    if !hints_at_record(rest) {
        return;
    }
    let (mut skipped, mut false_starts) = (String::new(), 0);
    while let Some(start) = rest.find('{').filter(|_| false_starts < MAX_FALSE_STARTS) {
        let text = &rest[start..];
        let length = match (first::<Record>(text), || first::<Value>(text)) {
            (Some((record, length)), _) => {
                found.push(Ok(record));
                Some(length)
            }
            (None, any) => any().map(|(value, length)| {
                in_value(&value, found);
                length
            }),
        };
        skipped += &rest[..start + usize::from(length.is_none())];
        false_starts += usize::from(length.is_none());
        rest = &text[length.unwrap_or(1)..];
    }
    found.extend(hints_at_record(&(skipped + rest)).then_some(Err(CUT_SHORT)));
}

/// With its length.
fn first<'a, T: Deserialize<'a>>(text: &'a str) -> Option<(T, usize)> {
    let mut values = Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, values.byte_offset()))
}

fn in_value(value: &Value, found: &mut Vec<Found>) {
    match value {
        Value::Object(fields) if ["start_time", "tenant", "action"].iter().all(|key| fields.contains_key(*key)) => {
            found.push(Record::deserialize(value).or(Err(WRONG_VALUE)));
        }
        // What a caller sent may stand in a mesh's log, and must not pass for a record.
        Value::Object(fields) => {
            let carriers =
                ["weirgate", "log", "message", "MESSAGE", "msg", "textPayload", "jsonPayload", "body", "line"];
            carriers.iter().filter_map(|key| fields.get(*key)).for_each(|inner| in_value(inner, found));
        }
        Value::String(text) => in_text(text, found),
        _ => {}
    }
}
