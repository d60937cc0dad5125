//! Translates among Chat Completions, Responses, Messages and Gemini. It knows nothing of HTTP or of policies.
//!
//! Each protocol has a folder with its codec. A request is read into the inner form in `request`, and written out
//! again. A reply is read into the blocks in `reply`, which are written as they come.

mod chat;
mod codecs;
mod effort;
mod gemini;
mod json;
mod loss;
mod messages;
mod model;
mod protocol;
mod reply;
mod request;
mod responses;
mod seal;
#[cfg(test)]
mod tests;
mod translation;

pub use self::json::{Envelope, Json, Text};
pub use self::loss::{Cause, Dropped};
pub use self::model::{Family, Model};
pub use self::protocol::Protocol;
pub use self::reply::{Event, ReplyHead, ReplyTerms, Usage};
pub use self::request::Target;
pub use self::seal::{is_seal, is_sealed_item};
pub use self::translation::{ReplyTranslator, Translated, remove_seals, translate};
