//! Everything that the core needs from the outside.

use super::fetch::{Fetch, FetchId};
use crate::Instant;

/// Implemented by the shell inside Envoy, and in memory for tests and simulations.
pub trait Host {
    /// A monotonic clock that all workers share.
    fn now(&self) -> Instant;
    /// The wall clock, which may step.
    fn unix_ms(&self) -> u64;

    /// A shared value and its version.
    fn load(&self, key: &str) -> Option<(Vec<u8>, u32)>;
    /// Stores a shared value if its version is still `expected`; `None` means that it must not exist yet.
    fn swap(&self, key: &str, value: &[u8], expected: Option<u32>) -> bool;

    /// From now on, `wake` with this name polls this worker.
    fn listen(&self, name: &str);
    /// Has the listener polled soon, on its own thread and outside any request's callback.
    fn wake(&self, name: &str);

    /// Starts a call, whose reply comes to `Gate::on_fetched`. `None` if it could not start, and then no reply comes.
    /// Only for use within `Gate::poll`: a call made from a request's callback would end with that request.
    fn fetch(&self, call: &Fetch) -> Option<FetchId>;

    /// Returns the metric's handle.
    fn define_metric(&self, kind: MetricKind, name: &str) -> Option<u32>;
    fn add_to_counter(&self, metric: u32, amount: u64);
    /// Sets a gauge, or adds a sample to a histogram.
    fn record(&self, metric: u32, value: u64);

    fn audit(&self, line: &str);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}
