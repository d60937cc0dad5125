//! A server's text, made safe for a terminal.

use serde_json::Value;

/// Control characters can move the cursor or start an escape code, and the others reorder or break a line.
fn is_unsafe(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaping(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().map(|letter| if is_unsafe(letter) { escape(letter) } else { letter.into() }).collect()
}

pub fn line(text: &str) -> String {
    escaping(text, |letter| letter.escape_default().collect())
}

/// One line, with the same value. JSON's own rules escape only the characters below U+0020.
pub fn json(value: &Value) -> String {
    escaping(&value.to_string(), |letter| format!("\\u{:04x}", u32::from(letter)))
}
