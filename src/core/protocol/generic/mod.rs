//! Any other `POST`. It is a call if it names a model.

mod any;
mod form;
mod paths;

pub use self::any::{ANY, REPLY, read_body};
pub use self::paths::is_version;
