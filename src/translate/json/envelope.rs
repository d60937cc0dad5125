//! Changes the top-level fields of a body, for a host that wraps the same protocol in its own way.

use super::read::{Json, Object};
use super::write::{Value, list};
use crate::loss::Result;

/// The other fields keep their bytes and their order.
pub struct Envelope<'a> {
    fields: Object<'a>,
    added: Value<'a>,
    length: usize,
}

impl<'a> Envelope<'a> {
    pub fn open(body: &'a [u8]) -> Result<Envelope<'a>> {
        Ok(Envelope { fields: Object::in_document(body)?, added: Value::Object(Vec::new()), length: body.len() })
    }

    /// Removes the field, however often it is given.
    pub fn take(&mut self, name: &str) -> Option<Json<'a>> {
        let value = self.fields.get(name);
        self.fields.ignore(&[name]);
        value
    }

    pub fn set(&mut self, name: &'a str, value: impl Into<Value<'a>>) {
        self.fields.ignore(&[name]);
        self.added.add(name, value.into());
    }

    pub fn set_list(&mut self, name: &'a str, words: &'a [String]) {
        self.set(name, list(words.iter().map(|word| Value::from(&**word))).unless_empty());
    }

    /// A `cache_control` at the top of a Messages request stands for one on its last block.
    pub fn move_cache_mark(&mut self) -> Option<()> {
        let mark = self.fields.get("cache_control")?;
        let mut messages = self.fields.get("messages")?.items()?;
        let mut message = messages.pop()?.object()?;
        let mut blocks = message.parts("content").ok()?;
        let mut last = blocks.pop()?;
        let (kind, own_mark) = (last.take("type").map_or("text".into(), Value::from), last.take("cache_control"));
        let last = Value::from(last).with("type", kind).with("cache_control", own_mark.unwrap_or(mark));
        let message = Value::from(message).with("content", list(blocks.into_iter().map(Value::from).chain([last])));
        self.set("messages", list(messages.into_iter().map(Value::from).chain([message])));
        self.take("cache_control").map(drop)
    }

    pub fn close(mut self) -> String {
        if let Value::Object(all) = &mut self.added {
            all.extend(self.fields.0.into_iter().map(|(key, value)| (key, value.into())));
        }
        self.added.to_json(self.length + 256)
    }
}
