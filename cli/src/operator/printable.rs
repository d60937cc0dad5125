//! A server's text, made safe for a terminal.

use weirgate_core::printable::is_unsafe;

pub fn line(text: &str) -> String {
    let is_unsafe = |letter: char| letter.is_control() || is_unsafe(letter);
    text.chars()
        .map(|letter| if is_unsafe(letter) { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}
