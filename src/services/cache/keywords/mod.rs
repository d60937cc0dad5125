//! What is left of a question when the ways of typing it are taken out. Only questions with the same keywords share a reply.
//!
//! An embedding barely moves when a number, a "not" or the order of two names changes, and no list could hold every
//! word that matters. So every word and sign counts, in its order, unless it is known to be harmless.

mod english;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

pub struct Keywords {
    /// Equal for two questions that may share a reply, if their capitals agree too.
    pub words: String,
    pub capitals: Capitals,
}

/// A hash of where they stand, which tells Turkey from turkey. `None` for a writer who uses none.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Capitals(Option<u64>);

impl Capitals {
    pub fn agree_with(self, other: Capitals) -> bool {
        self.0.zip(other.0).is_none_or(|(own, other)| own == other)
    }
}

impl Keywords {
    /// `None` if any letter of it may matter: it has several lines, presents a text after a colon, or is about wording.
    pub fn of(question: &str) -> Option<Keywords> {
        let question = question.trim_ascii();
        if question.contains(['\n', '\r']) || question.contains(": ") || english::is_about_wording(question) {
            return None;
        }
        let (body, mark) = split_ending(question);
        let (mut words, literal) = split_prose(body);
        let is_asked = english::simplify(&mut words, question);
        let mark = match mark {
            "." => "",
            // On a statement or an order, it asks whether that is so.
            "?" if is_asked => "",
            // After a number or a variable, it is a factorial.
            "!" if !is_asked && literal.is_empty() && words.last().is_some_and(|last| is_long_word(last)) => "",
            other => other,
        };
        let uses_capitals = question.split([' ', '\'', '’']).any(|word| word != "I" && has_capital(word));
        let capitals = Capitals(uses_capitals.then(|| SipHasher13::new().hash(words.join(" ").as_bytes())));
        for word in words.iter_mut().filter(|word| is_capitalised(word)) {
            word.make_ascii_lowercase();
        }
        Some(Keywords { words: [&words.join(" "), literal, mark].join("\n"), capitals })
    }
}

/// Into its body and its last mark, without any closing courtesy.
fn split_ending(question: &str) -> (&str, &str) {
    let (body, mark) = split_mark(question);
    match english::before_closing(body) {
        Some(before) => before.strip_suffix(',').map_or_else(|| split_mark(before), |before| (before, mark)),
        None => (body, mark),
    }
}

/// A mark that touches code is part of it, as in `.*?` and `git add .`.
fn split_mark(text: &str) -> (&str, &str) {
    let Some(body) = text.strip_suffix(['.', '?', '!']) else { return (text, "") };
    let mark = &text[body.len()..];
    let body = if mark == "?" { body.trim_ascii_end() } else { body };
    let is_free = body.ends_with(['"', '”', '`']) || body.rsplit(' ').next().is_some_and(is_word);
    if is_free { (body, mark) } else { (text, "") }
}

/// Into words and their punctuation, and all that follows the first quotation mark, symbol or piece of code.
fn split_prose(text: &str) -> (Vec<String>, &str) {
    let (mut words, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let (piece, after) = rest.split_once(' ').unwrap_or((rest, ""));
        let word = piece.strip_suffix([',', '.', '?', '!']).unwrap_or(piece);
        if !is_word(word) {
            break;
        }
        let parts = [word, &piece[word.len()..]];
        words.extend(parts.into_iter().filter(|part| !part.is_empty()).map(|part| part.replace('’', "'")));
        rest = after.trim_start_matches(' ');
    }
    (words, rest)
}

/// Letters and digits, with hyphens or apostrophes between them; or a number such as 1,024.5.
fn is_word(text: &str) -> bool {
    // The alphabets. Beyond them lie punctuation, symbols, and Chinese and Japanese, which have no spaces to go by.
    let is_letter = |it: char| it.is_ascii_alphanumeric() || ('\u{c0}'..'\u{2000}').contains(&it);
    text.split(['-', '\'', '’']).all(|part| !part.is_empty() && part.chars().all(is_letter))
        || text.split(['.', ',']).all(|part| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit()))
}

/// A shorter one may be a unit or a variable, and one with digits a code.
fn is_long_word(word: &str) -> bool {
    word.chars().count() > 2 && !word.bytes().any(|it| it.is_ascii_digit())
}

/// Berlin is. In PATH, MWh and userId the capitals are part of the name.
fn is_capitalised(word: &str) -> bool {
    is_long_word(word) && !word.get(1..).is_some_and(has_capital)
}

fn has_capital(text: &str) -> bool {
    text.bytes().any(|it| it.is_ascii_uppercase())
}
