//! Writes a Messages request, in the version 2026-10-21, which has no sampling settings.

use std::borrow::Cow;

use super::read_reply::REDACTED;
use crate::effort::Effort;
use crate::json::{Object, Value, list, object};
use crate::loss::{Dropped, Result, refuse};
use crate::model::Family;
use crate::request::schema::{self, Dialect};
use crate::request::{
    Content, Format, Media, MediaKind, Part, Request, Role, Sampling, Source, Target, Tool, ToolChoice, Turn,
};

/// For a request that has none, since Messages needs one. Every model takes it.
const DEFAULT_CAP: u64 = 4096;
const LEAST_BUDGET: u64 = 1024;
const IMAGE_TYPES: [&str; 4] = ["image/jpeg", "image/png", "image/gif", "image/webp"];

pub fn write_request<'a>(request: &'a Request<'a>, target: &'a Target, dropped: &mut Dropped) -> Result<Value<'a>> {
    if request.turns.last().is_some_and(|turn| turn.role == Role::Assistant) {
        return refuse("its last message is the assistant's, which Messages would take for the start of the answer");
    }
    if request.forces_tool() && !target.model.takes_forced_tools() {
        return refuse("the target cannot be made to call a tool");
    }
    let parts = || request.system.iter().chain(request.turns.iter().flat_map(|turn| &turn.parts));
    if target.is_cloud && parts().any(has_url) {
        return refuse("Claude fetches no URL at Bedrock or Vertex");
    }
    let format = match &request.format {
        None => Value::Absent,
        Some(Format::AnyJson) => return refuse("Messages gives JSON only for a schema"),
        Some(Format::Schema { schema, .. }) => {
            object! {"type": "json_schema", "schema": Value::Raw(schema::enforced(schema, Dialect::Claude)?)}
        }
    };
    // Claude caches only when told to. A lone question is not worth the price of a write.
    let is_conversation = request.turns.len() > 1 || !request.tools.is_empty();
    let is_marked = parts().any(|part| part.is_marked) || request.tools.iter().any(|tool| tool.is_marked);
    let marks_end = request.caches_unmarked && is_conversation && !is_marked && target.model.family == Family::Claude;
    let turns = request.turns.iter().enumerate();
    let messages =
        turns.map(|(at, turn)| write_turn(turn, marks_end && target.is_cloud && at + 1 == request.turns.len()));
    let cap = request.cap.unwrap_or(DEFAULT_CAP);
    let (thinking, effort) = write_thinking(request, target, cap, dropped);
    let mut body = object! {
        "model": &*target.name,
        "system": Value::List(request.system.iter().map(|it| write_part(it, false)).collect::<Result<_>>()?).unless_empty(),
        "messages": Value::List(messages.collect::<Result<_>>()?),
        "tools": Value::List(request.tools.iter().map(write_tool).collect::<Result<_>>()?).unless_empty(),
        "tool_choice": write_tool_choice(request),
        "thinking": thinking,
        "output_config": object! {"effort": effort.map(Effort::name), "format": format}.unless_empty(),
        "stop_sequences": list(request.stop.iter().map(Value::from)).unless_empty(),
        "metadata": object! {"user_id": request.user.as_ref()}.unless_empty(),
        "cache_control": mark(marks_end && !target.is_cloud),
        "max_tokens": cap,
        "stream": target.streams.then_some(true),
    };
    request.sampling.write(&mut body, Sampling::NONE, dropped);
    dropped.note_if(request.cache_key.is_some(), "prompt_cache_key");
    Ok(body)
}

fn has_url(part: &Part) -> bool {
    match &part.content {
        Content::Result(result) => result.parts.iter().any(has_url),
        content => matches!(content, Content::Media(Media { source: Source::Url(_), .. })),
    }
}

fn mark(is_marked: bool) -> Value<'static> {
    object! {"type": "ephemeral"}.only_if(is_marked)
}

/// Claude does not think while it is forced to call a tool. With a budget, it also needs its own thinking at the
/// start of the tool loop that is under way.
fn write_thinking(
    request: &Request,
    target: &Target,
    cap: u64,
    dropped: &mut Dropped,
) -> (Value<'static>, Option<Effort>) {
    let Some(asked) = request.level() else { return (Value::Absent, None) };
    let (effort, by_level) = (target.model.nearest(asked), target.model.thinks_by_level());
    let in_loop =
        request.turns.iter().rev().take_while(|it| it.role == Role::Assistant || it.parts.iter().any(Part::is_result));
    let first = in_loop.filter(|it| it.role == Role::Assistant).last();
    let lacks_thinking = first.is_some_and(|it| !it.parts.iter().any(Part::is_proof));
    let can_think = effort.is_some() && !request.forces_tool() && (by_level || !lacks_thinking && cap > LEAST_BUDGET);
    dropped.note_if(!can_think && asked != Effort::None, "reasoning_effort");
    let thinking = match request.thinking_budget.unwrap_or(asked.budget()) {
        _ if !can_think || asked == Effort::None => Value::Absent,
        _ if by_level => object! {"type": "adaptive", "display": request.shows_reasoning.then_some("summarized")},
        budget => object! {"type": "enabled", "budget_tokens": budget.min(cap / 2).max(LEAST_BUDGET)},
    };
    (thinking, effort.filter(|_| by_level))
}

fn write_tool<'a>(tool: &'a Tool) -> Result<Value<'a>> {
    let schema =
        if tool.is_strict { schema::enforced(&tool.schema, Dialect::Claude)? } else { Cow::Borrowed(&*tool.schema) };
    // Others take a schema with no type for an object's.
    let schema = match Object::parse(&schema).filter(|fields| fields.get("type").is_none()) {
        Some(fields) => Value::from(fields).with("type", "object").to_json(schema.len()).into(),
        None => schema,
    };
    Ok(object! {
        "name": &tool.name,
        "description": tool.description.as_ref(),
        "input_schema": Value::Raw(schema),
        "strict": tool.is_strict.then_some(true),
        "cache_control": mark(tool.is_marked),
    })
}

fn write_tool_choice<'a>(request: &'a Request) -> Value<'a> {
    let choice = match &request.tool_choice {
        None if !request.is_serial => return Value::Absent,
        Some(ToolChoice::None) => return object! {"type": "none"},
        None | Some(ToolChoice::Auto) => object! {"type": "auto"},
        Some(ToolChoice::Any) => object! {"type": "any"},
        Some(ToolChoice::Named(name)) => object! {"type": "tool", "name": name},
    };
    choice.with("disable_parallel_tool_use", request.is_serial.then_some(true))
}

/// A caller that shows no reasoning had it just before the first call, but Claude thought first.
fn write_turn<'a>(turn: &'a Turn<'a>, marks_end: bool) -> Result<Value<'a>> {
    let first = turn.parts.iter().position(Part::is_proof).unwrap_or(0);
    let order = [first].into_iter().chain((0..turn.parts.len()).filter(|at| *at != first));
    let blocks = order.map(|at| write_part(&turn.parts[at], marks_end && at + 1 == turn.parts.len()));
    let role = if turn.role == Role::Assistant { "assistant" } else { "user" };
    Ok(object! {"role": role, "content": Value::List(blocks.collect::<Result<_>>()?)})
}

fn write_part<'a>(part: &'a Part<'a>, is_marked: bool) -> Result<Value<'a>> {
    let block = match &part.content {
        Content::Text(text) => object! {"type": "text", "text": text},
        Content::Media(media) => write_media(media)?,
        Content::Call(call) => {
            object! {"type": "tool_use", "id": &call.id, "name": &call.name, "input": Value::Raw(Cow::Borrowed(&call.arguments))}
        }
        Content::Result(result) => {
            let content = Value::List(result.parts.iter().map(|it| write_part(it, false)).collect::<Result<_>>()?);
            let is_error = result.is_error.then_some(true);
            object! {"type": "tool_result", "tool_use_id": &result.id, "content": content.unless_empty(), "is_error": is_error}
        }
        Content::Proof(proof) if proof.id.escaped() == REDACTED => {
            return Ok(object! {"type": REDACTED, "data": &proof.signature});
        }
        Content::Proof(proof) => {
            return Ok(object! {"type": "thinking", "thinking": &proof.text, "signature": &proof.signature});
        }
    };
    Ok(block.with("cache_control", mark(part.is_marked || is_marked)))
}

fn write_media<'a>(media: &'a Media) -> Result<Value<'a>> {
    let source = match &media.source {
        _ if media.kind == MediaKind::Audio => return refuse("Messages takes no audio"),
        Source::Inline { media_type, .. }
            if media.kind == MediaKind::Image && !IMAGE_TYPES.contains(&&**media_type) =>
        {
            return refuse("Messages takes images only as JPEG, PNG, GIF or WebP");
        }
        Source::Inline { media_type, data } => object! {"type": "base64", "media_type": &**media_type, "data": data},
        Source::Url(url) => object! {"type": "url", "url": url},
    };
    Ok(object! {"type": if media.kind == MediaKind::Image { "image" } else { "document" }, "source": source})
}
