//! JSON that stays text in a log, a terminal or a block of YAML.

use serde::Serialize;

/// JSON lets these stand bare, but readers take them for a line's end, a command or a change of direction.
pub fn is_unsafe(letter: char) -> bool {
    matches!(letter, '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// The same value, with those letters escaped.
pub fn escaped(json: String) -> String {
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json;
    }
    let escaped = |letter| if is_unsafe(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() };
    json.chars().map(escaped).collect()
}

pub fn json_line(value: &impl Serialize) -> String {
    let mut bytes = Vec::with_capacity(512);
    _ = serde_json::to_writer(&mut bytes, value);
    escaped(String::from_utf8(bytes).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_keeps_its_value_and_has_nothing_that_a_terminal_obeys() {
        for text in ["\u{7f}", "\n\u{1b}[0m", "\u{85}\u{2028}\u{202e}\u{feff}"] {
            let line = super::json_line(&text);
            assert!(line.bytes().all(|byte| byte.is_ascii_graphic()), "{line}");
            assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
        }
    }
}
