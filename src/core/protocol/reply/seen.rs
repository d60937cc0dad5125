//! What a reply has shown so far, gathered from the values that its JSON holds.

use memchr::memmem;

use super::ending::Ending;
use super::fault::{self, CapComplaint, Error, Fault};
use super::scanner::{Field, Reader};
use super::usage::{Extras, Reported, UsageReader};
use crate::protocol::bedrock;
use crate::protocol::marks::Mark;
use crate::protocol::request::BYTES_PER_TOKEN;
use crate::protocol::tier::Service;
use crate::{Duration, Headers, Usage};

/// A request is known by the last mark that it brings back, so a reply's later marks replace this many earlier ones.
const MAX_MARKS: usize = 16;

/// How one API's replies are written.
pub struct ReplyFormat {
    pub usage: fn() -> Box<dyn UsageReader>,
    /// A stream ends with an event that says so. Otherwise it just stops.
    pub has_last_event: bool,
    /// It may have any form. Only a status or an error object makes one a failure.
    pub is_free_form: bool,
}

#[derive(Debug, Default)]
pub struct Seen {
    is_free_form: bool,
    status: Option<Fault>,
    error: Error,
    pub(super) has_error: bool,
    ending: Ending,
    /// The model has finished, though the connection may still be open.
    pub is_finished: bool,
    /// The choices that have yet to give a reason for finishing.
    pub(super) unfinished: u64,
    /// An event has come that nothing follows.
    pub(super) has_last_event: bool,
    output_pieces: u64,
    output_bytes: u64,
    steps: u64,
    reported: Reported,
    event_has_usage: bool,
    event_has_choice: bool,
    event_searches: u64,
    /// Set once a stored response has given its id.
    pub response: Option<Mark>,
    /// Its other marks, until they are taken.
    pub marks: Vec<Mark>,
}

impl Seen {
    pub(super) fn new(format: &ReplyFormat, status: u16, headers: &Headers) -> Seen {
        let by_bedrock = || Fault::of_status(bedrock::status_of(headers.get("x-amzn-errortype")?)?);
        let status = Fault::of_status(status).map(|fault| by_bedrock().unwrap_or(fault));
        let reported = Reported::new((format.usage)(), Service::in_headers(headers));
        Seen { is_free_form: format.is_free_form, status, unfinished: 1, reported, ..Seen::default() }
    }

    /// Openers and pings are not output.
    pub fn has_output(&self) -> bool {
        self.output_pieces > 0
    }

    /// Grows with each output, and with each event that opens or closes a part of the answer.
    pub fn progress(&self) -> u64 {
        self.output_pieces + self.steps
    }

    pub fn output_estimate(&self) -> u64 {
        self.output_pieces.max(self.output_bytes.div_ceil(BYTES_PER_TOKEN))
    }

    pub fn usage(&self) -> Option<Usage> {
        self.reported.usage()
    }

    pub fn extras(&self) -> Extras {
        self.reported.extras
    }

    /// The status refused the request, so the model never ran.
    pub fn is_rejection(&self) -> bool {
        self.status.is_some()
    }

    /// Whether the model stopped for a reason that leaves its answer as good as the next would be.
    pub fn has_sound_ending(&self) -> bool {
        self.ending == Ending::Sound
    }

    pub fn fault(&self) -> Option<Fault> {
        match self.status {
            Some(status) => Some(status.refined(self.error.fault)),
            None if self.has_error => Some(self.error.fault.unwrap_or(Fault::Provider)),
            None => (self.ending == Ending::Broken).then_some(Fault::Provider),
        }
    }

    /// From the body; see `limits::retry_after` for the headers.
    pub fn retry_delay(&self) -> Option<Duration> {
        self.error.delay
    }

    pub fn cap_complaint(&self) -> CapComplaint {
        self.error.of_cap
    }

    /// Returns whether the event carried usage and nothing else.
    pub(super) fn end_event(&mut self) -> bool {
        let has_choice = std::mem::take(&mut self.event_has_choice);
        self.event_searches = 0;
        std::mem::take(&mut self.event_has_usage) && !has_choice && !self.has_error
    }

    fn finish_choice(&mut self, reason: &[u8]) {
        self.ending = self.ending.max(Ending::of(reason));
        self.unfinished = self.unfinished.saturating_sub(1);
        self.is_finished |= self.unfinished == 0;
    }

    fn note_mark(&mut self, text: &[u8]) {
        self.marks.truncate(MAX_MARKS - 1);
        self.marks.insert(0, Mark::of(text));
    }

    /// Each event that lists searches lists them all.
    fn count_search(&mut self) {
        self.event_searches += 1;
        self.reported.extras.searches = self.reported.extras.searches.max(self.event_searches);
    }

    fn note_event_type(&mut self, name: &[u8]) {
        match name {
            b"error" | b"response.failed" => self.has_error = true,
            b"message_stop" | b"response.completed" | b"response.incomplete" => {
                (self.is_finished, self.has_last_event) = (true, true);
            }
            b"response.created" | b"response.queued" | b"response.in_progress" => {}
            // A hosted tool is at work, as in `response.web_search_call.searching`.
            _ if !name.ends_with(b".delta") && memmem::find(name, b"_call.").is_some() => self.output_pieces += 1,
            _ => self.steps += u64::from(name.starts_with(b"response.") || name.starts_with(b"content_block_")),
        }
    }
}

impl Reader for Seen {
    fn enters(&mut self, path: &[Field]) -> bool {
        use Field::*;
        self.event_has_choice |= matches!(path, [Choices]);
        match path {
            // Not every server puts its error into an object of that name.
            [] => self.is_rejection(),
            [Usage | Error] | [Response, Usage | Error] | [Message | Choices | Extension, Usage] => true,
            [_, Usage] => self.is_free_form,
            _ => false,
        }
    }

    fn object(&mut self, path: &[Field], json: &[u8]) {
        if path.last() == Some(&Field::Usage) {
            self.event_has_usage = true;
            self.reported.read(json);
        } else {
            (self.has_error, self.error) = (true, fault::read_error(json, self.status));
        }
    }

    fn string(&mut self, path: &[Field], prefix: &[u8], length: usize) {
        use Field::*;
        match path {
            [Id] | [Response, Id] if prefix.starts_with(b"resp") => self.response = Some(Mark::of(prefix)),
            [.., Item | Output, Id] if prefix.starts_with(b"rs_") => self.note_mark(prefix),
            [.., Sealed] if length > 0 => self.note_mark(prefix),
            _ => {}
        }
        let output_bytes = match (path, prefix) {
            (_, b"") | ([Choices, _, Role], _) => return,
            ([Type], name) => return self.note_event_type(name),
            ([Error], _) => return self.has_error = true,
            ([_, BlockReason], _) => {
                return (self.is_finished, self.ending) = (true, self.ending.max(Ending::Doubtful));
            }
            // vLLM's `stop_reason` within a choice is the stop string that it met.
            ([_, FinishReason] | [Delta, StopReason] | [StopReason], reason) => return self.finish_choice(reason),
            ([.., IncompleteDetails, Reason], reason) => return self.ending = self.ending.max(Ending::of(reason)),
            ([ServiceTier] | [Response, ServiceTier], name) => return self.reported.extras.service.note_tier(name),
            ([Output, Type] | [Response, Output, Type], b"web_search_call") | ([Candidates, _, SearchQueries], _) => {
                return self.count_search();
            }
            ([Code], _) => return self.error.fault = str::from_utf8(prefix).ok().and_then(Fault::of_code),
            _ if self.is_rejection() => return,
            ([Choices, Delta | Message, ..] | [Delta] | [Delta | Content | Choices, Text], _)
            | ([Output, Content, Text] | [Candidates, Content, Parts, Text], _) => length,
            ([Message, Content | Text] | [Response | Text | Content], _) if self.is_free_form => length,
            // Images and signatures are output, but their length says nothing of tokens.
            ([Candidates, Content, Parts, ..], _) => 0,
            _ => return,
        };
        self.output_pieces += 1;
        self.output_bytes += output_bytes as u64;
    }

    fn count(&mut self, key: Field, so_far: u32) {
        let usage = self.reported.edit();
        *(if key == Field::PromptCount { &mut usage.input } else { &mut usage.output }) = so_far.into();
    }
}
