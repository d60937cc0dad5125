//! The shape of a list of models.

use serde_json::Value;

/// No provider lists nearly so much.
const MAX_LIST_BYTES: usize = 8 << 20;

pub struct ModelList {
    /// The keys of the list and of an entry's name.
    pub keys: [&'static str; 2],
    /// The parameter that asks for the whole list at once.
    pub whole_page: Option<&'static str>,
    /// For a model of which only the name is known. It has every field that the SDK requires.
    pub entry: fn(&str) -> Value,
    pub list: fn(Vec<Value>) -> Value,
}

impl ModelList {
    /// The names in a provider's list, each with its entry.
    pub fn read(&self, body: &[u8]) -> Vec<(String, Value)> {
        let [list, key] = self.keys;
        let parsed = serde_json::from_slice::<Value>(body.get(..MAX_LIST_BYTES).unwrap_or(body));
        let Ok(Some(Value::Array(entries))) = parsed.map(|mut all| all.get_mut(list).map(Value::take)) else {
            return Vec::new();
        };
        let name = |entry: &Value| Some(entry.get(key)?.as_str()?.trim_start_matches("models/").to_owned());
        entries.into_iter().filter_map(|entry| Some((name(&entry)?, entry))).collect()
    }
}
