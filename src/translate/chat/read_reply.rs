//! Reads a Chat reply, or one chunk of a stream. The two differ in little more than one name.

use crate::json::{Json, Object, Text};
use crate::loss::{Result, refuse};
use crate::reply::{Answer, Stop};

pub fn read_reply(mut reply: Object, answer: &mut Answer) -> Result<()> {
    answer.name_model(reply.text("model")?);
    let Some(mut choice) = reply.objects("choices")?.into_iter().next() else { return Ok(()) };
    let (whole, delta) = (choice.object("message")?, choice.object("delta")?);
    let (is_whole, mut message) = (delta.is_none(), delta.or(whole).unwrap_or_default());
    let given = |field| Some((field, message.take(field)?.text()?));
    if let Some((field, reasoning)) = ["reasoning_content", "reasoning"].into_iter().find_map(given) {
        answer.reasoning(&reasoning)?;
        answer.name_reasoning(field);
    }
    for mut part in message.parts("content")? {
        match part.word("type")? {
            "" | "text" => answer.text(&part.required_text("text")?)?,
            "thinking" => {}
            _ => return refuse("it holds more than text and tool calls"),
        }
    }
    message.refuse(&["audio", "images", "function_call"], "its {} cannot be carried")?;
    if let Some(refusal) = message.text("refusal")?.filter(|it| !it.is_empty()) {
        answer.text(&refusal)?;
        answer.stop = Some(Stop::Blocked);
    }
    for (mut call, place) in message.objects("tool_calls")?.into_iter().zip(0..) {
        let key = call.count("index")?.filter(|_| !is_whole).unwrap_or(place);
        let mut function = call.inner("function")?;
        if let Some(name) = function.text("name")?.filter(|name| !name.is_empty()) {
            answer.call(key, call.text("id")?, name)?;
        }
        // Some servers give the object itself.
        let Some(arguments) = function.take("arguments") else { continue };
        answer.arguments(key, &arguments.text().unwrap_or_else(|| Text::of(arguments.raw())))?;
    }
    // vLLM names the stop string here.
    let at_string = choice.take("stop_reason").and_then(Json::text);
    let stop = match choice.word("finish_reason")? {
        "" => return Ok(()),
        "stop" | "eos" | "eos_token" => at_string.map_or(Stop::Finished, |it| Stop::AtString(it.into_owned())),
        "tool_calls" => Stop::Calls,
        "length" => Stop::Cap,
        "model_length" => Stop::ContextFull,
        "content_filter" => Stop::Blocked,
        other => return Err(Stop::unknown(other)),
    };
    answer.stop = answer.stop.take().filter(Stop::is_cut_short).or(Some(stop));
    Ok(())
}
