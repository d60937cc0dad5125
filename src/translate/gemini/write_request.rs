//! Writes a Gemini request. Its model, and whether it streams, are in its path.

use std::borrow::Cow;

use crate::json::{Text, Value, list, object};
use crate::loss::{Dropped, Result, refuse};
use crate::request::schema::{self, Dialect};
use crate::request::{
    Content, Format, Media, MediaKind, Request, Role, Sampling, Source, Target, ToolChoice, Turn, joined,
};

/// Gemini 3 takes this for the signature of a call that it did not make.
pub const NO_SIGNATURE: &str = "skip_thought_signature_validator";
/// Many of its models refuse the penalties.
const SAMPLING: [&str; 6] = ["temperature", "topP", "topK", "seed", "", ""];
const MAX_STOP_STRINGS: usize = 5;

pub fn write_request<'a>(request: &'a Request<'a>, target: &'a Target, dropped: &mut Dropped) -> Result<Value<'a>> {
    if request.stop.len() > MAX_STOP_STRINGS {
        return refuse("Gemini takes at most 5 stop strings");
    }
    let mut contents = Vec::new();
    for turn in &request.turns {
        write_turn(turn, &mut contents)?;
    }
    let functions = request.tools.iter().map(|tool| {
        let schema = write_schema(&tool.schema, tool.is_strict)?;
        Ok(object! {"name": &tool.name, "description": tool.description.as_ref(), "parametersJsonSchema": schema})
    });
    let functions = object! {"functionDeclarations": Value::List(functions.collect::<Result<_>>()?)};
    let schema = match &request.format {
        Some(Format::Schema { schema, is_strict, .. }) => write_schema(schema, *is_strict)?,
        _ => Value::Absent,
    };
    let mut config = object! {
        "maxOutputTokens": request.cap,
        "stopSequences": list(request.stop.iter().map(Value::from)).unless_empty(),
        "responseMimeType": request.format.as_ref().map(|_| "application/json"),
        "responseJsonSchema": schema,
        "thinkingConfig": write_thinking(request, target, dropped),
    };
    request.sampling.write(&mut config, if target.model.takes_sampling() { SAMPLING } else { Sampling::NONE }, dropped);
    dropped.note_if(request.is_serial, "parallel_tool_calls");
    dropped.note_if(request.cache_key.is_some(), "prompt_cache_key");
    dropped.note_if(request.user.is_some(), "user");
    let system = object! {"parts": list(request.system.iter().map(|part| object! {"text": part.text()}))};
    Ok(object! {
        "systemInstruction": system.only_if(!request.system.is_empty()),
        "contents": contents,
        "tools": list([functions]).only_if(!request.tools.is_empty()),
        "toolConfig": write_tool_choice(request),
        "generationConfig": config.unless_empty(),
    })
}

fn write_schema(schema: &str, is_strict: bool) -> Result<Value<'_>> {
    Ok(Value::Raw(if is_strict { schema::enforced(schema, Dialect::Gemini)? } else { Cow::Borrowed(schema) }))
}

fn write_thinking(request: &Request, target: &Target, dropped: &mut Dropped) -> Value<'static> {
    let Some(asked) = request.level() else { return Value::Absent };
    let Some(effort) = target.model.nearest(asked) else {
        dropped.note("reasoning_effort");
        return Value::Absent;
    };
    let config = match target.model.thinks_by_level() {
        true => object! {"thinkingLevel": effort.name().to_ascii_uppercase()},
        false => {
            object! {"thinkingBudget": target.model.nearest_budget(request.thinking_budget.unwrap_or(asked.budget()))}
        }
    };
    config.with("includeThoughts", request.shows_reasoning.then_some(true))
}

fn write_tool_choice<'a>(request: &'a Request) -> Value<'a> {
    let config = match &request.tool_choice {
        Some(ToolChoice::None) => object! {"mode": "NONE"},
        Some(ToolChoice::Any) => object! {"mode": "ANY"},
        Some(ToolChoice::Named(name)) => object! {"mode": "ANY", "allowedFunctionNames": list([name.into()])},
        _ if request.tools.iter().any(|tool| tool.is_strict) => object! {"mode": "VALIDATED"},
        Some(ToolChoice::Auto) => object! {"mode": "AUTO"},
        None => return Value::Absent,
    };
    object! {"functionCallingConfig": config}
}

/// Results must be alone in their turn, so their media and the user's words follow in another.
fn write_turn<'a>(turn: &'a Turn<'a>, contents: &mut Vec<Value<'a>>) -> Result<()> {
    let (mut results, mut others, mut signature) = (Vec::new(), Vec::new(), Some(Text::of(NO_SIGNATURE)));
    for part in &turn.parts {
        match &part.content {
            Content::Text(text) => others.push(object! {"text": text}),
            Content::Media(media) => others.push(write_media(media)?),
            Content::Proof(proof) => signature = Some(proof.signature.borrowed()),
            Content::Call(call) => {
                let call =
                    object! {"id": &call.id, "name": &call.name, "args": Value::Raw(Cow::Borrowed(&call.arguments))};
                others.push(object! {"functionCall": call, "thoughtSignature": signature.take()});
            }
            Content::Result(result) => {
                let response = object! {}.with(if result.is_error { "error" } else { "output" }, joined(&result.parts));
                results.push(object! {"functionResponse": object! {"id": &result.id, "name": &result.name, "response": response}});
                for part in &result.parts {
                    if let Content::Media(media) = &part.content {
                        others.push(write_media(media)?);
                    }
                }
            }
        }
    }
    let role = if turn.role == Role::Assistant { "model" } else { "user" };
    let filled = [results, others].into_iter().filter(|parts| !parts.is_empty());
    contents.extend(filled.map(|parts| object! {"role": role, "parts": parts}));
    Ok(())
}

fn write_media<'a>(media: &'a Media) -> Result<Value<'a>> {
    let url = match &media.source {
        Source::Inline { media_type, data } => {
            return Ok(object! {"inlineData": object! {"mimeType": &**media_type, "data": data}});
        }
        Source::Url(url) => url,
    };
    let path = url.escaped().split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
    let media_type = match (media.kind, path.rsplit('.').next()) {
        (MediaKind::Pdf, _) => "application/pdf",
        (MediaKind::Image, Some("jpg" | "jpeg")) => "image/jpeg",
        (MediaKind::Image, Some("png")) => "image/png",
        (MediaKind::Image, Some("webp")) => "image/webp",
        _ => return refuse("Gemini needs the media type of a URL, and one of its URLs does not show it"),
    };
    Ok(object! {"fileData": object! {"mimeType": media_type, "fileUri": url}})
}
