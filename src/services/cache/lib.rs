//! Answers a request with the reply to an earlier one. Each class has a cache of its own, which all workers share.
//!
//! A miss may wait for an identical call (`single_flight`), or look for a `question` that means the same. Otherwise
//! it goes on, and its reply is kept (`recording`) in the `store`.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod directives;
mod key;
mod keywords;
mod lookup;
mod question;
mod recording;
mod service;
mod single_flight;
mod store;

pub use self::recording::{Begun, Ended};
pub use self::service::{Cache, CacheUse};
