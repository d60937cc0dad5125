//! One worker's way to the host that all share, on which the world plays its tricks.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use weirgate_core::Instant;
use weirgate_core::host::{Fetch, FetchId, Host, MetricKind};

use super::{Event, Inner};

pub struct UnreliableHost {
    pub(super) world: Weak<Inner>,
    pub(super) worker: usize,
    /// Cleared when its worker dies. A callback that was under way then changes nothing more.
    pub(super) is_alive: Rc<Cell<bool>>,
}

impl UnreliableHost {
    fn world(&self) -> Rc<Inner> {
        self.world.upgrade().unwrap()
    }
}

impl Host for UnreliableHost {
    fn now(&self) -> Instant {
        self.world().host.now()
    }

    fn unix_ms(&self) -> u64 {
        self.world().host.unix_ms()
    }

    fn load(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.world().maybe_interleave();
        self.world().host.load(key).filter(|_| self.is_alive.get())
    }

    fn swap(&self, key: &str, value: &[u8], expected: Option<u32>) -> bool {
        let world = self.world();
        world.maybe_interleave();
        if !self.is_alive.get() {
            return true;
        }
        let is_stored = !world.happens(world.chaos.get().lost_swaps) && world.host.swap(key, value, expected);
        world.swapped_bytes.update(|bytes| bytes + if is_stored { value.len() } else { 0 });
        is_stored
    }

    fn listen(&self, name: &str) {
        if self.is_alive.get() {
            self.world().listeners.borrow_mut().insert(name.to_owned(), self.worker);
        }
    }

    fn wake(&self, name: &str) {
        let world = self.world();
        let listener = world.listeners.borrow().get(name).copied();
        if let Some(worker) = listener.filter(|_| self.is_alive.get() && !world.happens(world.chaos.get().lost_wakes)) {
            world.schedule(world.wake_delay(), worker, Event::Wake);
        }
    }

    fn fetch(&self, call: &Fetch) -> Option<FetchId> {
        self.is_alive.get().then(|| self.world().start_fetch(self.worker, call))?
    }

    fn define_metric(&self, kind: MetricKind, name: &str) -> Option<u32> {
        self.world().host.define_metric(kind, name)
    }

    fn audit(&self, line: &str) {
        assert!(
            (line.starts_with(r#"{"weirgate":"audit","#) || line.starts_with(weirgate_core::telemetry::record::START))
                && !line.contains(['\n', '\r', '\u{85}', '\u{2028}']),
            "{line}"
        );
        self.world().host.audit(line);
    }

    fn add_to_counter(&self, metric: u32, amount: u64) {
        self.world().host.add_to_counter(metric, amount);
    }

    fn record(&self, metric: u32, value: u64) {
        self.world().host.record(metric, value);
    }
}
