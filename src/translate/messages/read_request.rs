//! Reads a Messages request.

use crate::effort::Effort;
use crate::json::{Json, Object, Text};
use crate::loss::{Cause, Dropped, Result, refuse};
use crate::request::{
    Call, Content, Format, HOSTED_TOOL, Media, MediaKind, Part, Request, Role, SERVER_STATE, Sampling, Tool,
    ToolChoice, ToolResult,
};

pub fn read_request(mut top: Object) -> Result<Request> {
    let mut request = Request::default();
    top.ignore(&["model", "stream", "priority", "anthropic_version"]);
    top.refuse(&["container", "thread", "resumption", "compaction"], SERVER_STATE)?;
    top.refuse(&["mcp_servers"], HOSTED_TOOL)?;
    // Clearing old turns only saves room, but a compaction must come back in the reply.
    if top.get("context_management").is_some_and(|it| it.raw().contains("\"compact")) {
        return Err(Cause::naming(SERVER_STATE, "context_management"));
    }
    top.drop(&["anthropic_beta", "context_management", "diagnostics", "service_tier", "speed"], &mut request.dropped);
    request.cap = top.count("max_tokens")?;
    request.sampling = Sampling::read(&mut top, Sampling::ALL)?;
    request.stop = top.texts("stop_sequences")?;
    request.user = top.inner("metadata")?.text("user_id")?;
    request.caches_unmarked = read_mark(&mut top, &mut request.dropped)?;
    read_output(&mut top, &mut request)?;
    read_tools(&mut top, &mut request)?;

    top.parts("system")?.into_iter().try_for_each(|block| read_block(block, Role::System, &mut request))?;
    let mut role = Role::User;
    for mut message in top.objects("messages")? {
        role = match message.word("role")? {
            "user" => Role::User,
            "assistant" => Role::Assistant,
            "system" => Role::System,
            other => return Err(Cause::naming("it has a message with the role {}", other)),
        };
        message.parts("content")?.into_iter().try_for_each(|block| read_block(block, role, &mut request))?;
        message.finish()?;
    }
    if role == Role::Assistant {
        return refuse("its last message is the start of the answer, which the target would not go on from");
    }
    top.finish().map(|()| request)
}

fn read_output<'a>(top: &mut Object<'a>, request: &mut Request<'a>) -> Result<()> {
    let (mut config, mut thinking) = (top.inner("output_config")?, top.inner("thinking")?);
    if let Some(mut format) = config.object("format")?.or(top.object("output_format")?) {
        format.ignore(&["type"]);
        let schema = format.opaque("schema")?.unwrap_or(Json::EMPTY_OBJECT).raw().into();
        request.format = Some(Format::Schema { name: None, schema, is_strict: true });
        format.finish()?;
    }
    (request.effort, request.thinking_budget) =
        (Effort::named(config.word("effort")?)?, thinking.count("budget_tokens")?);
    thinking.ignore(&["display"]);
    match thinking.word("type")? {
        "" => {}
        "disabled" => request.effort = Some(Effort::None),
        "enabled" => request.shows_reasoning = true,
        "adaptive" => (request.shows_reasoning, request.effort) = (true, request.effort.or(Some(Effort::Medium))),
        other => return Err(Cause::naming("its thinking of the type {} is not known", other)),
    }
    config.finish().and_then(|()| thinking.finish())
}

fn read_tools<'a>(top: &mut Object<'a>, request: &mut Request<'a>) -> Result<()> {
    for mut tool in top.objects("tools")? {
        match tool.word("type")? {
            "" | "custom" => {
                tool.drop(&["defer_loading", "eager_input_streaming", "input_examples"], &mut request.dropped)
            }
            other => return Err(Cause::naming(HOSTED_TOOL, other)),
        }
        let (is_strict, is_marked) = (tool.flag("strict")? == Some(true), read_mark(&mut tool, &mut request.dropped)?);
        let plain = Tool::new(tool.required_text("name")?, tool.text("description")?, tool.opaque("input_schema")?);
        request.tools.push(Tool { is_strict, is_marked, ..plain });
        tool.finish()?;
    }
    let mut choice = top.inner("tool_choice")?;
    request.is_serial = choice.flag("disable_parallel_tool_use")? == Some(true);
    request.tool_choice = match choice.word("type")? {
        "" => None,
        "auto" => Some(ToolChoice::Auto),
        "none" => Some(ToolChoice::None),
        "any" => Some(ToolChoice::Any),
        "tool" => Some(ToolChoice::Named(choice.required_text("name")?)),
        other => return Err(Cause::naming("its `tool_choice` of the type {} has no counterpart", other)),
    };
    choice.finish()
}

fn read_mark(block: &mut Object, dropped: &mut Dropped) -> Result<bool> {
    let mark = block.object("cache_control")?;
    dropped.note_if(mark.as_ref().is_some_and(|mark| mark.get("ttl").is_some()), "ttl");
    Ok(mark.is_some())
}

fn read_block<'a>(mut block: Object<'a>, role: Role, request: &mut Request<'a>) -> Result<()> {
    let is_marked = read_mark(&mut block, &mut request.dropped)?;
    let content = match (block.word("type")?, role) {
        ("thinking" | "redacted_thinking", Role::Assistant) => {
            request.push_reasoning(block.text("signature")?);
            return Ok(());
        }
        ("tool_use", Role::Assistant) => {
            if !matches!(block.inner("caller")?.word("type")?, "" | "direct") {
                return Err(Cause::naming(HOSTED_TOOL, "caller"));
            }
            let arguments = block.opaque("input")?.unwrap_or(Json::EMPTY_OBJECT).raw().into();
            Content::Call(Call { id: block.required_text("id")?, name: block.required_text("name")?, arguments })
        }
        ("tool_result", Role::User) => {
            let (id, mut parts) = (block.required_text("tool_use_id")?, Vec::new());
            for mut inner in block.parts("content")? {
                let (kind, is_marked) = (inner.word("type")?, read_mark(&mut inner, &mut request.dropped)?);
                parts.push(Part { content: read_plain(&mut inner, kind, &mut request.dropped)?, is_marked });
                inner.finish()?;
            }
            Content::Result(ToolResult {
                id,
                name: Text::default(),
                parts,
                is_error: block.flag("is_error")? == Some(true),
            })
        }
        (kind, _) => read_plain(&mut block, kind, &mut request.dropped)?,
    };
    request.push(role, Part { content, is_marked });
    block.finish()
}

/// Text or media.
fn read_plain<'a>(block: &mut Object<'a>, kind: &str, dropped: &mut Dropped) -> Result<Content<'a>> {
    // Anthropic's SDK adds `parsed_output` to what it gives its caller, and the caller sends it back.
    block.ignore(&["parsed_output"]);
    block.drop(&["citations"], dropped);
    let kind = match kind {
        "text" | "" => return block.required_text("text").map(Content::Text),
        "image" => MediaKind::Image,
        "document" => MediaKind::Pdf,
        other => return Err(Cause::naming("it has a block of the type {}", other)),
    };
    let mut source = block.inner("source")?;
    let content = match source.word("type")? {
        "base64" => Content::Media(Media::inline(&source.required_text("media_type")?, source.required_text("data")?)?),
        "url" => Content::Media(Media::at(source.required_text("url")?, kind)?),
        "text" => {
            let mut text = Text::default();
            [block.text("title")?, block.text("context")?]
                .iter()
                .flatten()
                .for_each(|it| text.push(&it.between("", "\n\n")));
            text.push(&source.required_text("data")?);
            source.ignore(&["media_type"]);
            Content::Text(text.between("<document>\n", "\n</document>"))
        }
        "file" => return Err(Cause::naming(SERVER_STATE, "file_id")),
        other => return Err(Cause::naming("it has a source of the type {}", other)),
    };
    block.drop(&["title", "context"], dropped);
    source.finish().map(|()| content)
}
