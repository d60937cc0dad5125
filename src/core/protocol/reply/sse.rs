//! Splits server-sent events as their bytes arrive, in constant memory.

use memchr::memchr2;

const DATA: &[u8] = b"data:";
const DONE: [&[u8]; 2] = [b"data: [DONE]", b"data:[DONE]"];
/// Enough to tell `data: [DONE]` and `event: error` from anything longer.
const HEAD_BYTES: usize = 16;

#[derive(Debug, PartialEq)]
pub enum Piece<'a> {
    /// Part of an event's data.
    Data(&'a [u8]),
    /// `data: [DONE]`.
    Done,
    /// `event: error`.
    ErrorName,
    EventEnd,
    /// The second half of a CRLF that ended the event before.
    LateLineFeed,
    Other,
}

#[derive(Debug, Default)]
pub struct Splitter {
    head: [u8; HEAD_BYTES],
    line_length: usize,
    after_carriage_return: bool,
    is_in_event: bool,
    has_met_done: bool,
}

impl Splitter {
    pub fn is_in_event(&self) -> bool {
        self.is_in_event
    }

    /// Whether the line so far is `data: [DONE]`, which some servers never close.
    pub fn is_at_done(&self) -> bool {
        self.head.get(..self.line_length).is_some_and(|line| DONE.contains(&line))
    }

    /// Whether any line has begun that way, whatever followed.
    pub fn has_met_done(&self) -> bool {
        self.has_met_done
    }

    /// Takes the next piece from the front of `input`.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Piece<'a>> {
        let (&first, rest) = input.split_first()?;
        if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
            *input = rest;
            return Some(if self.is_in_event { Piece::Other } else { Piece::LateLineFeed });
        }
        if first == b'\r' || first == b'\n' {
            *input = rest.strip_prefix(b"\n").filter(|_| first == b'\r').unwrap_or(rest);
            self.after_carriage_return = first == b'\r' && rest.is_empty();
            return Some(self.end_line());
        }
        let (text, rest) = input.split_at(memchr2(b'\r', b'\n', input).unwrap_or(input.len()));
        *input = rest;
        let before = self.line_length;
        self.head.iter_mut().skip(before).zip(text).for_each(|(kept, byte)| *kept = *byte);
        self.line_length = before.saturating_add(text.len());
        self.is_in_event = true;
        self.has_met_done |= DONE.iter().any(|done| self.head.starts_with(done));
        let data = text.get(DATA.len().saturating_sub(before)..).filter(|_| self.head.starts_with(DATA));
        Some(data.map_or(Piece::Other, Piece::Data))
    }

    fn end_line(&mut self) -> Piece<'static> {
        let (is_done, head) = (self.is_at_done(), std::mem::take(&mut self.head));
        match head.get(..std::mem::take(&mut self.line_length)) {
            Some(b"") => {
                self.is_in_event = false;
                Piece::EventEnd
            }
            _ if is_done => Piece::Done,
            Some(b"event: error" | b"event:error") => Piece::ErrorName,
            _ => Piece::Other,
        }
    }
}
