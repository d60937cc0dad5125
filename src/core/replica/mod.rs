//! Keeps every worker's copy of the ledger the same. A `Replica` is one worker's copy, and the `journal` its changes.

pub mod journal;
mod local;
mod mail;
mod terms;
mod workers;

pub use self::journal::Corrupt;
pub use self::local::{AGENT, Errand, Replica, TICK};
