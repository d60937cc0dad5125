//! What ties a request to earlier ones.

use super::prefixes::Prefixes;
use crate::Id;
use crate::protocol::marks::Mark;

#[derive(Debug, Default)]
pub struct Links {
    pub prefixes: Prefixes,
    /// Its caller's own name for the conversation.
    pub session: Option<Id>,
    /// The latest that it brings back.
    pub mark: Option<Mark>,
    pub previous_response: Option<String>,
}
