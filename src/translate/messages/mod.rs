//! The codec of Messages.

mod read_reply;
mod read_request;
mod remove_seals;
mod write_reply;
mod write_request;

pub use self::read_reply::{read_event, read_reply};
pub use self::read_request::read_request;
pub use self::remove_seals::remove_seals;
pub use self::write_reply::Writer;
pub use self::write_request::write_request;
