//! The places of a body's values, so that they can be replaced.

use std::fmt;
use std::ops::Range;

use crate::sorted;

/// A body from its first brace, if it has one.
pub fn object_in(body: &str) -> &str {
    body.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n'])
}

/// Whether a raw value is null, an empty string or an empty list. An empty object can switch a feature on.
#[inline]
pub fn is_nothing(raw: &str) -> bool {
    match raw.as_bytes() {
        b"null" | b"\"\"" => true,
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [b']', ..]),
        _ => false,
    }
}

/// Where a value stands in a body, or where one could be added.
#[derive(Clone, Debug)]
pub struct Place {
    span: Range<usize>,
    /// The keys to write around a value, from the outside in.
    keys: [Option<&'static str>; 2],
    needs_comma: bool,
}

impl Place {
    /// The place of `value`, which is a slice of `body`.
    pub fn of(body: &str, value: &str) -> Place {
        let start = value.as_ptr().addr() - body.as_ptr().addr();
        Place::at(start..start + value.len())
    }

    pub fn at(span: Range<usize>) -> Place {
        Place { span, keys: [None; 2], needs_comma: false }
    }

    /// The place of the key of a field of `body`, within its quotes. `None` if it is written with escapes.
    pub fn of_key(body: &str, key: &str, value: &str) -> Option<Place> {
        let before = body.get(..Place::of(body, value).span.start)?.trim_end().strip_suffix(':')?.trim_end();
        let start = before.strip_suffix('"')?.strip_suffix(key)?.len();
        Some(Place::at(start..start + key.len()))
    }

    /// A new first field of `object`, which is a slice of `body`.
    pub fn new_field(body: &str, object: &str, key: &'static str) -> Place {
        let at = Place::of(body, object).span.start + 1;
        let is_empty = object.get(1..).is_some_and(|rest| rest.trim_start().starts_with('}'));
        Place { span: at..at, keys: [Some(key), None], needs_comma: !is_empty }
    }

    /// The only field of an object that is written at this place.
    pub fn wrapping(self, key: &'static str) -> Place {
        Place { keys: [self.keys[0], Some(key)], ..self }
    }

    /// `value` is JSON.
    pub fn put(&self, value: impl fmt::Display) -> Splice {
        let mut text = value.to_string();
        if let Some(key) = self.keys[1] {
            text = format!("{{\"{key}\":{text}}}");
        }
        if let Some(key) = self.keys[0] {
            text = format!("\"{key}\":{text}{}", if self.needs_comma { "," } else { "" });
        }
        Splice { span: self.span.clone(), text: text.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Splice {
    span: Range<usize>,
    text: Vec<u8>,
}

impl Splice {
    /// Removes an item of a list with the comma between it and its neighbour. Both are slices of `body`.
    pub fn cut(body: &str, item: &str, neighbour: &str) -> Splice {
        let (item, neighbour) = (Place::of(body, item).span, Place::of(body, neighbour).span);
        let span = if neighbour.start < item.start { neighbour.end..item.end } else { item.start..neighbour.start };
        Splice { span, text: Vec::new() }
    }
}

/// Changes to a body. Every byte that they do not cover stays as it was.
#[derive(Debug, Default)]
pub struct BodyEdit(Vec<Splice>);

impl BodyEdit {
    pub fn new(mut splices: Vec<Splice>) -> Self {
        sorted::sort_by_key(&mut splices, |splice| (splice.span.start, splice.span.end));
        Self(splices)
    }

    /// Puts `text` in the place of a whole body of `length` bytes.
    pub fn replacing(length: usize, text: Vec<u8>) -> Self {
        Self(vec![Splice { span: 0..length, text }])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many bytes at the start of the body hold every change.
    pub fn reach(&self) -> usize {
        self.0.last().map_or(0, |splice| splice.span.end)
    }

    pub fn new_length(&self, length: usize) -> usize {
        self.0.iter().fold(length, |length, splice| (length + splice.text.len()).saturating_sub(splice.span.len()))
    }

    /// `start` is at least the first `reach` bytes of the body.
    pub fn apply(&self, start: &[u8]) -> Vec<u8> {
        let mut edited = Vec::with_capacity(self.new_length(start.len()));
        let mut copied = 0;
        for splice in &self.0 {
            edited.extend_from_slice(start.get(copied..splice.span.start).unwrap_or_default());
            edited.extend_from_slice(&splice.text);
            copied = splice.span.end;
        }
        edited.extend_from_slice(start.get(copied..).unwrap_or_default());
        edited
    }
}
