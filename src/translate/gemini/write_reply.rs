//! Writes a Gemini reply. A call is written only once its arguments are whole.

use super::write_request::NO_SIGNATURE;
use crate::json::{Text, Value, list, object};
use crate::reply::{Block, Kind, Output, ReplyWriter, Stop, Usage};

pub struct Writer;

fn usage(usage: Usage) -> Value<'static> {
    let reasoning = usage.reasoning.min(usage.output);
    object! {
        "promptTokenCount": usage.prompt(),
        "cachedContentTokenCount": Some(usage.cache_read).filter(|it| *it > 0),
        "candidatesTokenCount": usage.output - reasoning,
        "thoughtsTokenCount": Some(reasoning).filter(|it| *it > 0),
        "totalTokenCount": usage.prompt() + usage.output,
    }
}

fn reply<'a>(out: &Output, parts: Value<'a>, stop: Option<&Stop>, tokens: Option<Usage>) -> Value<'a> {
    let reason = stop.map(|stop| match stop {
        Stop::Finished | Stop::AtString(_) | Stop::Calls => "STOP",
        Stop::Cap | Stop::ContextFull => "MAX_TOKENS",
        Stop::Blocked => "SAFETY",
    });
    object! {
        "candidates": list([object! {"content": object! {"role": "model", "parts": parts}, "finishReason": reason, "index": 0}]),
        "usageMetadata": tokens.map(usage),
        "modelVersion": out.head.model.clone(),
        "responseId": out.id(""),
    }
}

fn text_part<'a>(kind: &Kind, text: &'a Text) -> Value<'a> {
    object! {"text": text, "thought": (*kind == Kind::Reasoning).then_some(true)}
}

/// `None` for a call that the cap has cut. The first one is signed, so that Gemini takes the turn back.
fn call_part(block: &Block, is_first: bool) -> Option<Value<'_>> {
    let Kind::Call { id, name } = &block.kind else { return None };
    let signature = block.seal.as_ref().map(Text::borrowed).or(is_first.then(|| Text::of(NO_SIGNATURE)));
    Some(
        object! {"functionCall": object! {"id": id, "name": name, "args": block.arguments()?}, "thoughtSignature": signature},
    )
}

impl ReplyWriter for Writer {
    fn start(&self, _: &mut Output) {}

    fn open(&self, _: &mut Output, _: &Kind) {}

    fn add(&self, out: &mut Output, kind: &Kind, text: &Text) {
        if !matches!(kind, Kind::Call { .. }) {
            out.emit("", reply(out, list([text_part(kind, text)]), None, None));
        }
    }

    fn close(&self, out: &mut Output, block: &Block) {
        if let Some(part) = call_part(block, out.calls == 0) {
            out.emit("", reply(out, list([part]), None, None));
        }
    }

    /// Gemini ends with an empty text too.
    fn end(&self, out: &mut Output, stop: &Stop, tokens: Option<Usage>) {
        out.emit("", reply(out, list([object! {"text": ""}]), Some(stop), tokens));
    }

    fn whole(&self, out: &Output, stop: &Stop, tokens: Option<Usage>) -> String {
        let first_call = out.blocks.iter().position(Block::is_call);
        let parts = out.blocks.iter().enumerate().map(|(at, block)| match block.is_call() {
            true => call_part(block, first_call == Some(at)).into(),
            false => text_part(&block.kind, &block.text),
        });
        reply(out, list(parts), Some(stop), tokens).to_json(0)
    }
}
