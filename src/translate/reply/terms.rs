//! What must be remembered of a request to translate its reply.

use crate::protocol::Protocol;
use crate::request::history::Renamed;

#[derive(Clone, Debug)]
pub struct ReplyTerms {
    pub(crate) caller: Protocol,
    pub(crate) provider: Protocol,
    pub(crate) audience: String,
    pub(crate) renamed: Renamed,
    pub(crate) shows_reasoning: bool,
    pub(crate) hides_usage: bool,
}
