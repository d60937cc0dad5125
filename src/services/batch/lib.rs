//! Embedding requests that arrive together become one subrequest, whichever workers they are on.
//!
//! A request that may be merged (`item`) looks in the `registry` for a worker that is gathering its kind, or starts to
//! gather itself. It offers its inputs in a `message`, and waits on its own worker (`service`). The `gatherer` runs the
//! merged call and writes back to each. A request holds nothing in the ledger meanwhile, so if its gatherer dies it
//! only has to offer again.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod gatherer;
mod item;
mod message;
mod registry;
mod service;

pub use self::item::Item;
pub use self::service::Batcher;
