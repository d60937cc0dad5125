//! Reads a Chat request.

use super::openai;
use crate::effort::Effort;
use crate::json::{Object, Text};
use crate::loss::{Cause, Dropped, Result, refuse};
use crate::request::{
    Call, Content, HOSTED_TOOL, Media, MediaKind, OTHER_OUTPUT, Part, Request, Role, SERVER_STATE, Sampling, Tool,
    ToolResult,
};

/// Where other servers of Chat put a model's reasoning.
const REASONING: [&str; 5] =
    ["reasoning_content", "reasoning", "reasoning_details", "reasoning_signature", "thinking_blocks"];

pub fn read_request(mut top: Object) -> Result<Request> {
    let mut request = Request::default();
    openai::read_common(&mut top, &mut request)?;
    top.drop(&["prediction", "store", "verbosity"], &mut request.dropped);
    top.refuse(&["logprobs", "top_logprobs", "logit_bias", "audio"], OTHER_OUTPUT)?;
    if top.take("web_search_options").is_some() {
        return Err(Cause::naming(HOSTED_TOOL, "web_search_options"));
    }
    if top.count("n")? > Some(1) {
        return Err(Cause::naming(OTHER_OUTPUT, "n"));
    }
    if top.texts("modalities")?.iter().any(|it| it.escaped() != "text") {
        return Err(Cause::naming(OTHER_OUTPUT, "modalities"));
    }
    request.cap = top.count("max_completion_tokens")?.into_iter().chain(top.count("max_tokens")?).min();
    request.sampling = Sampling::read(&mut top, Sampling::ALL)?;
    request.stop = top.texts("stop")?;
    request.effort = Effort::named(top.word("reasoning_effort")?)?;
    request.format = openai::read_format(top.inner("response_format")?, &mut request.dropped)?;
    request.hides_usage = top.inner("stream_options")?.flag("include_usage")? != Some(true);
    for mut tool in top.objects("tools")? {
        let (kind, is_marked) = (tool.word("type")?, openai::read_mark(&mut tool, &mut request.dropped)?);
        if kind != "function" {
            return Err(Cause::naming(HOSTED_TOOL, kind));
        }
        request.tools.push(Tool { is_marked, ..openai::read_function(tool.inner("function")?)? });
        tool.finish()?;
    }
    top.objects("messages")?.into_iter().try_for_each(|message| read_message(message, &mut request))?;
    top.finish().map(|()| request)
}

fn read_message<'a>(mut message: Object<'a>, request: &mut Request<'a>) -> Result<()> {
    let parts = message.parts("content")?.into_iter().map(|part| read_part(part, &mut request.dropped));
    let parts: Vec<_> = parts.collect::<Result<_>>()?;
    if let Some(id) = message.text("tool_call_id")? {
        message.ignore(&["role", "name"]);
        request.push(Role::User, Content::Result(ToolResult { id, parts, ..ToolResult::default() }));
        return message.finish();
    }
    let role = openai::read_role(&mut message)?;
    // OpenAI's SDK adds `parsed` to what it gives its caller, and the caller sends it back.
    message.ignore(&["parsed"]);
    message.drop(&["name", "annotations"], &mut request.dropped);
    message.refuse(&["audio"], SERVER_STATE)?;
    request
        .dropped
        .note_if(REASONING.iter().any(|name| message.get(name).is_some_and(|it| !it.is_nothing())), "past_reasoning");
    message.ignore(&REASONING);
    parts.into_iter().for_each(|part| request.push(role, part));
    if let Some(refusal) = message.text("refusal")? {
        request.push(role, Content::Text(refusal));
    }
    for mut call in message.objects("tool_calls")? {
        if !matches!(call.word("type")?, "function" | "") || role != Role::Assistant {
            return refuse("one of its tool calls is not the assistant's call of a function");
        }
        let (id, mut function) = (call.required_text("id")?, call.inner("function")?);
        let (name, arguments) = (function.required_text("name")?, function.text("arguments")?.unwrap_or_default());
        request.push(role, Content::Call(Call::with_text(id, name, arguments)?));
        request.dropped.note_if(call.take("extra_content").is_some(), "past_reasoning");
        call.ignore(&["index"]);
        function.ignore(&["parsed_arguments"]);
        call.finish().and_then(|()| function.finish())?;
    }
    message.finish()
}

fn read_part<'a>(mut part: Object<'a>, dropped: &mut Dropped) -> Result<Part<'a>> {
    let is_marked = openai::read_mark(&mut part, dropped)?;
    let content = match part.word("type")? {
        "text" | "" => Content::Text(part.required_text("text")?),
        "refusal" => Content::Text(part.required_text("refusal")?),
        kind @ ("image_url" | "file" | "input_audio") => {
            let mut inner = part.inner(kind)?;
            openai::read_detail(&mut inner, dropped)?;
            let media = match kind {
                "image_url" => Media::at(inner.required_text("url")?, MediaKind::Image),
                "file" => openai::read_file(&mut inner, dropped),
                _ => {
                    Media::inline(&Text::of(&format!("audio/{}", inner.word("format")?)), inner.required_text("data")?)
                }
            };
            Content::Media(media.and_then(|media| inner.finish().map(|()| media))?)
        }
        other => return Err(Cause::naming("it has a part of the type {}", other)),
    };
    part.finish().map(|()| Part { content, is_marked })
}
