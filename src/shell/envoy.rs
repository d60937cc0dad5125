//! Envoy as the core's `Host`.

use std::cell::RefCell;
use std::time::UNIX_EPOCH;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;
use weirgate_core::host::{Fetch, FetchId, Host, MetricKind};
use weirgate_core::{Id, Instant};

use super::abi;
use super::counters::Counters;

/// Envoy takes any version for a missing key, and zero means no check. So this one means "only if absent".
const ABSENT: u32 = u32::MAX;

thread_local! {
    /// Envoy keeps every definition for as long as the VM lives, even of a name that it has. So these outlive a policy.
    static METRICS: RefCell<HashMap<Id, u32>> = RefCell::default();
}

#[derive(Default)]
pub struct Envoy {
    /// A queue keeps its number for as long as the shared data lives.
    queues: RefCell<HashMap<String, u32>>,
    pub counters: RefCell<Counters>,
}

impl Host for Envoy {
    fn now(&self) -> Instant {
        abi::monotonic_time()
    }

    fn unix_ms(&self) -> u64 {
        let since_1970 = hostcalls::get_current_time().ok().and_then(|now| now.duration_since(UNIX_EPOCH).ok());
        since_1970.map_or(0, |span| span.as_millis() as u64)
    }

    fn load(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        let (value, version) = hostcalls::get_shared_data(key).ok()?;
        Some((value.unwrap_or_default(), version?))
    }

    fn swap(&self, key: &str, value: &[u8], expected: Option<u32>) -> bool {
        hostcalls::set_shared_data(key, Some(value), Some(expected.unwrap_or(ABSENT))).is_ok()
    }

    fn listen(&self, name: &str) {
        _ = hostcalls::register_shared_queue(name);
    }

    fn wake(&self, name: &str) {
        let mut queues = self.queues.borrow_mut();
        if !queues.contains_key(name) {
            // An empty `vm_id` means this one.
            queues
                .extend(hostcalls::resolve_shared_queue("", name).ok().flatten().map(|queue| (name.to_owned(), queue)));
        }
        if let Some(queue) = queues.get(name) {
            _ = hostcalls::enqueue_shared_queue(*queue, Some(b"!"));
        }
    }

    fn fetch(&self, call: &Fetch) -> Option<FetchId> {
        let headers = call.headers.iter().map(|(name, value)| (&**name, value.as_str())).collect();
        hostcalls::dispatch_http_call(&call.cluster, headers, Some(&call.body), Vec::new(), call.timeout.into()).ok()
    }

    fn define_metric(&self, kind: MetricKind, name: &str) -> Option<u32> {
        let kind = match kind {
            MetricKind::Counter => MetricType::Counter,
            MetricKind::Gauge => MetricType::Gauge,
            MetricKind::Histogram => MetricType::Histogram,
        };
        METRICS.with_borrow_mut(|metrics| match metrics.entry(Id::of(name)) {
            Entry::Occupied(known) => Some(*known.get()),
            Entry::Vacant(place) => Some(*place.insert(hostcalls::define_metric(kind, name).ok()?)),
        })
    }

    fn add_to_counter(&self, metric: u32, amount: u64) {
        self.counters.borrow_mut().add(metric, amount);
    }

    fn record(&self, metric: u32, value: u64) {
        _ = hostcalls::record_metric(metric, value);
    }

    /// As a warning, since meshes log nothing lower.
    fn audit(&self, line: &str) {
        log::warn!("{line}");
    }
}
