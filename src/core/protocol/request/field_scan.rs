//! One pass over a body, which finds the fields that the gate acts on.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::body::{Body, MAX_MODEL_BYTES};
use super::content_scan::{BodyScan, Walk};
use super::fields::{Fields, MODEL, PRIORITY, SERVICE_TIER, STREAM, bad_field};
use super::format::RequestFormat;
use super::json::{Key, MAX_DEPTH, is_too_deep, object_in};
use crate::Refusal;

/// The fields that the gate may rewrite, and that say something of the request too.
const WANTED_SETTINGS: [&str; 5] = ["generationConfig", "generation_config", "thinking", "service_tier", "serviceTier"];

struct TopLevel<'a, 'b> {
    format: &'b RequestFormat,
    fields: &'b mut Fields<'a>,
    body_scan: &'b mut BodyScan<'a>,
}

impl<'de> Visitor<'de> for TopLevel<'de, '_> {
    /// Whether the object has any field.
    type Value = bool;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let mut has_fields = false;
        while let Some(Key(key)) = map.next_key()? {
            has_fields = true;
            if key == "messages" || key == "contents" {
                map.next_value_seed(Walk { body_scan: self.body_scan, rescans: 0, has_turns: true })?;
                continue;
            }
            let raw = map.next_value::<&RawValue>()?.get();
            self.body_scan.is_too_deep |= is_too_deep(raw);
            let is_wanted = self.fields.offer(&key, raw);
            if matches!(&*key, "input" | "requests") || key == "prompt" && self.format.quirks.is_general {
                self.body_scan.add_turns(raw);
            } else if !is_wanted || WANTED_SETTINGS.contains(&&*key) {
                self.body_scan.add_setting(self.format.quirks, &key, raw);
            }
        }
        Ok(has_fields)
    }
}

fn top_level<'a>(format: &RequestFormat, bytes: &'a [u8]) -> Result<(Fields<'a>, BodyScan<'a>), Refusal> {
    let text = str::from_utf8(bytes).map_err(|error| {
        Refusal::invalid(format!("The body is not UTF-8 at byte {}; send JSON in UTF-8.", error.valid_up_to()))
    })?;
    let object = object_in(text);
    if !object.starts_with('{') {
        return Err(Refusal::invalid("The body must be a JSON object."));
    }
    let (mut fields, mut body_scan) = (Fields::new(text, object, format.fields), BodyScan::default());
    let mut input = serde_json::Deserializer::from_str(object);
    let has_fields = input.deserialize_map(TopLevel { format, fields: &mut fields, body_scan: &mut body_scan });
    match has_fields.and_then(|has_fields| input.end().map(|()| has_fields)) {
        Ok(_) if body_scan.is_too_deep => {
            Err(Refusal::invalid(format!("The body is nested more than {MAX_DEPTH} levels deep; flatten it.")))
        }
        Ok(true) => Ok((fields.checked()?, body_scan)),
        Ok(false) => Err(Refusal::invalid("The body is an empty object; send a request.")),
        Err(error) => Err(Refusal::invalid(format!("The body is not a valid JSON request: {error}."))),
    }
}

pub fn scan(format: &RequestFormat, bytes: &[u8]) -> Result<Body, Refusal> {
    let (top, mut body_scan) = top_level(format, bytes)?;
    let read_model = |raw: &str| (raw.len() <= MAX_MODEL_BYTES).then(|| serde_json::from_str::<String>(raw).ok())?;
    let model = top.value(MODEL).map(|raw| read_model(raw).filter(|name| !name.contains(char::is_control)));
    let mut body = Body {
        model: model.map(|name| name.ok_or_else(|| bad_field(MODEL, "a short string on one line"))).transpose()?,
        streams: top.flag(STREAM)?,
        prompt: body_scan.prompt,
        needs: body_scan.needs,
        names_other_models: body_scan.names_other_models,
        has_stored_settings: body_scan.has_stored_settings,
        model_places: top.raw(MODEL).map(|_| top.place(MODEL)).into_iter().collect(),
        new_model_place: top.raw(MODEL).is_none().then(|| top.place(MODEL)),
        is_background: body_scan.is_background,
        service: body_scan.service,
        caches_for_an_hour: body_scan.caches_for_an_hour,
        may_be_cached: body_scan.has_cache_marks || !format.quirks.has_cache_marks,
        tier_place: format.fields.iter().find(|name| name.contains(&SERVICE_TIER[0])).map(|name| top.place(name)),
        priority_place: format.fields.contains(&PRIORITY).then(|| (top.place(PRIORITY), top.raw(PRIORITY).is_some())),
        has_seals: body_scan.seals > 0,
        links: body_scan.links(),
        ..Body::new(bytes)
    };
    (format.read)(&top, &mut body).map(|()| body)
}
