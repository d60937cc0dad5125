//! Reads the few things that the gate needs from a request's body, and rewrites them in place.

mod body;
mod cache_form;
mod caps;
mod content_scan;
mod conversation;
mod effort;
mod field_scan;
pub(super) mod fields;
mod format;
mod json;
mod lenient_key;
mod links;
mod needs;
mod prefixes;
mod prompt;
mod savings;
#[cfg(test)]
mod tests;

pub use weirgate_json::{each_field, each_item};

pub use self::body::{Body, Changes, MAX_MODEL_BYTES};
pub use self::cache_form::Wording;
pub(super) use self::caps::{Caps, ChatField};
pub use self::conversation::ConversationFormat;
pub use self::effort::Effort;
pub use self::field_scan::scan;
pub use self::fields::{Fields, MAX_CHOICES, MAX_TOKENS, MODEL, Name, PRIORITY, SERVICE_TIER, STREAM};
pub use self::format::RequestFormat;
pub use self::json::{BodyEdit, Place, Splice};
pub(super) use self::lenient_key::sole_fields;
pub use self::links::Links;
pub use self::needs::{Needs, Quirks};
pub use self::prefixes::{Prefix, Prefixes};
pub use self::prompt::{BYTES_PER_TOKEN, Prompt};
pub use crate::protocol::request::savings::Savings;
