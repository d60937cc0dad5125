//! How one API's requests are written.

use super::body::Body;
use super::conversation::ConversationFormat;
use super::fields::{Fields, Name};
use super::needs::Quirks;
use crate::Refusal;

type Read = fn(&Fields, &mut Body) -> Result<(), Refusal>;

pub struct RequestFormat {
    /// The top-level fields that `read` looks at.
    pub fields: &'static [Name],
    /// Notes the body's caps, and all else that is the API's own.
    pub read: Read,
    pub quirks: Quirks,
    pub conversation: Option<ConversationFormat>,
}

impl RequestFormat {
    pub const fn general(fields: &'static [Name], read: Read) -> RequestFormat {
        RequestFormat { fields, read, quirks: Quirks { is_general: true, ..Quirks::NONE }, conversation: None }
    }
}
