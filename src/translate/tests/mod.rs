//! Exchanges written for these tests, in plain JSON.

mod losses;
mod round_trips;
mod traps;

use serde_json::{Value, json};

use crate::Protocol::{self, Chat, Gemini, Messages, Responses};
use crate::{Cause, Event, Model, ReplyHead, ReplyTerms, ReplyTranslator, Target, Text, Translated, Usage, translate};

const USAGE: Usage = Usage { input: 10, cache_read: 200, cache_write: 30, output: 7, reasoning: 2 };

fn target(protocol: Protocol, name: &str) -> Target {
    let model = Model::named(name);
    Target {
        protocol,
        name: name.into(),
        model,
        audience: format!("{protocol:?} {name}"),
        streams: false,
        cap: None,
        cap_field: "max_tokens",
        takes_stream_options: true,
        is_openai: model.family == crate::Family::Gpt,
        is_picky: false,
        is_cloud: false,
        service_tier: None,
        priority: None,
    }
}

/// A model of each protocol's own vendor.
fn usual(protocol: Protocol) -> Target {
    match protocol {
        Chat => target(Chat, "gpt-4.1"),
        Responses => target(Responses, "gpt-5.6"),
        Messages => target(Messages, "claude-sonnet-4-5"),
        Gemini => target(Gemini, "gemini-3-flash"),
    }
}

fn translated(caller: Protocol, body: &Value, target: &Target) -> Result<Translated, Cause> {
    translate(caller, body.to_string().as_bytes(), target)
}

/// What a provider of that protocol is sent.
fn sent(caller: Protocol, body: &Value, provider: Protocol) -> Value {
    sent_to(caller, body, &usual(provider))
}

fn sent_to(caller: Protocol, body: &Value, target: &Target) -> Value {
    serde_json::from_str(&translated(caller, body, target).unwrap().body).unwrap()
}

fn cause(caller: Protocol, body: &Value, provider: Protocol) -> String {
    translated(caller, body, &usual(provider)).unwrap_err().0
}

fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

fn hello(protocol: Protocol) -> Value {
    match protocol {
        Chat | Messages => json!({"max_tokens": 4000, "messages": [{"role": "user", "content": "Hi"}]}),
        Responses => json!({"input": "Hi", "store": false}),
        Gemini => json!({"contents": [{"parts": [{"text": "Hi"}]}]}),
    }
}

fn terms(caller: Protocol, provider: Protocol) -> ReplyTerms {
    ReplyTerms {
        shows_reasoning: caller != Chat,
        hides_usage: false,
        ..translated(caller, &hello(caller), &usual(provider)).unwrap().reply
    }
}

fn translator(terms: ReplyTerms, streams: bool) -> ReplyTranslator {
    ReplyTranslator::new(terms, ReplyHead { nonce: 7, unix_seconds: 1, model: Text::of("m"), streams })
}

fn relay(terms: ReplyTerms, events: &[String], streams: bool) -> Result<Vec<Event>, Cause> {
    let mut translator = translator(terms, streams);
    events.iter().try_for_each(|event| translator.read_event(event.as_bytes()))?;
    translator.finish(Some(USAGE)).map(|()| translator.take_events())
}

/// The events that the caller gets for a provider's.
fn streamed(caller: Protocol, provider: Protocol, events: &[Value]) -> Result<Vec<Value>, Cause> {
    let events = relay(terms(caller, provider), &events.iter().map(Value::to_string).collect::<Vec<_>>(), true)?;
    Ok(events.iter().filter_map(|event| serde_json::from_str(&event.data).ok()).collect())
}

fn answer_with(terms: ReplyTerms, reply: &Value) -> Result<Value, Cause> {
    let mut translator = translator(terms, false);
    translator.read_whole(reply.to_string().as_bytes())?;
    translator.finish(Some(USAGE))?;
    Ok(serde_json::from_str(&translator.take_events()[0].data).unwrap())
}

/// What the caller gets for a provider's plain reply.
fn answer(caller: Protocol, provider: Protocol, reply: &Value) -> Value {
    answer_with(terms(caller, provider), reply).unwrap()
}
