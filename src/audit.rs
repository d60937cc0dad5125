//! The audit trail: one JSON line for each thing that a person or a rule decided.

use serde::Serialize;
use serde_json::Value;

use crate::clock;

#[derive(Default, Serialize)]
pub struct Event<'a> {
    pub event: &'a str,
    pub who: Option<&'a str>,
    pub what: Value,
    pub why: Option<&'a str>,
    /// In Unix milliseconds.
    #[serde(skip)]
    pub until: Option<u64>,
}

impl Event<'_> {
    pub fn line(&self, policy: &str, unix_ms: u64) -> String {
        #[derive(Serialize)]
        struct Line<'a> {
            weirgate: &'a str,
            time: String,
            policy: &'a str,
            #[serde(flatten)]
            event: &'a Event<'a>,
            until: Option<String>,
        }
        let (time, until) = (clock::timestamp(unix_ms), self.until.map(clock::timestamp));
        json_line(&Line { weirgate: "audit", time, policy, event: self, until })
    }
}

/// JSON lets some characters stand bare that log readers and terminals take for a line's end or a command.
pub fn json_line(value: &impl Serialize) -> String {
    let mut bytes = Vec::with_capacity(512);
    _ = serde_json::to_writer(&mut bytes, value);
    let line = String::from_utf8(bytes).unwrap_or_default();
    if line.is_ascii() {
        return line;
    }
    let escaped = |letter: char| match letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}') {
        true => format!("\\u{:04x}", u32::from(letter)),
        false => letter.into(),
    };
    line.chars().map(escaped).collect()
}
