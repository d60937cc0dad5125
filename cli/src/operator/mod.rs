//! `weirgate status` and `weirgate override`: the operator routes of a running gate.

mod action;
mod answers;
mod client;
mod overrides;
pub(crate) mod printable;
mod status;
mod tables;

pub use self::overrides::Override;
pub use self::status::Status;
