//! Builds JSON around the strings and values that were read.

use std::borrow::Cow;

use super::read::{Json, Object};
use super::text::Text;

#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// Its field, or its place in a list, is left out.
    Absent,
    Raw(Cow<'a, str>),
    Text(Text<'a>),
    List(Vec<Value<'a>>),
    Object(Vec<(Cow<'a, str>, Value<'a>)>),
}

macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::json::Value::Object(Vec::with_capacity(<[&str]>::len(&[$($key),*])))$(.with($key, $value))*
    };
}
pub(crate) use object;

pub fn list<'a>(items: impl IntoIterator<Item = Value<'a>>) -> Value<'a> {
    Value::List(items.into_iter().collect())
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value::Raw(Cow::Borrowed("null"));
    pub const EMPTY_LIST: Value<'static> = Value::Raw(Cow::Borrowed("[]"));

    /// Adds a field to an object.
    pub fn with(mut self, key: &'a str, value: impl Into<Value<'a>>) -> Value<'a> {
        self.add(key, value.into());
        self
    }

    pub fn add(&mut self, key: &'a str, value: Value<'a>) {
        if let (Value::Object(fields), false) = (self, matches!(value, Value::Absent)) {
            fields.push((key.into(), value));
        }
    }

    pub fn only_if(self, holds: bool) -> Value<'a> {
        if holds { self } else { Value::Absent }
    }

    pub fn unless_empty(self) -> Value<'a> {
        let is_empty = matches!(&self, Value::List(all) if all.is_empty())
            || matches!(&self, Value::Object(all) if all.is_empty())
            || matches!(&self, Value::Text(text) if text.is_empty());
        self.only_if(!is_empty)
    }

    /// `size` is a guess at its length.
    pub fn to_json(&self, size: usize) -> String {
        let mut out = String::with_capacity(size);
        self.write(&mut out);
        out
    }

    fn write(&self, out: &mut String) {
        let separate = |out: &mut String| {
            if !matches!(out.as_bytes(), [.., b'[' | b'{']) {
                out.push(',');
            }
        };
        let quote = |text: &Text, out: &mut String| {
            out.push('"');
            out.push_str(text.escaped());
            out.push('"');
        };
        match self {
            Value::Absent => out.push_str("null"),
            Value::Raw(raw) => out.push_str(raw),
            Value::Text(text) => quote(text, out),
            Value::List(items) => {
                out.push('[');
                for item in items.iter().filter(|item| !matches!(item, Value::Absent)) {
                    separate(out);
                    item.write(out);
                }
                out.push(']');
            }
            Value::Object(fields) => {
                out.push('{');
                for (key, value) in fields {
                    separate(out);
                    quote(&Text::of(key), out);
                    out.push(':');
                    value.write(out);
                }
                out.push('}');
            }
        }
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(plain: &'a str) -> Self {
        Value::Text(Text::of(plain))
    }
}

impl From<String> for Value<'_> {
    fn from(plain: String) -> Self {
        Value::Text(Text::owning(&plain))
    }
}

impl<'a> From<Text<'a>> for Value<'a> {
    fn from(text: Text<'a>) -> Self {
        Value::Text(text)
    }
}

impl<'a> From<&'a Text<'_>> for Value<'a> {
    fn from(text: &'a Text) -> Self {
        Value::Text(text.borrowed())
    }
}

impl<'a> From<Json<'a>> for Value<'a> {
    fn from(json: Json<'a>) -> Self {
        Value::Raw(json.raw().into())
    }
}

impl<'a> From<Object<'a>> for Value<'a> {
    fn from(object: Object<'a>) -> Self {
        Value::Object(object.0.into_iter().map(|(key, value)| (key, value.into())).collect())
    }
}

impl<'a> From<Vec<Value<'a>>> for Value<'a> {
    fn from(items: Vec<Value<'a>>) -> Self {
        Value::List(items)
    }
}

impl From<u64> for Value<'_> {
    fn from(number: u64) -> Self {
        Value::Raw(number.to_string().into())
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Value::Raw(if flag { "true" } else { "false" }.into())
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Absent, Into::into)
    }
}
