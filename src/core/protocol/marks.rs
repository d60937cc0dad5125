//! What a reply gives out that a later request brings back, and that only its maker can read.

use crate::Id;

/// A mark is known by its start, which is all that the reply's scanner keeps.
pub const MARK_BYTES: usize = 128;

/// The id of a response or of a reasoning item, encrypted reasoning, or the signature of thinking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark(pub Id);

impl Mark {
    pub fn of(text: &[u8]) -> Mark {
        Mark(Id::of(&String::from_utf8_lossy(text.get(..MARK_BYTES).unwrap_or(text))))
    }

    /// `raw` is a JSON value.
    pub fn in_value(raw: &str) -> Option<Mark> {
        serde_json::from_str::<String>(raw).ok().map(|text| Mark::of(text.as_bytes()))
    }
}

/// Whether it can be written into a path as it is.
pub fn is_response_id(id: &str) -> bool {
    (1..=MARK_BYTES).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

/// The id of the stored response that a path is about, as in `/v1/responses/ID/cancel`.
pub fn response_in_path(path: &str) -> Option<&str> {
    let id = path.split_once("/responses/")?.1.split('/').next()?;
    (is_response_id(id) && !matches!(id, "compact" | "input_tokens")).then_some(id)
}
