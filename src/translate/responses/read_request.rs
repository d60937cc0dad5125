//! Reads a Responses request.

use crate::chat::openai;
use crate::effort::Effort;
use crate::json::{Json, Object};
use crate::loss::{Cause, Dropped, Result};
use crate::request::{
    Call, Content, HOSTED_TOOL, Media, MediaKind, OTHER_OUTPUT, Part, Request, Role, SERVER_STATE, Sampling, ToolResult,
};
use crate::seal;

pub fn read_request(mut top: Object) -> Result<Request> {
    let mut request = Request::default();
    openai::read_common(&mut top, &mut request)?;
    top.refuse(&["previous_response_id", "conversation", "prompt", "background", "context_management"], SERVER_STATE)?;
    top.refuse(&["top_logprobs"], OTHER_OUTPUT)?;
    if top.texts("include")?.iter().any(|it| it.escaped().ends_with("logprobs")) {
        return Err(Cause::naming(OTHER_OUTPUT, "include"));
    }
    top.ignore(&["stream_options"]);
    top.drop(&["client_metadata", "max_tool_calls"], &mut request.dropped);
    // A response is stored unless its request says otherwise.
    request.dropped.note_if(top.flag("store")? != Some(false), "store");
    request.dropped.note_if(top.word("truncation")? == "auto", "truncation");
    request.cap = top.count("max_output_tokens")?;
    request.sampling = Sampling::read(&mut top, Sampling::ALL)?;

    let (mut reasoning, mut text) = (top.inner("reasoning")?, top.inner("text")?);
    request.effort = Effort::named(reasoning.word("effort")?)?;
    request.shows_reasoning = reasoning.take("summary").or(reasoning.take("generate_summary")).is_some();
    reasoning.drop(&["context", "mode"], &mut request.dropped);
    request.format = openai::read_format(text.inner("format")?, &mut request.dropped)?;
    text.drop(&["verbosity"], &mut request.dropped);
    reasoning.finish().and_then(|()| text.finish())?;

    for mut tool in top.objects("tools")? {
        tool.drop(&["defer_loading", "output_schema"], &mut request.dropped);
        match tool.word("type")? {
            "function" => request.tools.push(openai::read_function(tool)?),
            other => return Err(Cause::naming(HOSTED_TOOL, other)),
        }
    }
    if let Some(instructions) = top.text("instructions")? {
        request.push(Role::System, Content::Text(instructions));
    }
    match top.get("input").and_then(Json::word) {
        Some(_) => request.push(Role::User, Content::Text(top.required_text("input")?)),
        None => top.objects("input")?.into_iter().try_for_each(|item| read_item(item, &mut request))?,
    }
    top.finish().map(|()| request)
}

fn read_item<'a>(mut item: Object<'a>, request: &mut Request<'a>) -> Result<()> {
    let id = item.take("id");
    // OpenAI's SDK adds `parsed_arguments` to what it gives its caller, and the caller sends it back.
    item.ignore(&["status", "parsed_arguments"]);
    if item.get("caller").and_then(Json::object).and_then(|it| it.get("type")?.word()) == Some("direct") {
        item.ignore(&["caller"]);
    }
    match item.word("type")? {
        "" if item.get("role").is_none() => return Err(Cause::naming(SERVER_STATE, "id")),
        "item_reference" => return Err(Cause::naming(SERVER_STATE, "item_reference")),
        "message" | "" => {
            let role = openai::read_role(&mut item)?;
            item.drop(&["phase"], &mut request.dropped);
            let parts = read_parts(item.parts("content")?, &mut request.dropped)?;
            parts.into_iter().for_each(|part| request.push(role, part));
        }
        "function_call" => {
            let (id, name) = (item.required_text("call_id")?, item.required_text("name")?);
            let call = Call::with_text(id, name, item.text("arguments")?.unwrap_or_default())?;
            request.push(Role::Assistant, Content::Call(call));
        }
        "function_call_output" => {
            item.ignore(&["name"]);
            let (id, parts) =
                (item.required_text("call_id")?, read_parts(item.parts("output")?, &mut request.dropped)?);
            request.push(Role::User, Content::Result(ToolResult { id, parts, ..ToolResult::default() }));
        }
        "reasoning" => {
            item.ignore(&["summary", "content"]);
            match item.text("encrypted_content")? {
                None if id.is_some_and(|id| seal::is_sealed_item(id.raw())) => {}
                encrypted => request.push_reasoning(encrypted),
            }
        }
        other => return Err(Cause::naming("its input has an item of the type {}", other)),
    }
    item.finish()
}

fn read_parts<'a>(parts: Vec<Object<'a>>, dropped: &mut Dropped) -> Result<Vec<Part<'a>>> {
    let read = |mut part: Object<'a>| {
        let is_marked = openai::read_mark(&mut part, dropped)?;
        openai::read_detail(&mut part, dropped)?;
        part.refuse(&["file_id"], SERVER_STATE)?;
        part.drop(&["annotations"], dropped);
        part.ignore(&["logprobs", "parsed"]);
        let content = match part.word("type")? {
            "input_text" | "output_text" | "" => Content::Text(part.required_text("text")?),
            "refusal" => Content::Text(part.required_text("refusal")?),
            "input_image" => Content::Media(Media::at(part.required_text("image_url")?, MediaKind::Image)?),
            "input_file" => Content::Media(openai::read_file(&mut part, dropped)?),
            other => return Err(Cause::naming("it has a part of the type {}", other)),
        };
        part.finish().map(|()| Part { content, is_marked })
    };
    parts.into_iter().map(read).collect()
}
