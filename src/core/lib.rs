//! What the gate and its services are built from. Nothing here knows the gate, a service or Envoy.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod access;
pub mod admission;
pub mod average;

pub mod conversation;
pub mod headers;
pub mod health;
pub mod host;
pub mod id;
pub mod memory;
pub mod money;
pub mod policy;
pub mod printable;
pub mod protocol;
pub mod refusal;
mod regression;
pub mod replica;
pub mod request;
pub mod routing;
pub mod secrets;
pub mod service;
pub mod sorted;
pub mod stage;
pub mod tariff;
pub mod telemetry;
#[cfg(test)]
mod testing;
pub mod time;

pub use self::average::{Average, ENOUGH_SAMPLES};
pub use self::headers::{HeaderList, Headers};
pub use self::id::{Id, RequestId};
pub use self::memory::{Held, Memory};
pub use self::money::{Money, Price, Usage};
pub use self::refusal::{Reason, Refusal};
pub use self::sorted::SortedMap;
pub use self::stage::Stage;
pub use self::time::{Backoff, DAY, Duration, HOUR, Instant, MILLISECOND, MINUTE, SECOND};
pub use weirgate_translate as translate;
