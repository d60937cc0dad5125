//! One pass over a body, which finds the fields that the gate acts on.

use serde::de::IgnoredAny;
use weirgate_json::{self as json, MAX_DEPTH, Reader};

use super::body::{Body, MAX_MODEL_BYTES};
use super::content_scan::BodyScan;
use super::fields::{Fields, MODEL, PRIORITY, SERVICE_TIER, STREAM, bad_field};
use super::format::RequestFormat;
use super::json::object_in;
use crate::Refusal;

/// The fields that the gate may rewrite, and that say something of the request too.
const WANTED_SETTINGS: [&str; 5] = ["generationConfig", "generation_config", "thinking", "service_tier", "serviceTier"];

/// Returns whether the object has any field.
fn read_object<'a>(
    object: &'a str,
    format: &RequestFormat,
    fields: &mut Fields<'a>,
    body_scan: &mut BodyScan<'a>,
) -> json::Result<bool> {
    let (mut input, mut has_fields) = (Reader::new(object), false);
    input.enter(b'{')?;
    while let Some(key) = input.key()? {
        has_fields = true;
        if key == "messages" || key == "contents" {
            body_scan.walk_turns(&mut input)?;
            continue;
        }
        let is_turns = matches!(&*key, "input" | "requests") || key == "prompt" && format.quirks.is_general;
        let raw = if is_turns { body_scan.add_turns(&mut input)? } else { input.value()? };
        let is_wanted = fields.offer(&key, raw);
        if !is_turns && (!is_wanted || WANTED_SETTINGS.contains(&&*key)) {
            body_scan.add_setting(format.quirks, &key, raw);
        }
    }
    input.end().map(|()| has_fields)
}

/// The scan says only that something is wrong.
fn why_unreadable(object: &str) -> String {
    match (Reader::new(object).value(), serde_json::from_str::<IgnoredAny>(object)) {
        (Err(json::Error::TooDeep), _) => format!("The body is nested more than {MAX_DEPTH} levels deep; flatten it."),
        (_, Err(error)) => format!("The body is not a valid JSON request: {error}."),
        _ => "The body is not a valid JSON request: its turns must be a list of messages, and its keys whole text."
            .into(),
    }
}

fn top_level<'a>(format: &RequestFormat, bytes: &'a [u8], secret: u64) -> Result<(Fields<'a>, BodyScan<'a>), Refusal> {
    let text = simdutf8::compat::from_utf8(bytes).map_err(|error| {
        Refusal::invalid(format!("The body is not UTF-8 at byte {}; send JSON in UTF-8.", error.valid_up_to()))
    })?;
    let object = object_in(text);
    if !object.starts_with('{') {
        return Err(Refusal::invalid("The body must be a JSON object."));
    }
    let (mut fields, mut body_scan) = (Fields::new(text, object, format.fields), BodyScan::new(secret));
    match read_object(object, format, &mut fields, &mut body_scan) {
        Ok(true) => Ok((fields.checked()?, body_scan)),
        Ok(false) => Err(Refusal::invalid("The body is an empty object; send a request.")),
        Err(_) => Err(Refusal::invalid(why_unreadable(object))),
    }
}

/// `secret` is the key of the hashes of its prefixes.
pub fn scan(format: &RequestFormat, bytes: &[u8], secret: u64) -> Result<Body, Refusal> {
    let (top, mut body_scan) = top_level(format, bytes, secret)?;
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
