//! Rewrites a reply for a caller of another protocol or another host, as it comes.

use weirgate_translate::{Cause, Envelope, Json, ReplyHead, ReplyTerms, ReplyTranslator, Usage};

use super::fault::{self, Fault};
use super::seen::Seen;
use super::source::Source;
use crate::protocol::bedrock::{self, frames};
use crate::protocol::vendor::{ApiError, Vendor};
use crate::{Duration, Headers, Held, Instant, Memory};

/// A model can reason for minutes with nothing to show this caller, and load balancers drop a silent connection.
const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(10);

/// The form in which the caller reads a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sink {
    Whole,
    Events,
    /// Gemini's, whose SDKs take neither comments nor names.
    BareEvents,
    /// Gemini's other stream: one JSON list.
    List,
    Frames,
}

/// What a request that was changed on its way needs done to its reply.
#[derive(Clone, Debug)]
pub struct RelayTerms {
    pub vendor: &'static Vendor,
    pub sink: Sink,
    /// With the name of the provider's protocol. `None` if only the host differs.
    pub translation: Option<(ReplyTerms, &'static str)>,
}

impl RelayTerms {
    pub fn streams(&self) -> bool {
        self.sink != Sink::Whole
    }
}

enum State {
    Going,
    Finished,
    /// The caller has yet to be told.
    Failed(ApiError),
    Closed,
}

pub struct Relay {
    vendor: &'static Vendor,
    source: Source,
    sink: Sink,
    translator: Option<(Box<ReplyTranslator>, &'static str)>,
    /// As the caller's SDK knows it. Set if the provider has refused the request.
    rejection: Option<u16>,
    state: State,
    out: Vec<u8>,
    has_events: bool,
    last_sent: Instant,
    held: Held,
}

impl Relay {
    /// `None` if this reply can pass as it is.
    pub fn new(terms: RelayTerms, head: ReplyHead, status: u16, headers: &Headers, now: Instant) -> Option<Relay> {
        let rejection = match headers.get("x-amzn-errortype").and_then(bedrock::status_of).unwrap_or(status) {
            200 => None,
            ..400 => Some(502),
            529 if terms.translation.is_some() || terms.vendor == &bedrock::VENDOR => Some(503),
            status => Some(status),
        };
        let source = if rejection.is_some() { Source::Whole(Vec::new()) } else { Source::of(headers) };
        let is_alike = matches!(
            (&source, terms.sink),
            (Source::Whole(_), _) | (Source::Events(..), Sink::Events) | (Source::Frames(_), Sink::Frames)
        );
        (terms.translation.is_some() || rejection.is_some() || !is_alike).then(|| Relay {
            vendor: terms.vendor,
            source,
            sink: if rejection.is_some() { Sink::Whole } else { terms.sink },
            translator: terms.translation.map(|(terms, name)| (Box::new(ReplyTranslator::new(terms, head)), name)),
            rejection,
            state: State::Going,
            out: Vec::new(),
            has_events: false,
            last_sent: now,
            held: Held::default(),
        })
    }

    pub fn status(&self) -> u16 {
        self.rejection.unwrap_or(200)
    }

    pub fn media_type(&self) -> &'static str {
        match self.sink {
            Sink::Whole | Sink::List => "application/json",
            Sink::Events | Sink::BareEvents => "text/event-stream; charset=utf-8",
            Sink::Frames => frames::MEDIA_TYPE,
        }
    }

    /// Otherwise it has nothing for the caller until the reply has ended.
    pub fn streams(&self) -> bool {
        self.sink != Sink::Whole
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.state, State::Failed(_) | State::Closed)
    }

    /// `seen` has been given this piece already.
    pub fn feed(&mut self, piece: &[u8], is_last: bool, seen: &Seen, memory: &Memory) {
        if !matches!(self.state, State::Going) {
            return;
        }
        let (mut source, mut result) = (std::mem::take(&mut self.source), Ok(()));
        let is_whole = matches!(source, Source::Whole(_));
        let read = source.feed(piece, is_last, &mut |data| {
            if result.is_ok() {
                result = self.relay(data, is_whole, seen);
            }
        });
        let bytes = source.bytes() + self.out.len() + self.translator.as_ref().map_or(0, |(it, _)| it.bytes());
        self.source = source;
        let result = result.and_then(|()| read.map_err(broken)).and_then(|()| {
            self.held = Held::default();
            self.held = memory.hold(bytes).ok_or_else(|| broken("the gateway has no memory left for it"))?;
            self.end(is_last, seen)
        });
        if let Err(error) = result {
            (self.state, self.source, self.held) = (State::Failed(error), Source::default(), Held::default());
        }
    }

    fn relay(&mut self, data: &[u8], is_whole: bool, seen: &Seen) -> Result<(), ApiError> {
        // The fault may be that of a later event in the same piece.
        let said = (seen.fault().is_some() || self.rejection.is_some()).then(|| fault::read_message(data)).flatten();
        if said.is_some() || self.rejection.is_some() {
            return Err(self.error(said, seen));
        }
        let Some((translator, _)) = &mut self.translator else {
            let mut event = Envelope::open(data).ok();
            let name = event.as_mut().and_then(|event| event.take("type")).and_then(Json::word);
            self.write(name.ok_or_else(|| broken("one of its events is malformed"))?, data);
            return Ok(());
        };
        let read = if is_whole { translator.read_whole(data) } else { translator.read_event(data) };
        self.write_translated();
        read.map_err(untranslated)
    }

    fn end(&mut self, is_last: bool, seen: &Seen) -> Result<(), ApiError> {
        if !is_last && !self.translator.as_ref().is_some_and(|(it, _)| it.has_last_event()) {
            return Ok(());
        }
        if seen.fault().is_some() {
            return Err(self.error(None, seen));
        }
        let usage = seen.usage().map(|it| Usage {
            input: it.input,
            cache_read: it.cache_read,
            cache_write: it.cache_write,
            output: it.output,
            reasoning: seen.extras().reasoning,
        });
        match &mut self.translator {
            Some((translator, _)) => translator.finish(usage).map_err(untranslated)?,
            None if !seen.has_last_event => return Err(broken("it ended before its answer did")),
            None => {}
        }
        self.write_translated();
        self.out.extend((self.sink == Sink::List).then_some(b']'));
        self.state = State::Finished;
        Ok(())
    }

    /// The provider's own error, with the message and the code that it `said`.
    fn error(&self, said: Option<(String, String)>, seen: &Seen) -> ApiError {
        let status = self.rejection.unwrap_or(match seen.fault() {
            Some(Fault::RateLimit | Fault::QuotaSpent) => 429,
            Some(Fault::Request | Fault::TooLarge) => 400,
            Some(Fault::Overload) => 503,
            _ => 500,
        });
        let (mut message, mut code) =
            said.unwrap_or_else(|| ("The provider failed, and gave no cause.".into(), String::new()));
        if seen.fault() == Some(Fault::QuotaSpent) {
            code = "insufficient_quota".into();
        }
        if let Some((_, protocol)) = self.translator.as_ref().filter(|_| status == 400) {
            message += &format!(" (Weirgate translated this request to {protocol}.)");
        }
        ApiError { status, message, code: code.into(), retry_in: seen.retry_delay() }
    }

    fn write_translated(&mut self) {
        for event in self.translator.as_mut().map(|(it, _)| it.take_events()).unwrap_or_default() {
            self.write(event.name, event.data.as_bytes());
        }
    }

    fn write(&mut self, name: &str, data: &[u8]) {
        let (start, end): (&[u8], &[u8]) = match self.sink {
            Sink::Frames => return self.out.extend(frames::chunk(data)),
            Sink::Whole => (b"", b""),
            Sink::List => (if std::mem::replace(&mut self.has_events, true) { b",\n" } else { b"[" }, b""),
            Sink::BareEvents => (b"data: ", b"\r\n\r\n"),
            Sink::Events => (b"data: ", b"\n\n"),
        };
        if !name.is_empty() {
            self.out.extend([b"event: ", name.as_bytes(), b"\n"].concat());
        }
        // Valid JSON has a line end only as white space.
        let on_one_line = data.iter().map(|byte| if b"\r\n".contains(byte) { &b' ' } else { byte });
        self.out.extend(start.iter().chain(on_one_line).chain(end));
    }

    /// What makes the caller's SDK raise, after the bytes that have been taken.
    pub fn error_event(&self, error: &ApiError) -> Vec<u8> {
        match self.sink {
            Sink::Whole => self.vendor.error_body(error),
            Sink::List => {
                [if self.has_events { b",\n" } else { &b"["[..] }, &self.vendor.error_body(error), b"]"].concat()
            }
            _ => self.vendor.error_event(error),
        }
    }

    /// For a reply of which the caller has seen nothing: its failure, if it has failed, as a status and a body.
    pub fn take_failure(&mut self) -> Option<(u16, Vec<u8>)> {
        let State::Failed(error) = &self.state else { return None };
        let whole = (error.status, self.vendor.error_body(error));
        (self.state, self.out) = (State::Closed, Vec::new());
        Some(whole)
    }

    /// The bytes that are ready for the caller.
    pub fn take(&mut self, now: Instant) -> Vec<u8> {
        if let State::Failed(error) = &self.state {
            self.out.extend(self.error_event(error));
            self.state = State::Closed;
        }
        if self.out.is_empty() && matches!(self.state, State::Going) && now >= self.last_sent + KEEP_ALIVE_AFTER {
            match self.sink {
                Sink::Events => self.out.extend(b":\n"),
                Sink::BareEvents | Sink::List => self.out.push(b'\n'),
                Sink::Whole | Sink::Frames => {}
            }
        }
        if !self.out.is_empty() {
            self.last_sent = now;
        }
        std::mem::take(&mut self.out)
    }
}

fn broken(cause: &str) -> ApiError {
    let message = format!("Weirgate: bad_reply. The provider's reply cannot be passed on, because {cause}.");
    ApiError { status: 502, message, code: "bad_reply".into(), retry_in: None }
}

fn untranslated(cause: Cause) -> ApiError {
    broken(&cause.0)
}
