//! The policy's JSON Schema, for editors. It knows each key and value, but not whether names refer to anything.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::document::Document;
use crate::values::*;

const NUMBER: &str = r"^\s*[0-9.][0-9.eE+-]*\s*$";
const DURATION: &str = r"^\s*(0|([0-9.]+\s*[a-zµ]+\s*)+)$";

pub fn schema() -> serde_json::Value {
    // The newest draft that every editor reads.
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>();
    schema.insert("title".into(), "Weirgate policy".into());
    schema.into()
}

macro_rules! describe {
    ($($name:ident: $schema:tt)*) => {$(
        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

describe! {
    Count: {"type": ["integer", "string"], "minimum": 0, "maximum": 1_000_000, "pattern": NUMBER}
    Positive: {"type": ["integer", "string"], "minimum": 1, "maximum": 1_000_000, "pattern": NUMBER}
    Tokens: {"type": ["integer", "string"], "minimum": 1, "maximum": 1e10, "pattern": NUMBER}
    PerMinute: {"type": ["number", "string"], "minimum": 0.01, "maximum": 1e12, "pattern": NUMBER}
    Weight: {"type": ["number", "string"], "minimum": 0.001, "maximum": 1_000_000, "pattern": NUMBER}
    Multiple: {"type": ["number", "string"], "minimum": 0, "maximum": 1000, "pattern": NUMBER}
    Similarity: {"type": ["number", "string"], "minimum": 0.5, "maximum": 1, "pattern": NUMBER}
    Amount: {"type": ["number", "string"], "minimum": 0, "maximum": 1e9, "pattern": NUMBER}
    Wait: {"type": ["string", "integer"], "minimum": 0, "maximum": 0, "pattern": DURATION, "examples": ["400ms"]}
    Span: {"type": "string", "pattern": DURATION, "examples": ["30s"]}
    Share: {"type": ["string", "integer"], "minimum": 0, "maximum": 0, "pattern": r"^\s*(0|[0-9.]+\s*%)\s*$", "examples": ["10%"]}
    Bytes: {"type": ["string", "integer"], "minimum": 1, "pattern": r"^\s*[0-9.]+\s*[A-Za-z]*\s*$", "examples": ["32MiB"]}
    Text: {"type": ["string", "number"], "minLength": 1}
    HeaderName: {"type": "string", "pattern": "^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"}
    Url: {"type": "string", "pattern": "^https?://[^/?@]+(/[^?]*)?$"}
    Time: {"type": "string", "pattern": r"^\s*[0-9]{4}-[0-9]{2}-[0-9]{2}", "examples": ["2027-03-31"]}
    KeyHash: {"type": "string", "pattern": r"^\s*[0-9a-fA-F]{64}\s*$"}
    VariableName: {"type": "string", "pattern": "^[A-Za-z0-9_]+$"}
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("List_of_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({"anyOf": [{"type": "array", "items": item}, item]})
    }
}
