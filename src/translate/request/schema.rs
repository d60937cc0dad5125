//! Which JSON Schemas each provider can enforce. A reference is never expanded.

use std::borrow::Cow;

use hashbrown::HashSet;

use crate::json::{Json, Object, Value};
use crate::loss::{Cause, Result, refuse};

/// Each level is read again. OpenAI enforces ten levels.
const MAX_DEPTH: u32 = 32;
const ONE_SCHEMA: [&str; 2] = ["items", "additionalProperties"];
const LISTS: [&str; 4] = ["anyOf", "oneOf", "allOf", "prefixItems"];
const MAPS: [&str; 3] = ["properties", "$defs", "definitions"];
const ENFORCED_BY_NONE: &str = "not if then else dependentRequired dependentSchemas patternProperties propertyNames \
    unevaluatedProperties unevaluatedItems uniqueItems contains minProperties maxProperties";

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    OpenAi,
    Claude,
    Gemini,
}

impl Dialect {
    fn cannot_enforce(self, keyword: &str, value: Json) -> bool {
        let own = match self {
            Self::OpenAi => "allOf oneOf",
            Self::Claude if keyword == "minItems" => return value.number() > Some(1.0),
            Self::Claude => {
                "oneOf minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength maxItems"
            }
            Self::Gemini => "allOf const pattern exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength",
        };
        own.split(' ').chain(ENFORCED_BY_NONE.split(' ')).any(|it| it == keyword)
    }
}

/// Changes one schema, and returns any fields to add to it.
pub type Edit<'e> = &'e dyn for<'a> Fn(&mut Object<'a>) -> Result<Value<'a>>;

/// Applies `edit` to a schema and to each within it. A property may have a keyword's name, so only a walk can tell.
pub fn rewrite(schema: &str, edit: Edit) -> Result<String> {
    Json::parse(schema).map_or(Ok(schema.into()), |json| Ok(walk(json, edit, MAX_DEPTH)?.to_json(schema.len())))
}

fn walk<'a>(schema: Json<'a>, edit: Edit, levels_left: u32) -> Result<Value<'a>> {
    let Some(mut fields) = schema.object() else { return Ok(schema.into()) };
    let Some(levels_left) = levels_left.checked_sub(1) else {
        return refuse("one of its schemas is over 32 levels deep");
    };
    let (added, inner) = (edit(&mut fields)?, |schema| walk(schema, edit, levels_left));
    let mut all = Vec::new();
    for (keyword, value) in fields.0 {
        let value = if ONE_SCHEMA.contains(&&*keyword) {
            inner(value)?
        } else if LISTS.contains(&&*keyword) {
            Value::List(value.items().into_iter().flatten().map(inner).collect::<Result<_>>()?)
        } else if MAPS.contains(&&*keyword) {
            let named = value.object().unwrap_or_default().0.into_iter();
            Value::Object(named.map(|(name, schema)| Ok((name, inner(schema)?))).collect::<Result<_>>()?)
        } else {
            value.into()
        };
        all.push((keyword, value));
    }
    if let Value::Object(added) = added {
        all.extend(added);
    }
    Ok(Value::Object(all))
}

/// The same schema in a form that the dialect enforces. An object that lists its properties is closed, since
/// whatever fits the closed one fits the open one too.
pub fn enforced(schema: &str, dialect: Dialect) -> Result<Cow<'static, str>> {
    let is_object = |schema: &Object| schema.get("type").and_then(Json::word) == Some("object");
    if dialect == Dialect::OpenAi
        && !Object::parse(schema).is_some_and(|it| is_object(&it) && it.get("anyOf").is_none())
    {
        return refuse("the target enforces only a schema whose root is one object");
    }
    rewrite(schema, &|schema| fit(schema, dialect)).map(Cow::Owned)
}

fn fit<'a>(schema: &mut Object<'a>, dialect: Dialect) -> Result<Value<'a>> {
    let mut added = Value::Object(Vec::new());
    if dialect == Dialect::Gemini && schema.get("enum").is_none() {
        added.add("enum", schema.take("const").map(|only| vec![only.into()]).into());
    }
    if let Some((keyword, _)) = schema.0.iter().find(|(keyword, value)| dialect.cannot_enforce(keyword, *value)) {
        return Err(Cause::naming("the target cannot enforce {} in a schema", keyword));
    }
    if dialect == Dialect::Claude && schema.get("$ref").and_then(Json::word) == Some("#") {
        return refuse("the target cannot enforce a schema that refers to itself");
    }
    let properties = schema.get("properties").and_then(Json::object);
    let is_object = properties.is_some() || schema.get("type").is_some_and(|it| it.raw().contains("\"object\""));
    if dialect == Dialect::Gemini || !is_object {
        return Ok(added);
    }
    match schema.get("additionalProperties").map(Json::raw) {
        Some("false") => {}
        None if properties.is_some() => added.add("additionalProperties", false.into()),
        _ => return refuse("the target cannot enforce a schema whose objects may have any property"),
    }
    let required = schema.get("required").and_then(Json::items).unwrap_or_default();
    let required: HashSet<_> = required.into_iter().filter_map(|name| name.text()?.plain()).collect();
    if dialect == Dialect::OpenAi && properties.is_some_and(|all| all.0.iter().any(|(it, _)| !required.contains(it))) {
        return refuse("the target cannot enforce a schema with optional properties");
    }
    Ok(added)
}
