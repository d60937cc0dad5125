//! The filter's `configuration`, as Envoy hands it over.

use prost::Message;
use prost_types::Struct;
use prost_types::value::Kind;
use serde_json::Value;
use weirgate_core::policy::PolicyError;

/// Inline YAML arrives as a binary `Struct`, and a string as written. Envoy does not say which it sent.
pub fn decode(bytes: &[u8]) -> Result<Value, PolicyError> {
    match Struct::decode(bytes) {
        Ok(inline) => Ok(object(inline)),
        Err(_) => serde_json::from_slice(bytes).map_err(|error| {
            PolicyError::new("", format!("the policy is not JSON ({error}); give YAML as a google.protobuf.Struct"))
        }),
    }
}

fn object(fields: Struct) -> Value {
    fields.fields.into_iter().map(|(key, field)| (key, value(field))).collect()
}

fn value(field: prost_types::Value) -> Value {
    match field.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::NumberValue(number)) if number == (number as i64) as f64 => (number as i64).into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::StructValue(fields)) => object(fields),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(value).collect(),
    }
}
