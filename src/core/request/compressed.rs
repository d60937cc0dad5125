//! A body that came compressed. It goes on unpacked, since few providers take anything else.

use super::reply::HeaderEdit;
use crate::protocol::Coding;
use crate::protocol::request::BodyEdit;
use crate::{Headers, Held, Memory, Reason, Refusal, SECOND};

pub struct Unpacked {
    pub bytes: Vec<u8>,
    /// Of the body that Envoy holds.
    packed_length: usize,
    _held: Held,
}

impl Unpacked {
    /// `None` if the body is not compressed. Otherwise `headers` lose their `Content-Encoding`.
    pub fn of(
        headers: &mut Headers,
        packed: &[u8],
        limit: u64,
        memory: &Memory,
    ) -> Result<Option<Box<Unpacked>>, Refusal> {
        let Some(coding) = Coding::of(headers)? else { return Ok(None) };
        let mut bytes = coding.unpack(packed, limit)?;
        bytes.shrink_to_fit();
        let crowded = Refusal::new(Reason::QueueFull, "Too many large bodies are waiting at this gateway.");
        let held = memory.hold(bytes.len()).ok_or(crowded.retry_in(SECOND))?;
        *headers = headers.iter().filter(|(name, _)| *name != b"content-encoding").collect();
        Ok(Some(Box::new(Unpacked { bytes, packed_length: packed.len(), _held: held })))
    }

    /// Turns an edit of the unpacked body into one of the body that Envoy holds.
    pub fn replace(&self, edit: &BodyEdit, headers: &mut HeaderEdit) -> BodyEdit {
        headers.replace_body(self.packed_length, edit.apply(&self.bytes))
    }
}
