//! Reads a Gemini request, whose keys may be in camel case or in snake case.

use super::open_api::to_json_schema;
use super::write_request::NO_SIGNATURE;
use crate::effort::Effort;
use crate::json::{Json, Object, Text};
use crate::loss::{Cause, Dropped, Result, refuse};
use crate::request::{
    Call, Content, Format, HOSTED_TOOL, Media, MediaKind, OTHER_OUTPUT, Part, Request, Role, SERVER_STATE, Sampling,
    Tool, ToolChoice, ToolResult, Turn,
};

const SAMPLING: [&str; 6] = ["temperature", "topP", "topK", "seed", "frequencyPenalty", "presencePenalty"];

fn inner<'a>(object: &mut Object<'a>, name: &str) -> Result<Object<'a>> {
    object.inner(name).map(Object::in_camel_case)
}

/// Google reads a lone object as a list of one.
fn each<'a>(object: &mut Object<'a>, name: &str) -> Result<Vec<Object<'a>>> {
    let is_lone = object.get(name).is_some_and(|it| it.raw().starts_with('{'));
    let all = if is_lone { vec![object.inner(name)?] } else { object.objects(name)? };
    Ok(all.into_iter().map(Object::in_camel_case).collect())
}

pub fn read_request(top: Object) -> Result<Request> {
    let (mut top, mut request) = (top.in_camel_case(), Request { caches_unmarked: true, ..Request::default() });
    top.ignore(&["model"]);
    top.refuse(&["cachedContent", "continuationToken"], SERVER_STATE)?;
    top.drop(&["labels", "safetySettings", "serviceTier", "store"], &mut request.dropped);
    read_config(inner(&mut top, "generationConfig")?, &mut request)?;
    read_tools(&mut top, &mut request)?;
    for part in each(&mut inner(&mut top, "systemInstruction")?, "parts")? {
        read_part(part, Role::System, &mut request)?;
    }
    for mut content in each(&mut top, "contents")? {
        let role = if content.word("role")? == "model" { Role::Assistant } else { Role::User };
        each(&mut content, "parts")?.into_iter().try_for_each(|part| read_part(part, role, &mut request))?;
        content.finish()?;
    }
    top.finish().map(|()| request)
}

fn read_config<'a>(mut config: Object<'a>, request: &mut Request<'a>) -> Result<()> {
    config.refuse(&["responseLogprobs", "logprobs", "speechConfig", "imageConfig"], OTHER_OUTPUT)?;
    config.drop(&["mediaResolution"], &mut request.dropped);
    if config.count("candidateCount")? > Some(1) {
        return Err(Cause::naming(OTHER_OUTPUT, "candidateCount"));
    }
    if config.texts("responseModalities")?.iter().any(|it| !it.escaped().eq_ignore_ascii_case("text")) {
        return Err(Cause::naming(OTHER_OUTPUT, "responseModalities"));
    }
    request.cap = config.count("maxOutputTokens")?;
    request.sampling = Sampling::read(&mut config, SAMPLING)?;
    request.stop = config.texts("stopSequences")?;
    let older = config.opaque("responseSchema")?.map(to_json_schema).transpose()?;
    let schema = config.opaque("responseJsonSchema")?.map(|it| it.raw().into()).or(older.map(Into::into));
    request.format = match (config.word("responseMimeType")?, schema) {
        ("" | "text/plain", None) => None,
        ("application/json", None) => Some(Format::AnyJson),
        ("" | "application/json", Some(schema)) => Some(Format::Schema { name: None, schema, is_strict: true }),
        _ => return Err(Cause::naming(OTHER_OUTPUT, "responseMimeType")),
    };
    let mut thinking = inner(&mut config, "thinkingConfig")?;
    request.shows_reasoning = thinking.flag("includeThoughts")? == Some(true);
    request.effort = Effort::named(thinking.word("thinkingLevel")?)?;
    match thinking.number("thinkingBudget")?.and_then(Json::number) {
        // -1 leaves the amount to the model.
        Some(..0.0) => request.effort = request.effort.or(Some(Effort::Medium)),
        budget => request.thinking_budget = budget.map(|it| it as u64),
    }
    thinking.finish().and_then(|()| config.finish())
}

fn read_tools<'a>(top: &mut Object<'a>, request: &mut Request<'a>) -> Result<()> {
    let mut config = inner(top, "toolConfig")?;
    let mut calling = inner(&mut config, "functionCallingConfig")?;
    let (mode, allowed) = (calling.word("mode")?.to_ascii_uppercase(), calling.texts("allowedFunctionNames")?);
    for mut tool in each(top, "tools")? {
        for mut function in each(&mut tool, "functionDeclarations")? {
            let (name, description) = (function.required_text("name")?, function.text("description")?);
            let mut read = Tool::new(name, description, function.opaque("parametersJsonSchema")?);
            if let Some(older) = function.opaque("parameters")?.filter(|it| !it.is_nothing()) {
                read.schema = to_json_schema(older)?.into();
            }
            function.drop(&["response", "responseJsonSchema"], &mut request.dropped);
            request.tools.push(Tool { is_strict: mode == "VALIDATED", ..read });
            function.finish()?;
        }
        if let Some((kind, _)) = tool.0.iter().find(|(_, value)| value.raw() != "null") {
            return Err(Cause::naming(HOSTED_TOOL, kind));
        }
    }
    request.tool_choice = match (&*mode, &allowed[..]) {
        ("" | "MODE_UNSPECIFIED", []) => None,
        ("AUTO" | "VALIDATED", []) => Some(ToolChoice::Auto),
        ("NONE", _) => Some(ToolChoice::None),
        ("ANY", []) => Some(ToolChoice::Any),
        ("ANY", [only]) => Some(ToolChoice::Named(only.clone())),
        _ => return refuse("its `functionCallingConfig` has no counterpart"),
    };
    calling.finish().and_then(|()| config.finish())
}

fn read_part<'a>(mut part: Object<'a>, role: Role, request: &mut Request<'a>) -> Result<()> {
    part.drop(&["mediaResolution", "partMetadata"], &mut request.dropped);
    if let Some(signature) = part.text("thoughtSignature")?.filter(|it| it.escaped() != NO_SIGNATURE) {
        request.push_reasoning(Some(signature));
    }
    let (is_thought, text) = (part.flag("thought")? == Some(true), part.text("text")?);
    let content = if is_thought {
        request.dropped.note("past_reasoning");
        return Ok(());
    } else if let Some(text) = text {
        // A client keeps each chunk of a streamed answer as a part.
        if let Some(Turn { role: Role::Assistant, parts }) = request.turns.last_mut().filter(|it| it.role == role)
            && let Some(Part { content: Content::Text(before), .. }) = parts.last_mut()
        {
            before.push(&text);
            return part.finish();
        }
        Content::Text(text)
    } else if let (Some(_), Role::Assistant) = (part.get("functionCall"), role) {
        let mut call = inner(&mut part, "functionCall")?;
        let (id, name) = (call.text("id")?.unwrap_or_default(), call.required_text("name")?);
        let arguments = call.opaque("args")?.unwrap_or(Json::EMPTY_OBJECT).raw().into();
        call.finish().map(|()| Content::Call(Call { id, name, arguments }))?
    } else if let (Some(_), Role::User) = (part.get("functionResponse"), role) {
        Content::Result(read_result(inner(&mut part, "functionResponse")?, &mut request.dropped)?)
    } else {
        let Some(media) = read_media(&mut part, &mut request.dropped)? else {
            return part.refuse(&["executableCode", "codeExecutionResult"], HOSTED_TOOL).and_then(|()| part.finish());
        };
        Content::Media(media)
    };
    request.push(role, content);
    part.finish()
}

fn read_result<'a>(mut result: Object<'a>, dropped: &mut Dropped) -> Result<ToolResult<'a>> {
    let (id, name) = (result.text("id")?.unwrap_or_default(), result.required_text("name")?);
    let response = result.opaque("response")?.unwrap_or(Json::EMPTY_OBJECT);
    let (is_error, value) = match &response.object().unwrap_or_default().0[..] {
        [(key, value)] if ["output", "result", "error"].contains(&&**key) => (key == "error", *value),
        _ => (false, response),
    };
    let mut parts = vec![Content::Text(value.text().unwrap_or_else(|| Text::of(value.raw()))).into()];
    for mut part in each(&mut result, "parts")? {
        parts.extend(read_media(&mut part, dropped)?.map(|media| Content::Media(media).into()));
        part.finish()?;
    }
    result.finish().map(|()| ToolResult { id, name, parts, is_error })
}

fn read_media<'a>(part: &mut Object<'a>, dropped: &mut Dropped) -> Result<Option<Media<'a>>> {
    let Some(name) = ["inlineData", "fileData"].into_iter().find(|name| part.get(name).is_some()) else {
        return Ok(None);
    };
    let mut fields = inner(part, name)?;
    fields.drop(&["displayName"], dropped);
    let media_type = fields.required_text("mimeType")?;
    let media = match fields.text("fileUri")? {
        None => Media::inline(&media_type, fields.required_text("data")?)?,
        Some(url)
            if !url.escaped().starts_with("http") || url.escaped().contains("generativelanguage.googleapis.com") =>
        {
            return Err(Cause::naming(SERVER_STATE, "fileUri"));
        }
        Some(url) => Media::at(url, MediaKind::of(&media_type.plain().unwrap_or_default())?)?,
    };
    fields.finish().map(|()| Some(media))
}
