//! A place in an Envoy configuration, which knows its own path.

use std::time::Duration;

use heck::ToLowerCamelCase;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Node<'a> {
    pub value: &'a Value,
    pub path: String,
}

impl<'a> Node<'a> {
    pub fn root(value: &'a Value, path: impl Into<String>) -> Self {
        Self { value, path: path.into() }
    }

    /// The field at `keys`, with dots between them. Envoy takes both `snake_case` and `camelCase`.
    pub fn get(&self, keys: &str) -> Self {
        keys.split('.').fold(self.clone(), |node, key| {
            let camel = key.to_lower_camel_case();
            node.entry(if node.value.get(&camel).is_some() && key != "@type" { &camel } else { key })
        })
    }

    /// The entry of a map, whose key is taken as it is.
    pub fn entry(&self, key: &str) -> Self {
        let dot = if self.path.is_empty() || self.path.ends_with(' ') { "" } else { "." };
        Self { value: &self.value[key], path: format!("{}{dot}{key}", self.path) }
    }

    /// Envoy takes a single item for a list.
    pub fn items(&self) -> Vec<Self> {
        match self.value {
            Value::Array(items) => {
                let item = |(index, value)| Self { value, path: format!("{}[{index}]", self.path) };
                items.iter().enumerate().map(item).collect()
            }
            _ => self.set().into_iter().collect(),
        }
    }

    /// The items of the list at `keys`.
    pub fn list(&self, keys: &str) -> Vec<Self> {
        self.get(keys).items()
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn set(&self) -> Option<Self> {
        self.is_set().then(|| self.clone())
    }

    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub fn is_true(&self) -> bool {
        *self.value == true || self.text() == "true"
    }

    pub fn number(&self) -> Option<u64> {
        self.value.as_u64().or_else(|| self.text().parse().ok())
    }

    /// As `1.5s`, or as `{seconds: 1}`.
    pub fn duration(&self) -> Option<Duration> {
        if self.value.is_object() {
            let [seconds, nanos] = ["seconds", "nanos"].map(|part| self.get(part).number().unwrap_or(0));
            return Duration::from_secs(seconds).checked_add(Duration::from_nanos(nanos));
        }
        Duration::try_from_secs_f64(self.text().strip_suffix('s')?.parse().ok()?).ok()
    }

    /// Whether this list of header names has `name`.
    pub fn has_header(&self, name: &str) -> bool {
        self.items().iter().any(|item| item.text().eq_ignore_ascii_case(name))
    }

    /// This `Any`'s message, if its type's name ends so. It may be wrapped in a `TypedStruct`.
    pub fn unpack(&self, kind: &str) -> Option<Self> {
        match self.get("@type").text() {
            url if url.ends_with(".TypedStruct") => {
                self.get("type_url").text().ends_with(kind).then(|| self.get("value"))
            }
            url => url.ends_with(kind).then(|| self.clone()),
        }
    }
}
