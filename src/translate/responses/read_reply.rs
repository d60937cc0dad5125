//! Reads a response, or the events that stream one.

use siphasher::sip::SipHasher13;

use crate::json::{Json, Object, Text};
use crate::loss::{Cause, Result};
use crate::reply::{Answer, Stop};

fn key_of(id: Option<Json>) -> u64 {
    SipHasher13::new().hash(id.map_or("", Json::raw).as_bytes())
}

pub fn read_reply(mut response: Object, answer: &mut Answer) -> Result<()> {
    answer.name_model(response.text("model")?);
    for item in response.objects("output")? {
        answer.follow_reasoning(item.get("id").and_then(Json::text))?;
        read_item(item, answer.new_key(), false, answer)?;
    }
    read_status(response, answer)
}

fn read_status(mut response: Object, answer: &mut Answer) -> Result<()> {
    let stop = match (response.word("status")?, response.inner("incomplete_details")?.word("reason")?) {
        ("completed", _) => Stop::Finished,
        ("incomplete", "max_output_tokens") => Stop::Cap,
        ("incomplete", "content_filter") => Stop::Blocked,
        ("incomplete", other) | (other, _) => return Err(Stop::unknown(other)),
    };
    answer.stop = answer.stop.take().or(Some(stop));
    Ok(())
}

/// An item that `was_streamed` adds only what its deltas lacked.
fn read_item(mut item: Object, key: u64, was_streamed: bool, answer: &mut Answer) -> Result<()> {
    match item.word("type")? {
        "message" | "function_call" if was_streamed => {}
        "message" => {
            for mut part in item.objects("content")? {
                match part.word("type")? {
                    "output_text" => answer.text(&part.required_text("text")?)?,
                    "refusal" => read_refusal(&part.required_text("refusal")?, answer)?,
                    other => return Err(Cause::naming("it has a part of the type {}", other)),
                }
            }
        }
        "function_call" => {
            answer.call(key, item.text("call_id")?, item.required_text("name")?)?;
            answer.arguments(key, &item.text("arguments")?.unwrap_or_default())?;
        }
        "reasoning" => {
            let parts = item.objects("summary")?.into_iter().chain(item.objects("content")?).filter(|_| !was_streamed);
            for (at, mut part) in parts.enumerate() {
                answer.reasoning(&part.required_text("text")?.between(if at == 0 { "" } else { "\n\n" }, ""))?;
            }
            // It ends when the next item begins.
            return answer
                .sign(&item.text("encrypted_content")?.unwrap_or_default(), &item.text("id")?.unwrap_or_default());
        }
        other => return Err(Cause::naming("it has an item of the type {}", other)),
    }
    answer.end_block()
}

fn read_refusal(text: &Text, answer: &mut Answer) -> Result<()> {
    answer.stop = Some(Stop::Blocked);
    answer.text(text)
}

pub fn read_event(mut event: Object, answer: &mut Answer) -> Result<()> {
    let kind = event.word("type")?.strip_prefix("response.").unwrap_or_default();
    if let Some(kind) = kind.strip_suffix(".delta") {
        let (key, delta) = (key_of(event.take("item_id")), event.required_text("delta")?);
        answer.repeats(key);
        return match kind {
            "output_text" => answer.text(&delta),
            "refusal" => read_refusal(&delta, answer),
            "reasoning_summary_text" | "reasoning_text" => answer.reasoning(&delta),
            "function_call_arguments" => answer.arguments(key, &delta),
            other => Err(Cause::naming("it streams {}, which cannot be carried", other)),
        };
    }
    match kind {
        "created" => {
            answer.name_model(event.inner("response")?.text("model")?);
            answer.start();
        }
        "output_item.added" => {
            let mut item = event.inner("item")?;
            answer.follow_reasoning(item.get("id").and_then(Json::text))?;
            if item.word("type")? == "function_call" {
                answer.call(
                    key_of(item.get("id").or(item.get("call_id"))),
                    item.text("call_id")?,
                    item.required_text("name")?,
                )?;
            }
        }
        "output_item.done" => {
            let item = event.inner("item")?;
            let key = key_of(item.get("id").or(item.get("call_id")));
            read_item(item, key, answer.repeats(key), answer)?;
        }
        "reasoning_summary_part.added" if event.count("summary_index")? > Some(0) => {
            answer.reasoning(&Text::of("\n\n"))?
        }
        "completed" | "incomplete" | "failed" => {
            read_status(event.inner("response")?, answer)?;
            answer.has_last_event = true;
        }
        _ => {}
    }
    Ok(())
}
