//! One pass over a body, which finds the fields that the gate acts on.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::caps::ChatField;
use super::json::{Key, MAX_DEPTH, Place, each_field, each_item, is_too_deep, object_in};
use super::survey::{Survey, Walk};
use super::{Body, MAX_MODEL_BYTES};
use crate::protocol::Api;
use crate::refusal::Refusal;

const MAX_CHOICES: u64 = 1024;
/// Far above any model's output, and low enough for sums to stay exact.
const MAX_COUNT: f64 = 1e12;
/// Google takes 100 in a batch.
const MAX_BATCH_ITEMS: usize = 4096;

/// The accepted spellings of one field. The first is used to add it.
type Name = &'static [&'static str];

const MODEL: Name = &["model"];
const STREAM: Name = &["stream"];
const CHOICES: Name = &["n"];
const MAX_TOKENS: Name = &["max_tokens"];
const MAX_COMPLETION_TOKENS: Name = &["max_completion_tokens"];
const MAX_OUTPUT_TOKENS: Name = &["max_output_tokens"];
/// llama.cpp's own cap, which wins over the others there.
const N_PREDICT: Name = &["n_predict"];
const OPTIONS: Name = &["options"];
const NUM_PREDICT: Name = &["num_predict"];
const PROMPT: Name = &["prompt"];
const STREAM_OPTIONS: Name = &["stream_options"];
const INCLUDE_USAGE: Name = &["include_usage"];
const THINKING: Name = &["thinking"];
const BUDGET_TOKENS: Name = &["budget_tokens"];
const GENERATION_CONFIG: Name = &["generationConfig", "generation_config"];
const GEMINI_CAP: Name = &["maxOutputTokens", "max_output_tokens"];
const CANDIDATE_COUNT: Name = &["candidateCount", "candidate_count"];
const REQUESTS: Name = &["requests"];

fn wanted(api: Api) -> &'static [Name] {
    match api {
        Api::Chat => &[MODEL, STREAM, CHOICES, MAX_TOKENS, MAX_COMPLETION_TOKENS, N_PREDICT, STREAM_OPTIONS],
        Api::Completions => &[MODEL, STREAM, CHOICES, MAX_TOKENS, N_PREDICT, PROMPT],
        Api::Ollama => &[MODEL, OPTIONS],
        Api::Other => &[MODEL, MAX_TOKENS, MAX_COMPLETION_TOKENS, MAX_OUTPUT_TOKENS, N_PREDICT, GENERATION_CONFIG],
        Api::Responses => &[MODEL, STREAM, MAX_OUTPUT_TOKENS],
        Api::Embeddings => &[MODEL],
        Api::Messages => &[MODEL, STREAM, MAX_TOKENS, THINKING],
        Api::Gemini => &[MODEL, GENERATION_CONFIG],
        Api::GeminiEmbeddings => &[MODEL, REQUESTS],
    }
}

/// The wanted fields of one object.
struct Fields<'a> {
    body: &'a str,
    object: &'a str,
    wanted: &'static [Name],
    found: Vec<(Name, &'a str)>,
    /// A field that a server might read differently than the gate does.
    ambiguous: Option<Name>,
}

impl<'a> Fields<'a> {
    fn new(body: &'a str, object: &'a str, wanted: &'static [Name]) -> Self {
        Self { body, object, wanted, found: Vec::new(), ambiguous: None }
    }

    /// Returns whether the field is wanted.
    fn offer(&mut self, key: &str, raw: &'a str) -> bool {
        // Servers written in Go match keys in any case, and even fold `ſ` to `s` and `K` to `k`.
        let folded = (!key.is_ascii()).then(|| key.to_uppercase().to_lowercase());
        let is_spelling = |spelling: &&str| spelling.eq_ignore_ascii_case(folded.as_deref().unwrap_or(key));
        let Some(&name) = self.wanted.iter().find(|name| name.iter().any(is_spelling)) else { return false };
        if name.contains(&key) && self.raw(name).is_none() {
            self.found.push((name, raw));
        } else {
            self.ambiguous = Some(name);
        }
        true
    }

    fn checked(self) -> Result<Self, Refusal> {
        match self.ambiguous {
            Some(name) => Err(bad_field(name, "given once, in its usual spelling")),
            None => Ok(self),
        }
    }

    fn raw(&self, name: Name) -> Option<&'a str> {
        self.found.iter().find(|(other, _)| *other == name).map(|(_, raw)| *raw)
    }

    fn value(&self, name: Name) -> Option<&'a str> {
        self.raw(name).filter(|raw| *raw != "null")
    }

    fn place(&self, name: Name) -> Place {
        match self.raw(name) {
            Some(raw) => Place::of(self.body, raw),
            None => Place::new_field(self.body, self.object, spelling(name)),
        }
    }

    fn nested(&self, name: Name, wanted: &'static [Name]) -> Result<Option<Fields<'a>>, Refusal> {
        self.value(name).map(|object| self.within(name, object, wanted)).transpose()
    }

    fn within(&self, name: Name, object: &'a str, wanted: &'static [Name]) -> Result<Fields<'a>, Refusal> {
        let mut fields = Fields::new(self.body, object, wanted);
        each_field(object, |key, raw| _ = fields.offer(key, raw)).map_err(|_| bad_field(name, "an object"))?;
        fields.checked()
    }

    fn flag(&self, name: Name) -> Result<bool, Refusal> {
        match self.value(name) {
            None | Some("false") => Ok(false),
            Some("true") => Ok(true),
            Some(_) => Err(bad_field(name, "true or false")),
        }
    }

    /// Servers take `1e3` and `"1000"` too, and some read a negative count as no limit.
    fn count(&self, name: Name) -> Result<Option<u64>, Refusal> {
        let Some(raw) = self.value(name) else { return Ok(None) };
        let number = raw.trim_matches('"').parse::<f64>().ok().filter(|number| !number.is_nan());
        let number = number.ok_or_else(|| bad_field(name, "a number"))?;
        Ok((number >= 0.0).then(|| number.min(MAX_COUNT).ceil() as u64))
    }

    fn cap(&self, name: Name) -> Result<(Place, Option<u64>), Refusal> {
        Ok((self.place(name), self.count(name)?))
    }

    fn given_caps(&self, names: &[Name]) -> Result<Vec<(Place, Option<u64>)>, Refusal> {
        names.iter().filter(|name| self.value(name).is_some()).map(|name| self.cap(name)).collect()
    }

    fn choices(&self, name: Name) -> Result<u64, Refusal> {
        match self.count(name)?.unwrap_or(1) {
            choices @ ..=MAX_CHOICES => Ok(choices.max(1)),
            _ => Err(bad_field(name, "at most 1024")),
        }
    }
}

fn spelling(name: Name) -> &'static str {
    name.first().copied().unwrap_or_default()
}

fn bad_field(name: Name, expected: &str) -> Refusal {
    Refusal::invalid(format!("The body's `{}` must be {expected}.", spelling(name)))
}

struct TopLevel<'a, 'b> {
    api: Api,
    fields: &'b mut Fields<'a>,
    survey: &'b mut Survey,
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
                map.next_value_seed(Walk { survey: self.survey, rescans: 0 })?;
                continue;
            }
            let raw = map.next_value::<&RawValue>()?.get();
            self.survey.is_too_deep |= is_too_deep(raw);
            let is_wanted = self.fields.offer(&key, raw);
            if matches!(&*key, "input" | "requests") || key == "prompt" && self.api.is_general() {
                self.survey.add_content(raw, 0);
            } else if !is_wanted || GENERATION_CONFIG.contains(&&*key) || THINKING.contains(&&*key) {
                self.survey.add_setting(self.api, &key, raw);
            }
        }
        Ok(has_fields)
    }
}

fn top_level(api: Api, bytes: &[u8]) -> Result<(Fields<'_>, Survey), Refusal> {
    let text = str::from_utf8(bytes).map_err(|error| {
        Refusal::invalid(format!("The body is not UTF-8 at byte {}; send JSON in UTF-8.", error.valid_up_to()))
    })?;
    let object = object_in(text);
    if !object.starts_with('{') {
        return Err(Refusal::invalid("The body must be a JSON object."));
    }
    let (mut fields, mut survey) = (Fields::new(text, object, wanted(api)), Survey::default());
    let mut input = serde_json::Deserializer::from_str(object);
    let has_fields = input.deserialize_map(TopLevel { api, fields: &mut fields, survey: &mut survey });
    match has_fields.and_then(|has_fields| input.end().map(|()| has_fields)) {
        Ok(_) if survey.is_too_deep => {
            Err(Refusal::invalid(format!("The body is nested more than {MAX_DEPTH} levels deep; flatten it.")))
        }
        Ok(true) => Ok((fields.checked()?, survey)),
        Ok(false) => Err(Refusal::invalid("The body is an empty object; send a request.")),
        Err(error) => Err(Refusal::invalid(format!("The body is not a valid JSON request: {error}."))),
    }
}

pub fn scan(api: Api, bytes: &[u8]) -> Result<Body, Refusal> {
    let (top, survey) = top_level(api, bytes)?;
    let read_model = |raw: &str| (raw.len() <= MAX_MODEL_BYTES).then(|| serde_json::from_str::<String>(raw).ok())?;
    let model = top.value(MODEL).map(|raw| read_model(raw).filter(|name| !name.contains(char::is_control)));
    let mut body = Body {
        model: model.map(|name| name.ok_or_else(|| bad_field(MODEL, "a short string on one line"))).transpose()?,
        streams: top.flag(STREAM)?,
        choices: top.choices(CHOICES)?,
        prompt: survey.prompt,
        needs: survey.needs,
        names_other_models: survey.names_other_models,
        has_stored_settings: survey.has_stored_settings,
        model_places: top.raw(MODEL).map(|_| top.place(MODEL)).into_iter().collect(),
        new_model_place: top.raw(MODEL).is_none().then(|| top.place(MODEL)),
        is_background: survey.is_background,
        service: survey.service,
        caches_for_an_hour: survey.caches_for_an_hour,
        ..Body::new(api, bytes)
    };
    match api {
        Api::Chat => chat(&top, &mut body)?,
        Api::Completions => completions(&top, &mut body)?,
        Api::Ollama => body.caps.all.push(match top.nested(OPTIONS, &[NUM_PREDICT])? {
            Some(options) => options.cap(NUM_PREDICT)?,
            None => (top.place(OPTIONS).wrapping(spelling(NUM_PREDICT)), None),
        }),
        Api::Other => other(&top, &mut body)?,
        Api::Responses => body.caps.all.push(top.cap(MAX_OUTPUT_TOKENS)?),
        Api::Embeddings => {}
        Api::Messages => messages(&top, &mut body)?,
        Api::Gemini => gemini(&top, &mut body)?,
        Api::GeminiEmbeddings => gemini_batch(&top, &mut body)?,
    }
    Ok(body)
}

fn chat(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    body.caps.all = top.given_caps(&[MAX_COMPLETION_TOKENS, MAX_TOKENS, N_PREDICT])?;
    body.caps.chat = Some(Box::new([MAX_TOKENS, MAX_COMPLETION_TOKENS].map(|name| ChatField {
        value: top.place(name),
        is_present: top.raw(name).is_some(),
        is_given: top.value(name).is_some(),
        key: top.raw(name).and_then(|raw| Place::of_key(top.body, spelling(name), raw)),
    })));
    if body.streams {
        body.usage_place = match top.nested(STREAM_OPTIONS, &[INCLUDE_USAGE])? {
            Some(options) if options.flag(INCLUDE_USAGE)? => None,
            Some(options) => Some(options.place(INCLUDE_USAGE)),
            None => Some(top.place(STREAM_OPTIONS).wrapping(spelling(INCLUDE_USAGE))),
        };
    }
    Ok(())
}

/// Each prompt of a list gets answers of its own.
fn completions(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    body.caps.all = top.given_caps(&[N_PREDICT])?;
    body.caps.all.push(top.cap(MAX_TOKENS)?);
    let mut prompts = 0;
    _ = each_item(top.value(PROMPT).unwrap_or_default(), |item| prompts += u64::from(item.starts_with(['"', '['])));
    body.choices = body.choices.saturating_mul(prompts.max(1));
    (body.choices <= MAX_CHOICES * MAX_CHOICES).then_some(()).ok_or_else(|| bad_field(PROMPT, "a shorter list"))
}

/// A cap under any usual name is lowered. None is added, since the server might reject or ignore it.
fn other(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    body.caps.all = top.given_caps(&[MAX_TOKENS, MAX_COMPLETION_TOKENS, MAX_OUTPUT_TOKENS, N_PREDICT])?;
    if let Some(config) = top.nested(GENERATION_CONFIG, &[GEMINI_CAP])? {
        body.caps.all.extend(config.given_caps(&[GEMINI_CAP])?);
    }
    body.caps.is_unlimited = body.caps.all.is_empty();
    Ok(())
}

fn messages(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    body.caps.all.push(top.cap(MAX_TOKENS)?);
    if let Some(thinking) = top.nested(THINKING, &[BUDGET_TOKENS])? {
        body.thinking_budget = thinking.count(BUDGET_TOKENS)?.map(|budget| (thinking.place(BUDGET_TOKENS), budget));
    }
    Ok(())
}

fn gemini(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    let cap = match top.nested(GENERATION_CONFIG, &[GEMINI_CAP, CANDIDATE_COUNT])? {
        Some(config) => {
            body.choices = config.choices(CANDIDATE_COUNT)?;
            config.cap(GEMINI_CAP)?
        }
        None => (top.place(GENERATION_CONFIG).wrapping(spelling(GEMINI_CAP)), None),
    };
    body.caps.all.push(cap);
    Ok(())
}

/// Each item of a batch repeats the model, and must agree with the path.
fn gemini_batch(top: &Fields, body: &mut Body) -> Result<(), Refusal> {
    let mut items = Vec::new();
    let read = each_item(top.value(REQUESTS).unwrap_or("[]"), |item| {
        items.extend((items.len() <= MAX_BATCH_ITEMS).then_some(item));
    });
    if read.is_err() || items.len() > MAX_BATCH_ITEMS {
        return Err(bad_field(REQUESTS, "a list of at most 4096 objects"));
    }
    for item in items {
        let item = top.within(REQUESTS, item, &[MODEL])?;
        body.model_places.extend(item.raw(MODEL).map(|_| item.place(MODEL)));
    }
    Ok(())
}
