//! What the gate asks the shell to do.

use weirgate_core::protocol::request::BodyEdit;
use weirgate_core::request::{HeaderEdit, Reply};

#[derive(Debug)]
pub enum Action {
    /// Send the request to its pool.
    Forward { headers: HeaderEdit, body: BodyEdit },
    /// Answer in the pool's place.
    Reply(Reply),
    /// Let go of the reply's headers, with these changes, and of the part of its body that is held with them.
    Release(HeaderEdit),
    /// Add these bytes to the part of the reply that is held, and let it go.
    Flush(Vec<u8>),
    /// Break off a reply that has begun.
    Reset,
}

/// What to do with a pool's response headers.
#[derive(Debug)]
pub enum ReplyStart {
    Pass(HeaderEdit),
    Replace(Reply),
    /// Keep them, and the body, until a `ReplyPiece` or `Action::Release` lets them go, or an `Action::Reply` takes their place.
    Hold,
}

/// What to do with a piece of a reply's body.
#[derive(Debug, Default)]
pub struct ReplyPiece {
    pub replacement: Option<Vec<u8>>,
    /// Keep it: with the headers if those are held, or else until `Action::Flush`, which comes at the next poll.
    pub is_held: bool,
    /// The headers that were held go now, with these changes.
    pub start: Option<HeaderEdit>,
}
