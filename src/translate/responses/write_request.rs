//! Writes a Responses request. Nothing is stored, since its caller sends the whole history each time.

use crate::chat::openai;
use crate::json::{Text, Value, list, object};
use crate::loss::{Dropped, Result, refuse};
use crate::request::{Content, MediaKind, Part, Request, Role, Sampling, Source, Target, Turn, joined};

use crate::seal::Proof;

const SAMPLING: [&str; 6] = ["temperature", "top_p", "", "", "", ""];
const LEAST_CAP: u64 = 16;

pub fn write_request<'a>(request: &'a Request<'a>, target: &'a Target, dropped: &mut Dropped) -> Result<Value<'a>> {
    if !request.stop.is_empty() {
        return refuse("Responses has no stop strings");
    }
    if request.cap.is_some_and(|cap| cap < LEAST_CAP) {
        return refuse("Responses takes no output cap below 16");
    }
    // `instructions` is one string, which cannot hold a mark.
    let (mut input, has_marks) = (Vec::new(), target.model.takes_cache_marks());
    if has_marks && !request.system.is_empty() {
        input.push(object! {"role": "system", "content": content(&request.system, target)?});
    }
    for turn in &request.turns {
        write_turn(turn, target, &mut input, dropped)?;
    }
    let tools = request.tools.iter().map(|tool| {
        // It is strict unless told otherwise.
        Ok(openai::write_function(object! {"type": "function"}, tool, target)?.with("strict", tool.is_strict))
    });
    let effort = openai::write_effort(request, target, dropped);
    let reasons = effort.is_some() || target.model.is_reasoning_gpt();
    let mut body = object! {
        "model": &*target.name,
        "instructions": Value::from(joined(&request.system)).unless_empty().only_if(!has_marks),
        "input": input,
        "tools": Value::List(tools.collect::<Result<_>>()?).unless_empty(),
        "tool_choice": openai::write_tool_choice(request, |name| object! {"type": "function", "name": name}),
        "text": object! {"format": openai::write_format(request, target, false)?}.unless_empty(),
        "reasoning": object! {"effort": effort, "summary": (reasons && request.shows_reasoning).then_some("auto")}.unless_empty(),
        "include": list(["reasoning.encrypted_content".into()]).only_if(reasons),
        "max_output_tokens": request.cap,
        "store": false,
        "stream": target.streams.then_some(true),
    };
    request.sampling.write(&mut body, if target.model.takes_sampling() { SAMPLING } else { Sampling::NONE }, dropped);
    openai::write_common(&mut body, request, target, dropped);
    Ok(body)
}

fn content<'a>(parts: &'a [Part<'a>], target: &Target) -> Result<Value<'a>> {
    parts.iter().map(|part| write_part(part, part.is_marked, target)).collect::<Result<_>>().map(Value::List)
}

fn write_part<'a>(part: &'a Part<'a>, is_marked: bool, target: &Target) -> Result<Value<'a>> {
    let written = match &part.content {
        Content::Media(media) => match (media.kind, &media.source) {
            (MediaKind::Image, _) => object! {"type": "input_image", "image_url": media.url(), "detail": "auto"},
            (MediaKind::Pdf, Source::Url(url)) => object! {"type": "input_file", "file_url": url},
            (MediaKind::Pdf, _) => object! {"type": "input_file", "filename": "document.pdf", "file_data": media.url()},
            (MediaKind::Audio, _) => return refuse("Responses takes no audio"),
        },
        _ => object! {"type": "input_text", "text": part.text()},
    };
    Ok(openai::with_mark(written, is_marked, target))
}

/// Reasoning items, the place of the part that followed them, and the id that its item had.
type Thought<'a> = (Vec<Value<'a>>, usize, &'a Text<'a>);

/// OpenAI takes reasoning only together with what followed it, so any other is left out.
fn thoughts<'a>(turn: &'a Turn<'a>) -> Vec<Thought<'a>> {
    let (mut thoughts, mut items, mut parts) = (Vec::new(), Vec::new(), turn.parts.iter().enumerate());
    for part in &turn.parts {
        let Content::Proof(Proof { id, signature, text: next, .. }) = &part.content else { continue };
        // An id alone would name an item that someone else may have stored.
        if signature.is_empty() {
            continue;
        }
        items.push(
            object! {"type": "reasoning", "id": id, "summary": Value::EMPTY_LIST, "encrypted_content": signature},
        );
        let is_next: fn(&Part) -> bool = match next.escaped().split('_').next() {
            Some("rs") => continue,
            Some("msg") => |part| part.text().is_some(),
            Some("fc") => |part| part.is_call(),
            _ => |_| false,
        };
        let items = std::mem::take(&mut items);
        thoughts.extend(parts.find(|(_, part)| is_next(part)).map(|(at, _)| (items, at, next)));
    }
    thoughts
}

/// An item gets an id only after its own reasoning, since OpenAI would look for that.
fn write_turn<'a>(
    turn: &'a Turn<'a>,
    target: &Target,
    input: &mut Vec<Value<'a>>,
    dropped: &mut Dropped,
) -> Result<()> {
    let mut thoughts = thoughts(turn).into_iter().peekable();
    for (at, part) in turn.parts.iter().enumerate() {
        let id = thoughts.next_if(|(_, place, _)| *place == at).map(|(items, _, id)| {
            input.extend(items);
            id
        });
        input.push(match (&part.content, turn.role) {
            (Content::Call(call), _) => {
                object! {"type": "function_call", "id": id, "call_id": &call.id, "name": &call.name, "arguments": &*call.arguments}
            }
            (Content::Proof(_), _) => continue,
            (Content::Text(text), Role::Assistant) if id.is_some() => {
                let content = list([object! {"type": "output_text", "text": text, "annotations": Value::EMPTY_LIST}]);
                object! {"type": "message", "id": id, "status": "completed", "role": "assistant", "content": content}
            }
            (Content::Result(result), _) => {
                let mut output = Value::from(openai::result_text(result));
                let media: Vec<_> = result.parts.iter().filter(|part| part.text().is_none()).collect();
                if part.is_marked || !media.is_empty() {
                    let text = openai::with_mark(object! {"type": "input_text", "text": output}, part.is_marked, target);
                    let media = media.into_iter().map(|part| write_part(part, false, target));
                    output = Value::List([Ok(text)].into_iter().chain(media).collect::<Result<_>>()?);
                }
                object! {"type": "function_call_output", "call_id": &result.id, "output": output}
            }
            (Content::Text(text), Role::Assistant) => {
                dropped.note_if(part.is_marked, "cache_control");
                object! {"role": "assistant", "content": text}
            }
            (Content::Media(_), Role::Assistant) => return refuse("Responses takes no media from the assistant"),
            // Results come first, so the rest is one message.
            (_, role) => {
                let role = if role == Role::System { "system" } else { "user" };
                input.push(object! {"role": role, "content": content(&turn.parts[at..], target)?});
                break;
            }
        });
    }
    Ok(())
}
