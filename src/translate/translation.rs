//! One request's way to another protocol, and its reply's way back.

use crate::codecs::codec;
use crate::json::{Json, Object, Value, document};
use crate::loss::{Dropped, Result, refuse};
use crate::protocol::Protocol;
use crate::reply::{Answer, Event, ReplyHead, ReplyTerms, Usage};
use crate::request::{Target, history};

#[derive(Debug)]
pub struct Translated {
    pub body: String,
    pub dropped: Dropped,
    pub reply: ReplyTerms,
}

pub fn translate(caller: Protocol, body: &[u8], target: &Target) -> Result<Translated> {
    let mut request = (codec(caller).read_request)(Object::in_request(body)?)?;
    let renamed = history::repair(&mut request, target)?;
    request.cap = target.cap.or(request.cap);
    let mut dropped = std::mem::take(&mut request.dropped);
    let mut written = (codec(target.protocol).write_request)(&request, target, &mut dropped)?;
    let tier_field = if target.protocol == Protocol::Gemini { "serviceTier" } else { "service_tier" };
    written.add(tier_field, target.service_tier.as_deref().into());
    written.add("priority", target.priority.map(|it| Value::Raw(it.to_string().into())).into());
    let (provider, audience) = (target.protocol, target.audience.clone());
    let (shows_reasoning, hides_usage) = (request.shows_reasoning, request.hides_usage);
    let reply = ReplyTerms { caller, provider, audience, renamed, shows_reasoning, hides_usage };
    Ok(Translated { body: written.to_json(body.len() + body.len() / 8), dropped, reply })
}

/// For a conversation that was answered elsewhere for a while, and now goes untranslated.
pub fn remove_seals(protocol: Protocol, body: &[u8], dropped: &mut Dropped) -> Result<String> {
    Ok((codec(protocol).remove_seals)(Object::in_document(body)?, dropped)?.to_json(body.len()))
}

/// Is given a provider's events or its whole reply, and writes the caller's. An error ends it.
pub struct ReplyTranslator {
    provider: Protocol,
    answer: Answer,
}

impl ReplyTranslator {
    pub fn new(terms: ReplyTerms, head: ReplyHead) -> ReplyTranslator {
        let writer = codec(terms.caller).reply_writer;
        ReplyTranslator { provider: terms.provider, answer: Answer::new(terms, head, writer) }
    }

    /// `data` is that of one event.
    pub fn read_event(&mut self, data: &[u8]) -> Result<()> {
        match data.trim_ascii() {
            _ if self.answer.has_last_event => {}
            b"" => {}
            b"[DONE]" => self.answer.has_last_event = true,
            data => (codec(self.provider).read_event)(Object::in_document(data)?, &mut self.answer)?,
        }
        Ok(())
    }

    pub fn read_whole(&mut self, body: &[u8]) -> Result<()> {
        // Gemini streams as a list, unless it is asked for events.
        let list = Some(document(body)?).filter(|it| it.trim_start().starts_with('['));
        match list.and_then(Json::parse).and_then(Json::objects).filter(|_| self.provider == Protocol::Gemini) {
            Some(chunks) => {
                chunks.into_iter().try_for_each(|it| (codec(self.provider).read_event)(it, &mut self.answer))?
            }
            None => (codec(self.provider).read_reply)(Object::in_document(body)?, &mut self.answer)?,
        }
        self.answer.has_last_event = true;
        Ok(())
    }

    /// Whether `finish` need not wait for the connection to close.
    pub fn has_last_event(&self) -> bool {
        self.answer.has_last_event
    }

    /// Call once, when the provider has no more to say.
    pub fn finish(&mut self, usage: Option<Usage>) -> Result<()> {
        // Gemini has no last event, and some servers of Chat leave theirs out.
        let needs_last_event = matches!(self.provider, Protocol::Messages | Protocol::Responses);
        if !self.answer.has_last_event && (needs_last_event || self.answer.stop.is_none()) {
            return refuse("it ended before its answer did");
        }
        self.answer.finish(usage)
    }

    /// Those that have been written since they were last taken. A plain reply is one.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.answer.out.events)
    }

    /// How much of the answer it keeps.
    pub fn bytes(&self) -> usize {
        self.answer.bytes
    }
}
