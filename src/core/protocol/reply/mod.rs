//! Watches a reply go by: its first real output, its errors, its end and its usage.

mod ending;
mod fault;
pub mod limits;
mod relay;
mod scanner;
mod seen;
mod source;
mod sse;
#[cfg(test)]
mod tests;
mod usage;
mod watch;

pub use self::fault::Fault;
pub use self::limits::{Allowance, MAX_PAUSE, Measure};
pub use self::relay::{Relay, RelayTerms, Sink};
pub use self::seen::{ReplyFormat, Seen};
pub use self::usage::Extras;
pub(super) use self::usage::{UsageReader, count, reader};
pub use self::watch::Watch;
