//! Writes a Chat request.

use super::openai;
use crate::json::{Text, Value, list, object};
use crate::loss::{Dropped, Result, refuse};
use crate::request::{Content, Media, MediaKind, Part, Request, Role, Sampling, Source, Target, Turn, joined};

const SAMPLING: [&str; 6] = ["temperature", "top_p", "", "seed", "frequency_penalty", "presence_penalty"];
const MAX_STOP_STRINGS: usize = 4;

pub fn write_request<'a>(request: &'a Request<'a>, target: &'a Target, dropped: &mut Dropped) -> Result<Value<'a>> {
    if target.is_openai && request.stop.len() > MAX_STOP_STRINGS
        || target.model.is_reasoning_gpt() && !request.stop.is_empty()
    {
        return refuse("the target does not take its stop strings");
    }
    let mut messages = Vec::new();
    if !request.system.is_empty() {
        messages.push(object! {"role": "system", "content": content(request.system.iter().collect(), target)?});
    }
    for turn in &request.turns {
        match turn.role {
            Role::Assistant => messages.push(write_assistant(turn, target)?),
            _ => write_user(turn, target, &mut messages)?,
        }
    }
    let tools = request.tools.iter().map(|tool| {
        let function = openai::write_function(object! {}, tool, target)?.with("strict", tool.is_strict.then_some(true));
        Ok(object! {"type": "function", "function": function})
    });
    let mut body = object! {
        "model": &*target.name,
        "messages": messages,
        "tools": Value::List(tools.collect::<Result<_>>()?).unless_empty(),
        "tool_choice": openai::write_tool_choice(request, |name| object! {"type": "function", "function": object! {"name": name}}),
        "response_format": openai::write_format(request, target, true)?,
        "reasoning_effort": openai::write_effort(request, target, dropped),
        "stop": list(request.stop.iter().map(Value::from)).unless_empty(),
        "stream": target.streams.then_some(true),
        "stream_options": object! {"include_usage": true}.only_if(target.streams && target.takes_stream_options),
    };
    body.add(target.cap_field, request.cap.into());
    request.sampling.write(&mut body, if target.model.takes_sampling() { SAMPLING } else { Sampling::NONE }, dropped);
    openai::write_common(&mut body, request, target, dropped);
    Ok(body)
}

/// Many servers take only a string, so a list is kept for media and for the models that read marks.
fn content<'a>(parts: Vec<&'a Part<'a>>, target: &Target) -> Result<Value<'a>> {
    let is_plain = parts.iter().all(|part| part.text().is_some() && !part.is_marked);
    if is_plain && (parts.len() == 1 || !target.model.takes_cache_marks()) {
        return Ok(joined(parts).into());
    }
    let written = parts.into_iter().map(|part| {
        let written = match &part.content {
            Content::Media(media) => write_media(media)?,
            _ => object! {"type": "text", "text": part.text()},
        };
        Ok(openai::with_mark(written, part.is_marked, target))
    });
    written.collect::<Result<_>>().map(Value::List)
}

fn write_media<'a>(media: &'a Media) -> Result<Value<'a>> {
    Ok(match (media.kind, &media.source) {
        (MediaKind::Image, _) => object! {"type": "image_url", "image_url": object! {"url": media.url()}},
        (MediaKind::Pdf, Source::Inline { .. }) => {
            object! {"type": "file", "file": object! {"filename": "document.pdf", "file_data": media.url()}}
        }
        (MediaKind::Audio, Source::Inline { media_type, data }) => {
            let format = match &**media_type {
                "audio/wav" | "audio/x-wav" => "wav",
                "audio/mp3" | "audio/mpeg" => "mp3",
                _ => return refuse("Chat takes audio only as WAV or MP3"),
            };
            object! {"type": "input_audio", "input_audio": object! {"data": data, "format": format}}
        }
        (_, Source::Url(_)) => return refuse("Chat takes only images by their URL"),
    })
}

fn write_assistant<'a>(turn: &'a Turn<'a>, target: &Target) -> Result<Value<'a>> {
    let (mut texts, mut calls, mut reasoning) = (Vec::new(), Vec::new(), [Text::default(), Text::default()]);
    for part in &turn.parts {
        match &part.content {
            Content::Text(_) => texts.push(part),
            Content::Proof(proof) => reasoning[usize::from(proof.id.escaped() == "reasoning")].push(&proof.text),
            Content::Call(call) => {
                let function = object! {"name": &call.name, "arguments": &*call.arguments};
                calls.push(object! {"id": &call.id, "type": "function", "function": function});
            }
            _ => return refuse("Chat takes only text and calls from the assistant"),
        }
    }
    let [usual, other] = reasoning.map(|text| Value::from(text).unless_empty());
    Ok(object! {
        "role": "assistant",
        "content": if texts.is_empty() { Value::NULL } else { content(texts, target)? },
        "reasoning_content": usual,
        "reasoning": other,
        "tool_calls": Value::List(calls).unless_empty(),
    })
}

/// A result holds only text, so its media follows in the user's message.
fn write_user<'a>(turn: &'a Turn<'a>, target: &Target, messages: &mut Vec<Value<'a>>) -> Result<()> {
    let mut others = Vec::new();
    for part in &turn.parts {
        let Content::Result(result) = &part.content else {
            others.push(part);
            continue;
        };
        let mut text = Value::from(openai::result_text(result));
        if part.is_marked {
            text = list([openai::with_mark(object! {"type": "text", "text": text}, true, target)]);
        }
        messages.push(object! {"role": "tool", "tool_call_id": &result.id, "content": text});
        others.extend(result.parts.iter().filter(|part| part.text().is_none()));
    }
    if !others.is_empty() {
        let role = if turn.role == Role::System { "system" } else { "user" };
        messages.push(object! {"role": role, "content": content(others, target)?});
    }
    Ok(())
}
