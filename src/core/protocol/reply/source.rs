//! Cuts a reply's bytes into whole events, for a reader that must have each at once.

use super::sse::{Piece, Splitter};
use crate::Headers;
use crate::protocol::bedrock::frames::{self, FrameReader};

/// Of one event, or of a plain reply. An answer of 128,000 tokens is about one megabyte.
const MAX_BYTES: usize = 16 << 20;

pub enum Source {
    Whole(Vec<u8>),
    /// With the data of the event that is being read.
    Events(Splitter, Vec<u8>),
    Frames(FrameReader),
}

impl Default for Source {
    fn default() -> Source {
        Source::Whole(Vec::new())
    }
}

pub fn has_media_type(headers: &Headers, name: &str) -> bool {
    headers
        .get("content-type")
        .and_then(|it| it.get(..name.len()))
        .is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes()))
}

impl Source {
    pub fn of(headers: &Headers) -> Source {
        match (has_media_type(headers, "text/event-stream"), has_media_type(headers, frames::MEDIA_TYPE)) {
            (true, _) => Source::Events(Splitter::default(), Vec::new()),
            (_, true) => Source::Frames(FrameReader::default()),
            _ => Source::default(),
        }
    }

    /// How many it holds.
    pub fn bytes(&self) -> usize {
        match self {
            Source::Whole(bytes) | Source::Events(_, bytes) => bytes.len(),
            Source::Frames(reader) => reader.bytes(),
        }
    }

    /// Calls `each` with the data of each event, or once with the whole body. The error reads on from "because".
    pub fn feed(&mut self, mut piece: &[u8], is_last: bool, each: &mut dyn FnMut(&[u8])) -> Result<(), &'static str> {
        match self {
            Source::Frames(reader) => reader.feed(piece, each).map_err(|_| "one of its frames is damaged")?,
            Source::Whole(body) => {
                body.extend_from_slice(piece);
                if is_last && body.len() <= MAX_BYTES {
                    each(&std::mem::take(body));
                }
            }
            Source::Events(splitter, data) => {
                let mut end_event = |data: &mut Vec<u8>| {
                    // `[DONE]` may follow an event with no empty line between them.
                    let (json, done) =
                        data.trim_ascii().strip_suffix(b"[DONE]").map_or((&data[..], false), |it| (it, true));
                    let events = [json.trim_ascii(), if done { b"[DONE]" } else { b"" }];
                    events.into_iter().filter(|event| !event.is_empty()).for_each(&mut *each);
                    data.clear();
                };
                while let Some(next) = splitter.next(&mut piece) {
                    match next {
                        Piece::Data(more) => data.extend_from_slice(more),
                        Piece::EventEnd | Piece::Done => end_event(data),
                        _ => {}
                    }
                }
                if is_last && splitter.is_at_done() {
                    end_event(data);
                }
            }
        }
        if self.bytes() > MAX_BYTES { Err("it has a part of over 16 MiB") } else { Ok(()) }
    }
}
