//! Reads a Gemini reply, or one chunk of a stream, which has the same form.

use crate::json::{Json, Object, Text};
use crate::loss::Result;
use crate::reply::{Answer, Stop};

pub fn read_reply(mut reply: Object, answer: &mut Answer) -> Result<()> {
    answer.name_model(reply.text("modelVersion")?);
    if reply.inner("promptFeedback")?.take("blockReason").is_some() {
        answer.stop = Some(Stop::Blocked);
    }
    let Some(mut candidate) = reply.objects("candidates")?.into_iter().next() else { return Ok(()) };
    for mut part in candidate.inner("content")?.objects("parts")? {
        part.refuse(
            &["inlineData", "fileData", "executableCode", "codeExecutionResult", "toolCall"],
            "its {} cannot be carried",
        )?;
        let text = part.text("text")?.unwrap_or_default();
        if part.flag("thought")? == Some(true) { answer.reasoning(&text) } else { answer.text(&text) }?;
        let Some(mut call) = part.object("functionCall")? else { continue };
        // Only a call's signature is ever asked for again.
        answer.sign(&part.text("thoughtSignature")?.unwrap_or_default(), &Text::default())?;
        let key = answer.new_key();
        answer.call(key, call.text("id")?, call.required_text("name")?)?;
        answer.arguments(key, &Text::of(&call.opaque("args")?.unwrap_or(Json::EMPTY_OBJECT).compact()))?;
        answer.end_block()?;
    }
    answer.stop = Some(match candidate.word("finishReason")? {
        "" | "FINISH_REASON_UNSPECIFIED" => return Ok(()),
        "STOP" => Stop::Finished,
        "MAX_TOKENS" => Stop::Cap,
        "SAFETY" | "RECITATION" | "LANGUAGE" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" | "MODEL_ARMOR" => {
            Stop::Blocked
        }
        other => return Err(Stop::unknown(other)),
    });
    Ok(())
}
