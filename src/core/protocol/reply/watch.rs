//! Follows a reply's bytes, whole or in events, and hides a usage event that the caller did not ask for.

use serde::de::IgnoredAny;

use super::scanner::ReplyScanner;
use super::seen::{ReplyFormat, Seen};
use super::source::has_media_type;
use super::sse::{Piece, Splitter};
use crate::Headers;
use crate::protocol::bedrock::frames::{self, FrameReader};
use crate::protocol::marks::Mark;

/// A usage event is a few hundred bytes, so a longer event is passed on without waiting for its end.
pub(super) const MAX_HELD_BYTES: usize = 16 * 1024;

#[derive(Debug)]
pub struct Watch {
    framing: Framing,
    scanner: ReplyScanner,
    seen: Seen,
    /// It is a 200, whose body must be a document or events.
    promises_answer: bool,
    promises_last_event: bool,
    /// A byte has come that is not blank. Providers send blank lines to keep a connection open.
    has_content: bool,
    /// Set while the usage event, which the caller did not ask for, is still to be removed.
    hider: Option<Hider>,
}

#[derive(Debug)]
enum Framing {
    Events(Splitter),
    Frames(FrameReader),
    Json,
    /// Compressed, although the provider was not offered that; or audio, an image or the like.
    Opaque,
}

#[derive(Debug, Default)]
struct Hider {
    held: Vec<u8>,
    /// The start of this event has gone to the caller already.
    is_released: bool,
    dropped_last: bool,
}

impl Watch {
    pub fn new(format: &ReplyFormat, status: u16, headers: &Headers, hides_usage: bool) -> Watch {
        let framing = if headers.get("content-encoding").is_some_and(|coding| !coding.eq_ignore_ascii_case(b"identity"))
        {
            Framing::Opaque
        } else if has_media_type(headers, "text/event-stream") {
            Framing::Events(Splitter::default())
        } else if !format.is_free_form && has_media_type(headers, frames::MEDIA_TYPE) {
            Framing::Frames(FrameReader::default())
        } else if format.is_free_form && headers.text("content-type").is_some_and(|kind| !kind.contains("json")) {
            Framing::Opaque
        } else {
            Framing::Json
        };
        let seen = Seen::new(format, status, headers);
        let (promises_answer, has_last_event) = (status == 200 && !format.is_free_form, format.has_last_event);
        let hider = (hides_usage && matches!(framing, Framing::Events(_))).then(Hider::default);
        Watch {
            framing,
            scanner: ReplyScanner::default(),
            seen,
            promises_answer,
            promises_last_event: has_last_event,
            has_content: false,
            hider,
        }
    }

    pub fn has_content(&self) -> bool {
        self.has_content
    }

    /// For a request that asks for this many answers. One of them can finish long before the others.
    pub fn of_choices(mut self, choices: u64) -> Watch {
        self.seen.unfinished = choices;
        self
    }

    pub fn seen(&self) -> &Seen {
        &self.seen
    }

    /// Those that have come since they were last taken.
    pub fn take_marks(&mut self) -> Vec<Mark> {
        std::mem::take(&mut self.seen.marks)
    }

    /// Whether its output can be told from its other bytes.
    pub fn is_readable(&self) -> bool {
        !matches!(self.framing, Framing::Opaque)
    }

    /// Whether an error event has come, and has been read whole.
    pub fn has_failed_event(&self) -> bool {
        match &self.framing {
            Framing::Events(splitter) => self.seen.has_error && !splitter.is_in_event(),
            Framing::Frames(_) => self.seen.has_error,
            Framing::Json | Framing::Opaque => false,
        }
    }

    /// For a reply that could not be passed on, though it reports no error itself.
    pub fn fail(&mut self) {
        self.seen.has_error |= !self.seen.is_rejection();
    }

    /// Whether the events so far neither end the answer nor say why not. SDKs take such a stream for a whole one.
    pub fn lacks_ending(&self) -> bool {
        self.promises_answer
            && matches!(self.framing, Framing::Events(_) | Framing::Frames(_))
            && !self.seen.is_finished
            && self.seen.fault().is_none()
    }

    /// Whether `body`, which is all that has passed, lacks nothing. `is_closed` means that no more will come.
    pub fn is_whole(&self, body: &[u8], is_closed: bool, is_stream: bool) -> bool {
        let Seen { is_finished, has_last_event, .. } = self.seen;
        match &self.framing {
            Framing::Events(splitter) if splitter.is_in_event() => {
                is_closed && (has_last_event || splitter.is_at_done()) && body.trim_ascii_end().ends_with(b"[DONE]")
            }
            Framing::Events(_) => has_last_event || !self.promises_last_event && is_finished && is_closed,
            Framing::Frames(reader) => has_last_event && !reader.is_in_frame(),
            Framing::Json => (is_finished || !is_stream) && serde_json::from_slice::<IgnoredAny>(body).is_ok(),
            Framing::Opaque => false,
        }
    }

    /// What must come before an event of our own. `None` if this reply cannot carry one.
    pub fn event_break(&self) -> Option<&'static str> {
        let splitter = match &self.framing {
            Framing::Events(splitter) => splitter,
            Framing::Frames(reader) => return (!reader.is_in_frame()).then_some(""),
            Framing::Json | Framing::Opaque => return None,
        };
        let caller_is_in_event = self.hider.as_ref().map_or(splitter.is_in_event(), |hider| hider.is_released);
        Some(if caller_is_in_event { "\n\n" } else { "" })
    }

    /// Reads the next bytes. Returns what to send in their place, if they may not pass as they are.
    pub fn feed(&mut self, chunk: &[u8], is_last: bool) -> Option<Vec<u8>> {
        self.has_content = self.has_content || !chunk.trim_ascii_start().is_empty();
        let splitter = match &mut self.framing {
            Framing::Events(splitter) => splitter,
            Framing::Frames(reader) => {
                let read = reader.feed(chunk, &mut |event| {
                    self.scanner.feed(event, &mut self.seen);
                    self.scanner.restart();
                    self.seen.end_event();
                });
                self.seen.has_error |= read.is_err();
                return None;
            }
            Framing::Json => {
                self.scanner.feed(chunk, &mut self.seen);
                self.seen.has_error |=
                    is_last && self.promises_answer && (!self.has_content || self.scanner.is_in_value());
                return None;
            }
            Framing::Opaque => return None,
        };
        let mut passing = Passing { chunk, decided: 0, rewritten: None };
        let mut rest = chunk;
        while let Some(piece) = splitter.next(&mut rest) {
            let end = chunk.len() - rest.len();
            match (piece, &mut self.hider) {
                (Piece::Data(data), _) => self.scanner.feed(data, &mut self.seen),
                (Piece::Done, _) => (self.seen.is_finished, self.seen.has_last_event) = (true, true),
                (Piece::ErrorName, _) => self.seen.has_error = true,
                (Piece::EventEnd, hider) => {
                    self.scanner.restart();
                    // With no empty line before it, `[DONE]` is part of the usage event, and must not go with it.
                    let is_only_usage = self.seen.end_event() && !splitter.has_met_done();
                    if let Some(hider) = hider {
                        hider.dropped_last = !std::mem::take(&mut hider.is_released) && is_only_usage;
                        passing.decide(&mut hider.held, end, !hider.dropped_last);
                    }
                }
                (Piece::LateLineFeed, Some(hider)) => passing.decide(&mut hider.held, end, !hider.dropped_last),
                (Piece::LateLineFeed | Piece::Other, _) => {}
            }
        }
        let hider = self.hider.as_mut()?;
        let tail = chunk.get(passing.decided..).unwrap_or_default();
        if is_last || splitter.has_met_done() || hider.is_released || hider.held.len() + tail.len() > MAX_HELD_BYTES {
            hider.is_released = splitter.is_in_event();
            passing.decide(&mut hider.held, chunk.len(), true);
        } else if !tail.is_empty() {
            passing.rewrite();
            hider.held.extend_from_slice(tail);
        }
        passing.rewritten
    }
}

/// The part of one chunk that goes to the caller. Nothing is copied while all of it does.
struct Passing<'a> {
    chunk: &'a [u8],
    decided: usize,
    rewritten: Option<Vec<u8>>,
}

impl Passing<'_> {
    fn rewrite(&mut self) -> &mut Vec<u8> {
        self.rewritten.get_or_insert_with(|| self.chunk.get(..self.decided).unwrap_or_default().to_vec())
    }

    /// Keeps or drops what was `held`, together with the chunk up to `end`.
    fn decide(&mut self, held: &mut Vec<u8>, end: usize, keeps: bool) {
        let bytes = self.chunk.get(self.decided..end).unwrap_or_default();
        if !keeps {
            self.rewrite();
        } else if self.rewritten.is_some() || !held.is_empty() {
            self.rewrite().extend(held.iter().chain(bytes));
        }
        held.clear();
        self.decided = end;
    }
}
