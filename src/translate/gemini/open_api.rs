//! Turns Google's older form of a schema, which follows OpenAPI, into JSON Schema.

use crate::json::{Json, Object, Value, list, object};
use crate::loss::Result;
use crate::request::schema;

/// Google writes these as strings.
const COUNTS: [&str; 6] = ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];

pub fn to_json_schema(schema: Json) -> Result<String> {
    schema::rewrite(schema.raw(), &convert)
}

fn convert<'a>(schema: &mut Object<'a>) -> Result<Value<'a>> {
    *schema = std::mem::take(schema).in_camel_case();
    schema.ignore(&["propertyOrdering", "example"]);
    if schema.get("format").and_then(Json::word) == Some("enum") {
        schema.ignore(&["format"]);
    }
    schema.0.iter_mut().filter(|(key, _)| key == "defs").for_each(|(key, _)| *key = "$defs".into());
    let (kind, is_nullable) = (schema.word("type")?.to_ascii_lowercase(), schema.flag("nullable")? == Some(true));
    let kind = match &*kind {
        "" | "type_unspecified" => Value::Absent,
        _ if is_nullable => list([kind.into(), "null".into()]),
        _ => kind.into(),
    };
    let reference = Some(schema.word("ref")?.replace("#/defs/", "#/$defs/")).filter(|it| !it.is_empty());
    let mut added = object! {"type": kind, "$ref": reference};
    for name in COUNTS {
        added.add(name, schema.take(name).and_then(|it| it.raw().trim_matches('"').parse::<u64>().ok()).into());
    }
    Ok(added)
}
