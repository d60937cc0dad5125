//! Reads the few things that the gate needs from a request's body, and rewrites them in place.

mod body;
mod body_scan;
mod caps;
mod conversation;
mod effort;
pub(super) mod fields;
mod format;
mod json;
mod needs;
mod prompt;
mod savings;
mod scan;
#[cfg(test)]
mod tests;
mod word;
mod wording;

pub use self::body::{Body, Changes, MAX_MODEL_BYTES};
pub(super) use self::caps::{Caps, ChatField};
pub use self::conversation::ConversationFormat;
pub use self::effort::Effort;
pub use self::fields::{Fields, MAX_CHOICES, MAX_TOKENS, MODEL, Name, STREAM};
pub use self::format::RequestFormat;
pub use self::json::{BodyEdit, Place, Splice, each_field, each_item};
pub use self::needs::{Needs, Quirks};
pub use self::prompt::{BYTES_PER_TOKEN, Prompt};
pub use self::scan::scan;
pub(super) use self::word::sole_fields;
pub use self::wording::Wording;
pub use crate::protocol::request::savings::Savings;
