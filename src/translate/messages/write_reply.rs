//! Writes a Messages reply.

use crate::json::{Json, Text, Value, list, object};
use crate::reply::{Block, Kind, Output, ReplyWriter, Stop, Usage};

pub struct Writer;

fn usage(usage: Option<Usage>) -> Value<'static> {
    let usage = usage.unwrap_or_default();
    object! {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
    }
}

fn with_stop<'a>(fields: Value<'a>, stop: Option<&'a Stop>) -> Value<'a> {
    let reason = stop.map(|stop| match stop {
        Stop::Finished => "end_turn",
        Stop::AtString(_) => "stop_sequence",
        Stop::Calls => "tool_use",
        Stop::Cap => "max_tokens",
        Stop::ContextFull => "model_context_window_exceeded",
        Stop::Blocked => "refusal",
    });
    let string = if let Some(Stop::AtString(string)) = stop { string.into() } else { Value::NULL };
    fields.with("stop_reason", reason.map_or(Value::NULL, Value::from)).with("stop_sequence", string)
}

fn message<'a>(out: &Output, content: Value<'a>, stop: Option<&'a Stop>, tokens: Option<Usage>) -> Value<'a> {
    let model = out.head.model.clone();
    let head =
        object! {"id": out.id("msg_"), "type": "message", "role": "assistant", "model": model, "content": content};
    with_stop(head, stop).with("usage", usage(tokens))
}

/// `done` is its block, once that is closed. A call that the cap has cut is left out.
fn content<'a>(kind: &'a Kind, done: Option<&'a Block>) -> Value<'a> {
    let text = done.map(|block| block.text.borrowed()).unwrap_or_default();
    match kind {
        Kind::Text => object! {"type": "text", "text": text},
        Kind::Reasoning => {
            let seal = done.and_then(|block| block.seal.as_ref()).map(Text::borrowed).unwrap_or_default();
            object! {"type": "thinking", "thinking": text, "signature": seal}
        }
        Kind::Call { id, name } => {
            let input = done.map_or(Some(Json::EMPTY_OBJECT.into()), Block::arguments);
            input.map(|input| object! {"type": "tool_use", "id": id, "name": name, "input": input}).into()
        }
    }
}

fn emit_in_block(out: &mut Output, name: &'static str, key: &'static str, value: Value) {
    out.emit(name, object! {"type": name, "index": out.index()}.with(key, value));
}

impl ReplyWriter for Writer {
    /// The input's tokens are not known yet, so the true counts come at the end.
    fn start(&self, out: &mut Output) {
        out.emit(
            "message_start",
            object! {"type": "message_start", "message": message(out, Value::EMPTY_LIST, None, None)},
        );
    }

    fn open(&self, out: &mut Output, kind: &Kind) {
        emit_in_block(out, "content_block_start", "content_block", content(kind, None));
    }

    fn add(&self, out: &mut Output, kind: &Kind, text: &Text) {
        let delta = match kind {
            _ if text.is_empty() => return,
            Kind::Text => object! {"type": "text_delta", "text": text},
            Kind::Reasoning => object! {"type": "thinking_delta", "thinking": text},
            Kind::Call { .. } => object! {"type": "input_json_delta", "partial_json": text},
        };
        emit_in_block(out, "content_block_delta", "delta", delta);
    }

    fn close(&self, out: &mut Output, block: &Block) {
        if let Some(seal) = &block.seal {
            emit_in_block(out, "content_block_delta", "delta", object! {"type": "signature_delta", "signature": seal});
        }
        emit_in_block(out, "content_block_stop", "", Value::Absent);
    }

    fn end(&self, out: &mut Output, stop: &Stop, tokens: Option<Usage>) {
        let delta = with_stop(object! {}, Some(stop));
        out.emit("message_delta", object! {"type": "message_delta", "delta": delta, "usage": usage(tokens)});
        out.emit("message_stop", object! {"type": "message_stop"});
    }

    fn whole(&self, out: &Output, stop: &Stop, tokens: Option<Usage>) -> String {
        message(out, list(out.blocks.iter().map(|block| content(&block.kind, Some(block)))), Some(stop), tokens)
            .to_json(0)
    }
}
