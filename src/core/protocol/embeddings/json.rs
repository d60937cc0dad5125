//! JSON as lists of raw values.

use crate::protocol::request::{each_field, each_item};

/// An object's fields, with their raw values.
pub fn fields(object: &str) -> Option<Vec<(String, &str)>> {
    let mut fields = Vec::new();
    each_field(object, |key, raw| fields.push((key.to_owned(), raw))).ok()?;
    Some(fields)
}

pub fn items(list: &str) -> Option<Vec<&str>> {
    let mut items = Vec::new();
    each_item(list, |raw| items.push(raw)).ok()?;
    Some(items)
}

pub fn object<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut text = String::from("{");
    for (key, raw) in fields {
        text.extend([if text.len() > 1 { "," } else { "" }, &serde_json::Value::from(key).to_string(), ":", raw]);
    }
    text + "}"
}
