//! Writes a response. Its stream repeats each item when that is done, and all of them at the end.

use crate::json::{Text, Value, list, object};
use crate::reply::{Block, Kind, Output, ReplyWriter, Stop, Usage};
use crate::seal::ITEM_TAG;

pub struct Writer;

fn item_id(out: &Output, kind: &Kind, index: u64) -> String {
    let prefix = match kind {
        Kind::Text => "msg_",
        Kind::Reasoning => ITEM_TAG,
        Kind::Call { .. } => "fc_",
    };
    format!("{}{index:04x}", out.id(prefix))
}

fn part<'a>(kind: &Kind, text: Text<'a>) -> Value<'a> {
    match kind {
        Kind::Reasoning => object! {"type": "summary_text", "text": text},
        _ => {
            object! {"type": "output_text", "text": text, "annotations": Value::EMPTY_LIST, "logprobs": Value::EMPTY_LIST}
        }
    }
}

/// `done` is its block, once that is closed.
fn item<'a>(id: String, kind: &'a Kind, done: Option<&'a Block>) -> Value<'a> {
    let (status, text) = match done {
        None => ("in_progress", Text::default()),
        Some(block) if block.is_call() && block.arguments().is_none() => ("incomplete", block.text.borrowed()),
        Some(block) => ("completed", block.text.borrowed()),
    };
    let parts = list([part(kind, text.clone()).only_if(!text.is_empty())]);
    match kind {
        Kind::Text => object! {"type": "message", "id": id, "status": status, "role": "assistant", "content": parts},
        Kind::Reasoning => {
            object! {"type": "reasoning", "id": id, "summary": parts, "encrypted_content": done.and_then(|it| it.seal.as_ref())}
        }
        Kind::Call { id: call_id, name } => {
            object! {"type": "function_call", "id": id, "status": status, "call_id": call_id, "name": name, "arguments": text}
        }
    }
}

fn usage(usage: Usage) -> Value<'static> {
    object! {
        "input_tokens": usage.prompt(),
        "input_tokens_details": object! {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "output_tokens": usage.output,
        "output_tokens_details": object! {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt() + usage.output,
    }
}

fn response(out: &Output, stop: Option<&Stop>, tokens: Option<Usage>) -> String {
    let (status, reason) = match stop {
        None => ("in_progress", None),
        Some(Stop::Cap | Stop::ContextFull) => ("incomplete", Some("max_output_tokens")),
        Some(Stop::Blocked) => ("incomplete", Some("content_filter")),
        Some(_) => ("completed", None),
    };
    let items =
        out.blocks.iter().zip(0..).map(|(block, at)| item(item_id(out, &block.kind, at), &block.kind, Some(block)));
    let response = object! {
        "id": out.id("resp_"),
        "object": "response",
        "created_at": out.head.unix_seconds,
        "status": status,
        "error": Value::NULL,
        "incomplete_details": reason.map_or(Value::NULL, |reason| object! {"reason": reason}),
        "model": &out.head.model,
        "output": list(items),
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": Value::EMPTY_LIST,
        "store": false,
        "usage": tokens.map_or(Value::NULL, usage),
    };
    response.to_json(0)
}

fn emit(out: &mut Output, name: &'static str, fields: Value) {
    let mut event = object! {"type": name, "sequence_number": out.sequence};
    if let (Value::Object(all), Value::Object(more)) = (&mut event, fields) {
        all.extend(more);
    }
    out.emit(name, event);
}

/// For an event within the open item.
fn emit_inside(out: &mut Output, kind: &Kind, name: &'static str, fields: Value) {
    let fields = fields.with("item_id", item_id(out, kind, out.index())).with("output_index", out.index());
    match kind {
        Kind::Text => emit(out, name, fields.with("content_index", 0)),
        Kind::Reasoning => emit(out, name, fields.with("summary_index", 0)),
        Kind::Call { .. } => emit(out, name, fields),
    }
}

impl ReplyWriter for Writer {
    fn start(&self, out: &mut Output) {
        for name in ["response.created", "response.in_progress"] {
            emit(out, name, object! {"response": Value::Raw(response(out, None, None).into())});
        }
    }

    fn open(&self, out: &mut Output, kind: &Kind) {
        let item = item(item_id(out, kind, out.index()), kind, None);
        emit(out, "response.output_item.added", object! {"output_index": out.index(), "item": item});
        let part = object! {"part": part(kind, Text::default())};
        match kind {
            Kind::Text => emit_inside(out, kind, "response.content_part.added", part),
            Kind::Reasoning => emit_inside(out, kind, "response.reasoning_summary_part.added", part),
            Kind::Call { .. } => {}
        }
    }

    fn add(&self, out: &mut Output, kind: &Kind, text: &Text) {
        let delta = object! {"delta": text};
        match kind {
            Kind::Text => {
                emit_inside(out, kind, "response.output_text.delta", delta.with("logprobs", Value::EMPTY_LIST))
            }
            Kind::Reasoning => emit_inside(out, kind, "response.reasoning_summary_text.delta", delta),
            Kind::Call { .. } => emit_inside(out, kind, "response.function_call_arguments.delta", delta),
        }
    }

    fn close(&self, out: &mut Output, block @ Block { kind, text, .. }: &Block) {
        let (whole, part) = (object! {"text": text}, object! {"part": part(kind, text.borrowed())});
        match kind {
            Kind::Text => {
                emit_inside(out, kind, "response.output_text.done", whole.with("logprobs", Value::EMPTY_LIST));
                emit_inside(out, kind, "response.content_part.done", part);
            }
            Kind::Reasoning => {
                emit_inside(out, kind, "response.reasoning_summary_text.done", whole);
                emit_inside(out, kind, "response.reasoning_summary_part.done", part);
            }
            Kind::Call { name, .. } => emit_inside(
                out,
                kind,
                "response.function_call_arguments.done",
                object! {"name": name, "arguments": text},
            ),
        }
        let item = item(item_id(out, kind, out.index()), kind, Some(block));
        emit(out, "response.output_item.done", object! {"output_index": out.index(), "item": item});
    }

    fn end(&self, out: &mut Output, stop: &Stop, tokens: Option<Usage>) {
        let name = if stop.is_cut_short() { "response.incomplete" } else { "response.completed" };
        emit(out, name, object! {"response": Value::Raw(response(out, Some(stop), tokens).into())});
    }

    fn whole(&self, out: &Output, stop: &Stop, tokens: Option<Usage>) -> String {
        response(out, Some(stop), tokens)
    }
}
