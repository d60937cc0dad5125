//! Reads a Messages reply, or the events that stream one.

use crate::json::{Object, Text};
use crate::loss::{Cause, Result};
use crate::reply::{Answer, Stop};

/// The type of a block, and the id of the proof that stands for one.
pub const REDACTED: &str = "redacted_thinking";

pub fn read_reply(mut message: Object, answer: &mut Answer) -> Result<()> {
    answer.name_model(message.text("model")?);
    for (block, key) in message.objects("content")?.into_iter().zip(0..) {
        read_block(block, key, answer)?;
        answer.end_block()?;
    }
    read_stop(message, answer)
}

pub fn read_event(mut event: Object, answer: &mut Answer) -> Result<()> {
    let key = event.count("index")?.unwrap_or(0);
    match event.word("type")? {
        "message_start" => {
            answer.name_model(event.inner("message")?.text("model")?);
            answer.start();
        }
        "content_block_start" => read_block(event.inner("content_block")?, key, answer)?,
        "content_block_delta" => read_block(event.inner("delta")?, key, answer)?,
        "content_block_stop" => answer.end_block()?,
        "message_delta" => read_stop(event.inner("delta")?, answer)?,
        "message_stop" => answer.has_last_event = true,
        _ => {}
    }
    Ok(())
}

/// A block, or a piece of one.
fn read_block(mut block: Object, key: u64, answer: &mut Answer) -> Result<()> {
    match block.word("type")? {
        "text" | "text_delta" => answer.text(&block.required_text("text")?),
        "thinking" | "thinking_delta" | "signature_delta" => {
            answer.reasoning(&block.text("thinking")?.unwrap_or_default())?;
            answer.sign(&block.text("signature")?.unwrap_or_default(), &Text::default())
        }
        REDACTED => answer.sign(&block.required_text("data")?, &Text::of(REDACTED)),
        "tool_use" => {
            answer.call(key, block.text("id")?, block.required_text("name")?)?;
            // A stream opens a call with an empty object, and then sends the real one.
            let input = block.opaque("input")?.filter(|input| !input.is_nothing());
            input.map_or(Ok(()), |input| answer.arguments(key, &Text::of(&input.compact())))
        }
        "input_json_delta" => answer.arguments(key, &block.required_text("partial_json")?),
        "citations_delta" => Ok(()),
        other => Err(Cause::naming("it has a block of the type {}", other)),
    }
}

fn read_stop(mut fields: Object, answer: &mut Answer) -> Result<()> {
    answer.stop = Some(match fields.word("stop_reason")? {
        "" => return Ok(()),
        "end_turn" => Stop::Finished,
        "stop_sequence" => Stop::AtString(fields.text("stop_sequence")?.unwrap_or_default().into_owned()),
        "tool_use" => Stop::Calls,
        "max_tokens" => Stop::Cap,
        "model_context_window_exceeded" => Stop::ContextFull,
        "refusal" => Stop::Blocked,
        other => return Err(Stop::unknown(other)),
    });
    Ok(())
}
