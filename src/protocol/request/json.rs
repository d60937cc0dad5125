//! Walks JSON without building a tree, and keeps each value's place so that it can be replaced.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// An object's key, unescaped. It borrows unless it had escapes.
#[derive(Deserialize)]
pub struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Calls `visit` with the key and the raw value of each field of an object.
pub fn each_field<'a>(object: &'a str, visit: impl FnMut(&str, &'a str)) -> serde_json::Result<()> {
    struct Fields<F>(F);

    impl<'de, F: FnMut(&str, &'de str)> Visitor<'de> for Fields<F> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((Key(key), value)) = map.next_entry::<Key, &RawValue>()? {
                (self.0)(&key, value.get());
            }
            Ok(())
        }
    }

    serde_json::Deserializer::from_str(object).deserialize_map(Fields(visit))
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
        Place { span: start..start + value.len(), keys: [None; 2], needs_comma: false }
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
        Splice { span: self.span.clone(), text }
    }
}

#[derive(Debug)]
pub struct Splice {
    span: Range<usize>,
    text: String,
}

/// Changes to a body. Every byte that they do not cover stays as it was.
#[derive(Debug, Default)]
pub struct BodyEdit(Vec<Splice>);

impl BodyEdit {
    pub(crate) fn new(mut splices: Vec<Splice>) -> Self {
        splices.sort_by_key(|splice| splice.span.start);
        Self(splices)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many bytes at the start of the body hold every change.
    pub fn reach(&self) -> usize {
        self.0.last().map_or(0, |splice| splice.span.end)
    }

    pub(crate) fn new_length(&self, length: usize) -> usize {
        self.0.iter().fold(length, |length, splice| (length + splice.text.len()).saturating_sub(splice.span.len()))
    }

    /// `start` is at least the first `reach` bytes of the body.
    pub fn apply(&self, start: &[u8]) -> Vec<u8> {
        let mut edited = Vec::with_capacity(self.new_length(start.len()));
        let mut copied = 0;
        for splice in &self.0 {
            edited.extend_from_slice(start.get(copied..splice.span.start).unwrap_or_default());
            edited.extend_from_slice(splice.text.as_bytes());
            copied = splice.span.end;
        }
        edited.extend_from_slice(start.get(copied..).unwrap_or_default());
        edited
    }
}
