//! What differs between two policies, for the audit trail.

use serde_json::{Value, json};

/// A line in a log must stay short. The policy's hash covers the rest.
const MAX_CHANGES: usize = 50;
const MAX_VALUE_BYTES: usize = 200;
/// A short key could be guessed from its hash.
const HIDDEN: [&str; 2] = ["api_keys", "token_sha256"];

/// The first changes, each with its path, and how many there are in all.
pub fn between(old: &Value, new: &Value) -> (Vec<Value>, usize) {
    let mut found = Vec::new();
    compare(String::new(), old, new, &mut found);
    let count = found.len();
    let describe = |(path, old, new): (String, &Value, &Value)| json!({"from": shown(&path, old), "to": shown(&path, new), "path": path});
    (found.into_iter().take(MAX_CHANGES).map(describe).collect(), count)
}

fn compare<'a>(path: String, old: &'a Value, new: &'a Value, found: &mut Vec<(String, &'a Value, &'a Value)>) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(_), Value::Object(_) | Value::Null) | (Value::Null, Value::Object(_)) => {
            let keys: weirgate_core::SortedMap<_, _> =
                [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.iter()).collect();
            if keys.is_empty() {
                found.push((path.clone(), old, new));
            }
            for (key, _) in keys {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                compare(path, &old[key], &new[key], found);
            }
        }
        (Value::Array(olds), Value::Array(news)) if olds.len() == news.len() => {
            (0..olds.len()).for_each(|at| compare(format!("{path}[{at}]"), &old[at], &new[at], found));
        }
        _ => found.push((path, old, new)),
    }
}

fn shown(path: &str, value: &Value) -> Value {
    match value {
        Value::Null => Value::Null,
        _ if HIDDEN.iter().any(|key| path.contains(key)) => "(hidden)".into(),
        _ if value.to_string().len() > MAX_VALUE_BYTES => "(long)".into(),
        _ => value.clone(),
    }
}
