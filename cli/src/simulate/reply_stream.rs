//! A provider's answer on its way to the gateway, one part at a time.

use std::time::Duration;

use weirgate::sim::Head;

use crate::traffic::{Answer, End, Output, error_body};

/// No answer comes sooner, so that time passes even while every attempt fails.
pub const ROUND_TRIP: Duration = Duration::from_millis(1);

pub enum Part {
    Head(Head),
    Piece(String),
    Last(String),
    Reset,
}

#[derive(Clone, Copy)]
enum Next {
    Head,
    Opener,
    /// The chunks from the first number, up to the second.
    Text(u32, u32),
    End,
    Nothing,
}

pub struct Link {
    pub serial: u64,
    pub pool: usize,
    opened: Duration,
    answer: Answer,
    streams: bool,
    wants_usage: bool,
    stride: Duration,
    next: Next,
}

impl Link {
    pub fn new(
        serial: u64,
        pool: usize,
        opened: Duration,
        answer: Answer,
        streams: bool,
        wants_usage: bool,
        stride: Duration,
    ) -> Self {
        // A plain reply's headers come with its body, so one that breaks has none.
        let is_headless = !streams && answer.output.as_ref().is_some_and(|output| output.end != End::Whole);
        let next = if is_headless { Next::End } else { Next::Head };
        Self { serial, pool, opened, streams: streams && answer.output.is_some(), answer, wants_usage, stride, next }
    }

    pub fn output(&self) -> Option<&Output> {
        self.answer.output.as_ref()
    }

    /// When its next part comes.
    pub fn due(&self) -> Option<Duration> {
        let after = match (self.next, self.output()) {
            (Next::Nothing, _) | (Next::End, Some(Output { end: End::Silence, .. })) => return None,
            (_, None) => Duration::ZERO,
            (Next::Head | Next::Opener, _) if self.streams => Duration::ZERO,
            (Next::Text(_, until), Some(output)) => output.pace.time_of(until - 1),
            (_, Some(output)) => output.duration(),
        };
        Some(self.opened + after.max(ROUND_TRIP))
    }

    pub fn advance(&mut self) -> Part {
        let (part, next) = match (self.next, self.output()) {
            (Next::Head, _) => (Part::Head(self.head()), if self.streams { Next::Opener } else { Next::End }),
            (_, None) => (Part::Last(error_body(self.answer.status)), Next::Nothing),
            (Next::Opener, Some(output)) => (Part::Piece(output.opener()), text_from(0, 1, output)),
            (Next::Text(from, until), Some(output)) if until == output.chunks() && output.end == End::Whole => {
                (Part::Last(output.text(from..until) + &output.ending(self.wants_usage)), Next::Nothing)
            }
            (Next::Text(from, until), Some(output)) => {
                let together = self.stride.div_duration_f64(output.pace.chunk_interval) as u32;
                (Part::Piece(output.text(from..until)), text_from(until, together.max(1), output))
            }
            (Next::End | Next::Nothing, Some(output)) => match (output.end, self.streams) {
                (End::Whole, false) => (Part::Last(output.plain()), Next::Nothing),
                (End::Whole | End::ErrorEvent, true) => (Part::Last(output.ending(self.wants_usage)), Next::Nothing),
                _ => (Part::Reset, Next::Nothing),
            },
        };
        self.next = next;
        part
    }

    fn head(&self) -> Head {
        let kind = if self.streams { "text/event-stream" } else { "application/json" };
        let own = self
            .answer
            .headers
            .iter()
            .map(|(name, value)| (name.to_string().into(), String::from_utf8_lossy(value.as_bytes()).into_owned()));
        Head {
            status: self.answer.status.as_u16(),
            headers: own.chain([("content-type".into(), kind.into())]).collect(),
        }
    }
}

fn text_from(chunk: u32, together: u32, output: &Output) -> Next {
    let until = output.chunks().min(chunk.saturating_add(together));
    if chunk < until { Next::Text(chunk, until) } else { Next::End }
}
