//! Each vendor's list of models.

use serde_json::{Value, json};

use super::Vendor;

/// No provider lists nearly so much.
const MAX_LIST_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Vendor(Vendor),
    /// At `/api/tags`.
    Ollama,
}

impl Shape {
    /// The keys of the list and of an entry's name.
    fn keys(self) -> (&'static str, &'static str) {
        match self {
            Shape::Vendor(Vendor::OpenAi | Vendor::Anthropic) => ("data", "id"),
            Shape::Vendor(Vendor::Google) | Shape::Ollama => ("models", "name"),
        }
    }

    /// The parameter that asks for the whole list at once.
    pub fn whole_page(self) -> Option<&'static str> {
        match self {
            Shape::Vendor(Vendor::Anthropic) => Some("limit=1000"),
            Shape::Vendor(Vendor::Google) => Some("pageSize=1000"),
            Shape::Vendor(Vendor::OpenAi) | Shape::Ollama => None,
        }
    }

    /// The names in a provider's list, each with its entry.
    pub fn read(self, body: &[u8]) -> Vec<(String, Value)> {
        let (list, key) = self.keys();
        let parsed = serde_json::from_slice::<Value>(body.get(..MAX_LIST_BYTES).unwrap_or(body));
        let Ok(Some(Value::Array(entries))) = parsed.map(|mut all| all.get_mut(list).map(Value::take)) else {
            return Vec::new();
        };
        let name = |entry: &Value| Some(entry.get(key)?.as_str()?.trim_start_matches("models/").to_owned());
        entries.into_iter().filter_map(|entry| Some((name(&entry)?, entry))).collect()
    }

    /// For a model of which only the name is known. It has every field that the vendor's SDK requires.
    pub fn entry(self, name: &str) -> Value {
        match self {
            Shape::Vendor(Vendor::OpenAi) => {
                json!({"id": name, "object": "model", "created": 0, "owned_by": "weirgate"})
            }
            Shape::Vendor(Vendor::Anthropic) => {
                json!({"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"})
            }
            Shape::Vendor(Vendor::Google) => json!({
                "name": format!("models/{name}"),
                "displayName": name,
                "supportedGenerationMethods": [if name.contains("embed") { "embedContent" } else { "generateContent" }],
            }),
            Shape::Ollama => json!({"name": name, "model": name}),
        }
    }

    pub fn list(self, entries: Vec<Value>) -> Value {
        let id = |entry: Option<&Value>| entry.and_then(|entry| entry.get("id")).cloned();
        match self {
            Shape::Vendor(Vendor::OpenAi) => json!({"object": "list", "data": entries}),
            Shape::Vendor(Vendor::Anthropic) => {
                json!({"first_id": id(entries.first()), "last_id": id(entries.last()), "has_more": false, "data": entries})
            }
            Shape::Vendor(Vendor::Google) | Shape::Ollama => json!({"models": entries}),
        }
    }
}
