//! What OpenAI's two protocols spell alike.

use std::borrow::Cow;

use crate::effort::Effort;
use crate::json::{Json, Object, Text, Value, object};
use crate::loss::{Cause, Dropped, Result};
use crate::model::Family;
use crate::request::schema::{self, Dialect};
use crate::request::{
    Format, Media, MediaKind, Request, Role, SERVER_STATE, Target, Tool, ToolChoice, ToolResult, joined, names,
};

/// OpenAI takes no longer cache key or user.
const LONGEST_LABEL: usize = 64;

pub fn read_role(message: &mut Object) -> Result<Role> {
    match message.word("role")? {
        "system" | "developer" => Ok(Role::System),
        "user" => Ok(Role::User),
        "assistant" => Ok(Role::Assistant),
        other => Err(Cause::naming("it has a message with the role {}", other)),
    }
}

/// Whether the part has a cache mark, in OpenAI's form or in Anthropic's, which other servers of Chat read too.
pub fn read_mark(part: &mut Object, dropped: &mut Dropped) -> Result<bool> {
    let mark = part.object("prompt_cache_breakpoint")?.into_iter().chain(part.object("cache_control")?).next();
    dropped.note_if(mark.as_ref().is_some_and(|mark| mark.get("ttl").is_some()), "ttl");
    Ok(mark.is_some())
}

pub fn read_detail(part: &mut Object, dropped: &mut Dropped) -> Result<()> {
    dropped.note_if(!matches!(part.word("detail")?, "" | "auto"), "detail");
    Ok(())
}

pub fn read_file<'a>(file: &mut Object<'a>, dropped: &mut Dropped) -> Result<Media<'a>> {
    file.refuse(&["file_id"], SERVER_STATE)?;
    file.drop(&["filename"], dropped);
    match file.text("file_url")? {
        Some(url) => Media::at(url, MediaKind::Pdf),
        None => match file.required_text("file_data")? {
            url if url.escaped().starts_with("data:") => Media::at(url, MediaKind::Pdf),
            data => Media::inline(&Text::of("application/pdf"), data),
        },
    }
}

pub fn read_function<'a>(mut function: Object<'a>) -> Result<Tool<'a>> {
    let tool =
        Tool::new(function.required_text("name")?, function.text("description")?, function.opaque("parameters")?);
    let is_strict = function.flag("strict")? == Some(true);
    function.finish().map(|()| Tool { is_strict, ..tool })
}

/// Chat has the name one level deeper than Responses.
pub fn read_tool_choice(choice: Json) -> Result<ToolChoice> {
    let mut fields = choice.object().unwrap_or_default();
    match choice.word().unwrap_or(fields.word("type")?) {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "required" => Ok(ToolChoice::Any),
        "function" => Ok(ToolChoice::Named(fields.object("function")?.unwrap_or(fields).required_text("name")?)),
        other => Err(Cause::naming("its `tool_choice` of the type {} has no counterpart", other)),
    }
}

/// Chat has the schema one level deeper than Responses.
pub fn read_format<'a>(mut format: Object<'a>, dropped: &mut Dropped) -> Result<Option<Format<'a>>> {
    match format.word("type")? {
        "" | "text" => format.finish().map(|()| None),
        "json_object" => format.finish().map(|()| Some(Format::AnyJson)),
        "json_schema" => {
            let mut format = format.object("json_schema")?.unwrap_or(format);
            format.drop(&["description"], dropped);
            let (name, is_strict) = (format.text("name")?, format.flag("strict")? == Some(true));
            let schema = format.opaque("schema")?.map(|it| Format::Schema { name, schema: it.raw().into(), is_strict });
            format.finish().map(|()| Some(schema.unwrap_or(Format::AnyJson)))
        }
        other => Err(Cause::naming("its output format {} has no counterpart", other)),
    }
}

/// The top-level fields that both protocols have.
pub fn read_common<'a>(top: &mut Object<'a>, request: &mut Request<'a>) -> Result<()> {
    top.ignore(&["model", "stream", "priority"]);
    top.drop(&["metadata", "prompt_cache_options", "prompt_cache_retention", "service_tier"], &mut request.dropped);
    request.tool_choice = top.take("tool_choice").map(read_tool_choice).transpose()?;
    request.is_serial = top.flag("parallel_tool_calls")? == Some(false);
    (request.cache_key, request.caches_unmarked) = (top.text("prompt_cache_key")?, true);
    request.user = top.text("safety_identifier")?.or(top.text("user")?);
    Ok(())
}

pub fn write_common<'a>(body: &mut Value<'a>, request: &'a Request, target: &Target, dropped: &mut Dropped) {
    body.add("parallel_tool_calls", request.is_serial.then_some(false).into());
    // Other servers of these protocols may reject a field that they do not know.
    for (field, name, label) in
        [("prompt_cache_key", "prompt_cache_key", &request.cache_key), ("safety_identifier", "user", &request.user)]
    {
        match label {
            Some(_) if !target.is_openai => dropped.note(name),
            Some(long) if long.escaped().len() > LONGEST_LABEL => body.add(field, names::digest(long, 0).into()),
            _ => body.add(field, label.as_ref().into()),
        }
    }
    let parts = request.turns.iter().flat_map(|turn| &turn.parts);
    let has_lost_mark =
        request.tools.iter().any(|tool| tool.is_marked) || { parts }.any(|it| it.is_marked && it.is_call());
    dropped.note_if(has_lost_mark, "cache_control");
}

pub fn with_mark<'a>(part: Value<'a>, is_marked: bool, target: &Target) -> Value<'a> {
    match target.model.family {
        _ if !is_marked => part,
        Family::Claude => part.with("cache_control", object! {"type": "ephemeral"}),
        _ => part.with("prompt_cache_breakpoint", object! {"mode": "explicit"}),
    }
}

/// Other servers enforce any schema by a grammar, or say that they cannot.
fn write_schema<'a>(schema: &'a str, is_strict: bool, target: &Target) -> Result<Value<'a>> {
    Ok(Value::Raw(if is_strict && target.is_openai {
        schema::enforced(schema, Dialect::OpenAi)?
    } else {
        Cow::Borrowed(schema)
    }))
}

/// Adds the function's fields to `fields`.
pub fn write_function<'a>(fields: Value<'a>, tool: &'a Tool, target: &Target) -> Result<Value<'a>> {
    let schema = write_schema(&tool.schema, tool.is_strict, target)?;
    Ok(fields.with("name", &tool.name).with("description", tool.description.as_ref()).with("parameters", schema))
}

/// `named` gives the choice of one function.
pub fn write_tool_choice<'a>(request: &'a Request, named: fn(&'a Text) -> Value<'a>) -> Value<'a> {
    match &request.tool_choice {
        None => Value::Absent,
        Some(ToolChoice::Auto) => "auto".into(),
        Some(ToolChoice::None) => "none".into(),
        Some(ToolChoice::Any) => "required".into(),
        Some(ToolChoice::Named(name)) => named(name),
    }
}

/// `is_nested` puts the schema one level deeper, as Chat does.
pub fn write_format<'a>(request: &'a Request, target: &Target, is_nested: bool) -> Result<Value<'a>> {
    let Some(Format::Schema { name, schema, is_strict }) = &request.format else {
        return Ok(object! {"type": "json_object"}.only_if(request.format.is_some()));
    };
    let (outer, name) = (object! {"type": "json_schema"}, name.as_ref().map_or("response".into(), Value::from));
    let schema = write_schema(schema, *is_strict, target)?;
    let fill = |fields: Value<'a>| fields.with("name", name).with("schema", schema).with("strict", *is_strict);
    Ok(if is_nested { outer.with("json_schema", fill(object! {})) } else { fill(outer) })
}

/// Neither protocol has a field for a failure, so the text says it.
pub fn result_text<'a>(result: &'a ToolResult) -> Text<'a> {
    let text = joined(&result.parts);
    if result.is_error { text.between("Error: ", "") } else { text }
}

pub fn write_effort(request: &Request, target: &Target, dropped: &mut Dropped) -> Option<&'static str> {
    let asked = request.level()?;
    // An unknown model may not reason at all, and has no known way to be told not to.
    let may_ask = asked != Effort::None && (!target.is_picky || target.name.contains("gpt-oss"));
    let effort = target.model.nearest(asked).filter(|_| target.model.family != Family::Other || may_ask);
    dropped.note_if(effort.is_none(), "reasoning_effort");
    effort.map(|it| it.name())
}
