//! The outside world: the `Host` trait, and the clock, shared data and HTTP client that are built on it.

mod clock;
mod election;
mod fetch;
mod http;
mod interface;
mod shared;
mod task;

pub use self::clock::Clock;
pub use self::election::LeaderLock;
pub use self::fetch::{Fetch, FetchId, Fetched, Origin};
pub use self::http::{HttpClient, PendingFetch};
pub use self::interface::{Host, MetricKind};
pub use self::shared::{SharedCell, SharedData};
pub use self::task::Task;
