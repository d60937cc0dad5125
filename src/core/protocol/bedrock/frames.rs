//! AWS's event stream. A frame has two lengths and their checksum, then headers, a payload and another checksum.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

pub const MEDIA_TYPE: &str = "application/vnd.amazon.eventstream";
/// A frame holds one event of a few hundred bytes.
const MAX_FRAME_BYTES: usize = 4 << 20;
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const STRING: u8 = 7;

/// The name of an exception in a stream, and the type of Anthropic's error that means the same.
const EXCEPTIONS: [(&str, &str); 7] = [
    ("throttlingException", "rate_limit_error"),
    ("serviceQuotaExceededException", "rate_limit_error"),
    ("serviceUnavailableException", "overloaded_error"),
    ("modelNotReadyException", "overloaded_error"),
    ("modelTimeoutException", "timeout_error"),
    ("validationException", "invalid_request_error"),
    ("accessDeniedException", "permission_error"),
];

#[derive(Debug, PartialEq)]
pub struct Damaged;

/// Turns frames into Messages events, however their bytes are split.
#[derive(Debug, Default)]
pub struct FrameReader {
    pending: Vec<u8>,
    is_damaged: bool,
}

impl FrameReader {
    pub fn is_in_frame(&self) -> bool {
        self.is_damaged || !self.pending.is_empty()
    }

    /// How many it holds.
    pub fn bytes(&self) -> usize {
        self.pending.len()
    }

    /// Calls `each` with the JSON of each event. An exception becomes an error event. After damage, nothing is read.
    pub fn feed(&mut self, chunk: &[u8], each: &mut dyn FnMut(&[u8])) -> Result<(), Damaged> {
        if self.is_damaged {
            return Err(Damaged);
        }
        self.pending.extend_from_slice(chunk);
        let mut rest = &self.pending[..];
        let read = std::iter::from_fn(|| take_frame(&mut rest).transpose()).try_for_each(|frame| {
            let (headers, payload) = frame?;
            event_in(headers, payload).ok_or(Damaged)?.inspect(|event| each(event));
            Ok(())
        });
        self.is_damaged = read.is_err();
        self.pending.drain(..self.pending.len() - if self.is_damaged { 0 } else { rest.len() });
        read
    }
}

fn is_sound(checked: &[u8]) -> bool {
    checked.split_last_chunk().is_some_and(|(bytes, sum)| crc32fast::hash(bytes) == u32::from_be_bytes(*sum))
}

type Frame<'a> = (&'a [u8], &'a [u8]);

/// Its headers and its payload, once it is whole. No length is believed before its checksum.
fn take_frame<'a>(input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, Damaged> {
    let Some(prelude) = input.first_chunk::<PRELUDE_BYTES>() else { return Ok(None) };
    let [length, headers] = [0, 1].map(|at| u32::from_be_bytes(prelude.as_chunks().0[at]) as usize);
    if !is_sound(prelude) || !(PRELUDE_BYTES + CHECKSUM_BYTES..=MAX_FRAME_BYTES).contains(&length) {
        return Err(Damaged);
    }
    let Some((frame, rest)) = input.split_at_checked(length) else { return Ok(None) };
    *input = rest;
    frame[PRELUDE_BYTES..length - CHECKSUM_BYTES]
        .split_at_checked(headers)
        .filter(|_| is_sound(frame))
        .map(Some)
        .ok_or(Damaged)
}

/// Empty if it is missing. `None` if the headers are malformed.
fn header<'a>(mut headers: &'a [u8], wanted: &str) -> Option<&'a [u8]> {
    while let Some((&length, rest)) = headers.split_first() {
        let (name, rest) = rest.split_at_checked(length.into())?;
        let (&kind, rest) = rest.split_first()?;
        let (length, rest) = match kind {
            0 | 1 => (0, rest),
            2..=5 => (1 << (kind - 2), rest),
            6 | STRING => rest.split_first_chunk().map(|(length, rest)| (u16::from_be_bytes(*length).into(), rest))?,
            8 => (8, rest),
            9 => (16, rest),
            _ => return None,
        };
        let (value, rest) = rest.split_at_checked(length)?;
        if name == wanted.as_bytes() {
            return Some(value);
        }
        headers = rest;
    }
    Some(&[])
}

/// The inner `None` is for an event of a kind that holds no answer.
fn event_in(headers: &[u8], payload: &[u8]) -> Option<Option<Vec<u8>>> {
    let fields: Value = serde_json::from_slice(payload).unwrap_or_default();
    let text = |name: &str| fields.get(name).and_then(Value::as_str);
    if header(headers, ":message-type")? == b"event" {
        let is_chunk = header(headers, ":event-type")? == b"chunk";
        return if is_chunk { STANDARD.decode(text("bytes")?).ok().map(Some) } else { Some(None) };
    }
    let name = [header(headers, ":exception-type")?, header(headers, ":error-code")?].concat();
    let known = EXCEPTIONS.iter().find(|(known, _)| known.as_bytes().eq_ignore_ascii_case(&name));
    let in_header = String::from_utf8_lossy(header(headers, ":error-message")?);
    let message = text("message").or(text("Message")).unwrap_or(&in_header);
    let error = json!({"type": known.map_or("api_error", |(_, kind)| kind), "message": message});
    Some(Some(json!({"type": "error", "error": error}).to_string().into_bytes()))
}

fn frame(message_type: &str, (kind_header, kind): (&str, &str), payload: &[u8]) -> Vec<u8> {
    let mut headers = Vec::new();
    for (name, value) in [(kind_header, kind), (":content-type", "application/json"), (":message-type", message_type)] {
        let lengths = ([name.len() as u8], (value.len() as u16).to_be_bytes());
        headers.extend([&lengths.0, name.as_bytes(), &[STRING], &lengths.1, value.as_bytes()].concat());
    }
    let length = PRELUDE_BYTES + headers.len() + payload.len() + CHECKSUM_BYTES;
    let mut frame = [length, headers.len()].map(|it| (it as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend(headers.iter().chain(payload));
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}

/// The frame for one Messages event.
pub fn chunk(event: &[u8]) -> Vec<u8> {
    frame("event", (":event-type", "chunk"), format!(r#"{{"bytes":"{}"}}"#, STANDARD.encode(event)).as_bytes())
}

pub fn exception(name: &str, payload: &[u8]) -> Vec<u8> {
    frame("exception", (":exception-type", name), payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pieces: &mut dyn Iterator<Item = &[u8]>) -> (Vec<Vec<u8>>, bool) {
        let (mut reader, mut events) = (FrameReader::default(), Vec::new());
        pieces.for_each(|piece| _ = reader.feed(piece, &mut |event| events.push(event.to_vec())));
        (events, reader.is_in_frame())
    }

    fn some_events(random: &mut fastrand::Rng) -> Vec<Vec<u8>> {
        (0..random.usize(1..6)).map(|_| (0..random.usize(..200)).map(|_| random.u8(..)).collect()).collect()
    }

    #[test]
    fn events_come_back_however_their_frames_are_split() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let events = some_events(&mut random);
            let stream: Vec<u8> = events.iter().flat_map(|event| chunk(event)).collect();
            assert_eq!(read(&mut stream.chunks(random.usize(1..400))), (events, false));
        }
    }

    #[test]
    fn no_event_is_read_from_a_damaged_frame_or_after_it() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let events = some_events(&mut random);
            let (mut frames, at) =
                (events.iter().map(|it| chunk(it)).collect::<Vec<_>>(), random.usize(..events.len()));
            let place = random.usize(..frames[at].len());
            frames[at][place] ^= random.u8(1..);
            assert_eq!(read(&mut frames.concat().chunks(random.usize(1..400))), (events[..at].to_vec(), true));
        }
    }

    #[test]
    fn an_exception_is_an_error_of_its_kind_and_every_type_of_header_is_skipped() {
        let (events, _) = read(&mut [&exception("throttlingException", br#"{"message":"Slow"}"#)[..]].into_iter());
        let error: Value = serde_json::from_slice(&events[0]).unwrap();
        assert_eq!(error, json!({"type": "error", "error": {"type": "rate_limit_error", "message": "Slow"}}));

        let others = [0, 0, 1, 2, 4, 8, 2, 2, 8, 16].into_iter().zip(0..);
        let mut headers: Vec<u8> =
            others.flat_map(|(size, kind)| [vec![1, b'x', kind], vec![0; size]].concat()).collect();
        headers.extend(b"\x01y\x07\x00\x02hi");
        assert_eq!(header(&headers, "y"), Some(&b"hi"[..]));
        assert_eq!(header(&headers[..headers.len() - 1], "y"), None);
    }
}
