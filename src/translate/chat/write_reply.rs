//! Writes a Chat reply. It has no place for reasoning.

use crate::json::{Text, Value, list, object};
use crate::reply::{Block, Kind, Output, ReplyWriter, Stop, Usage};

pub struct Writer;

fn envelope(out: &Output, kind: &'static str) -> Value<'static> {
    object! {"id": out.id("chatcmpl-"), "object": kind, "created": out.head.unix_seconds, "model": out.head.model.clone()}
}

fn emit(out: &mut Output, delta: Value, reason: Value) {
    let choice = object! {"index": 0, "delta": delta, "finish_reason": reason};
    out.emit("", envelope(out, "chat.completion.chunk").with("choices", list([choice])));
}

fn emit_call(out: &mut Output, call: Value) {
    emit(out, object! {"tool_calls": list([call.with("index", out.calls)])}, Value::NULL);
}

fn call<'a>(kind: &'a Kind, arguments: Text<'a>) -> Value<'a> {
    let Kind::Call { id, name } = kind else { return Value::Absent };
    object! {"id": id, "type": "function", "function": object! {"name": name, "arguments": arguments}}
}

fn reason(stop: &Stop) -> Value<'static> {
    Value::from(match stop {
        Stop::Finished | Stop::AtString(_) => "stop",
        Stop::Calls => "tool_calls",
        Stop::Cap | Stop::ContextFull => "length",
        Stop::Blocked => "content_filter",
    })
}

fn usage(usage: Usage) -> Value<'static> {
    object! {
        "prompt_tokens": usage.prompt(),
        "completion_tokens": usage.output,
        "total_tokens": usage.prompt() + usage.output,
        "prompt_tokens_details": object! {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
        "completion_tokens_details": object! {"reasoning_tokens": usage.reasoning},
    }
}

impl ReplyWriter for Writer {
    fn start(&self, out: &mut Output) {
        emit(out, object! {"role": "assistant", "content": ""}, Value::NULL);
    }

    fn open(&self, out: &mut Output, kind: &Kind) {
        if let Kind::Call { .. } = kind {
            emit_call(out, call(kind, Text::default()));
        }
    }

    fn add(&self, out: &mut Output, kind: &Kind, text: &Text) {
        match kind {
            Kind::Text => emit(out, object! {"content": text}, Value::NULL),
            Kind::Call { .. } => emit_call(out, object! {"function": object! {"arguments": text}}),
            Kind::Reasoning => {}
        }
    }

    fn close(&self, _: &mut Output, _: &Block) {}

    fn end(&self, out: &mut Output, stop: &Stop, tokens: Option<Usage>) {
        emit(out, object! {}, reason(stop));
        if let Some(tokens) = tokens.filter(|_| !out.hides_usage) {
            let chunk = envelope(out, "chat.completion.chunk").with("choices", Value::EMPTY_LIST);
            out.emit("", chunk.with("usage", usage(tokens)));
        }
        out.emit("", Value::Raw("[DONE]".into()));
    }

    fn whole(&self, out: &Output, stop: &Stop, tokens: Option<Usage>) -> String {
        let mut text = Text::default();
        out.blocks.iter().filter(|block| block.kind == Kind::Text).for_each(|block| text.push(&block.text));
        let message = object! {
            "role": "assistant",
            "content": if text.is_empty() && out.calls > 0 { Value::NULL } else { text.into() },
            "tool_calls": list(out.blocks.iter().map(|it| call(&it.kind, it.text.borrowed()))).only_if(out.calls > 0),
        };
        let choices = list([object! {"index": 0, "message": message, "finish_reason": reason(stop)}]);
        envelope(out, "chat.completion").with("choices", choices).with("usage", tokens.map(usage)).to_json(0)
    }
}
