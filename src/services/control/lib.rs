//! What operators see and do: the status, overrides and escalations, and the record of each pool's trouble.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod changes;
mod escalations;
mod monitor;
mod operators;
mod overrides;
mod status;
mod supervisor;

pub use self::escalations::Escalations;
pub use self::monitor::PoolMonitor;
pub use self::operators::{MAX_BODY_BYTES, OperatorApi, authenticate};
pub use self::overrides::{Overrides, list_overrides};
pub use self::status::status;
pub use self::supervisor::Supervisor;
