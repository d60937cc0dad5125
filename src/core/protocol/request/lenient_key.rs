//! Keys and names as the most lenient server reads them.

use weirgate_json::{each_field, unescape};

use super::json::is_nothing;

/// Longer than any name that a provider defines.
const MAX_BYTES: usize = 48;

/// A name in lower case and without underscores, so that `inlineData`, `inline_data` and `INLINE_DATA` are one word.
pub struct Word {
    bytes: [u8; MAX_BYTES],
    length: usize,
}

impl Word {
    pub fn of(name: &str) -> Word {
        let mut word = Word { bytes: [0; MAX_BYTES], length: 0 };
        for (byte, letter) in word.bytes.iter_mut().zip(name.chars().filter(|letter| *letter != '_')) {
            *byte = match letter {
                // Servers written in Go fold these two as well.
                'ſ' => b's',
                '\u{212a}' => b'k',
                _ => u8::try_from(letter).map_or(b'?', |byte| byte.to_ascii_lowercase()),
            };
            word.length += 1;
        }
        word
    }

    /// The word in a raw JSON string; empty for any other value.
    pub fn in_value(raw: &str) -> Word {
        Word::of(&unescape(raw).unwrap_or_default())
    }

    pub fn get(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn is(&self, word: &str) -> bool {
        self.get() == word.as_bytes()
    }

    pub fn starts_with(&self, start: &str) -> bool {
        self.get().starts_with(start.as_bytes())
    }

    pub fn contains(&self, part: &str) -> bool {
        self.get().windows(part.len()).any(|window| window == part.as_bytes())
    }
}

/// The values of some fields, by their `Word`. `None` if one is given twice, since servers differ on which counts.
pub fn sole_fields<'a, const N: usize>(object: &'a str, words: [&str; N]) -> Option<[Option<&'a str>; N]> {
    let (mut values, mut is_ambiguous) = ([None; N], false);
    let read = each_field(object, |key, raw| {
        let key = Word::of(key);
        if let Some((_, value)) = words.iter().zip(&mut values).find(|(word, _)| key.is(word)) {
            is_ambiguous |= value.replace(raw).is_some();
        }
    });
    (read.is_ok() && !is_ambiguous).then(|| values.map(|value| value.filter(|raw| !is_nothing(raw))))
}
