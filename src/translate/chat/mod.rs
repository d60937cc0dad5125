//! The codec of Chat Completions, with what Responses shares of it.

pub mod openai;
mod read_reply;
mod read_request;
mod write_reply;
mod write_request;

pub use self::read_reply::read_reply;
pub use self::read_request::read_request;
pub use self::write_reply::Writer;
pub use self::write_request::write_request;
