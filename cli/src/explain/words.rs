//! The small parts of sentences and pages.

use std::borrow::Borrow;

use serde::Serialize;
use serde_json::json;

use crate::humanize::paragraph;

/// As in "a, b and c".
pub fn list(items: &[impl Borrow<str>]) -> String {
    match items {
        [first @ .., last] if !first.is_empty() => format!("{} and {}", first.join(", "), last.borrow()),
        _ => items.join(""),
    }
}

/// What the policy calls a value.
pub fn word(value: impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

/// A model's name or pattern.
pub fn model(name: &str) -> String {
    match name {
        "*" => "any other model".into(),
        "" => "a model with no name".into(),
        _ => name.into(),
    }
}

pub fn only_observed(classes: &[&str]) -> String {
    format!("The policy only observes {}: all this is recorded, but each request is sent as it came.", list(classes))
}

/// Empty if there are no sentences.
pub fn section(title: &str, sentences: impl IntoIterator<Item = String>) -> String {
    let lines: String = sentences.into_iter().map(|sentence| paragraph(&sentence, "  ") + "\n").collect();
    if lines.is_empty() { lines } else { format!("{title}\n{lines}\n") }
}
