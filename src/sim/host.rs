//! A host whose clock stands still until it is set.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hashbrown::HashMap;
use weirgate_core::Instant;
use weirgate_core::host::{Fetch, FetchId, Host, MetricKind};

#[derive(Default)]
pub struct MemoryHost {
    /// The true time, which the hosts of a fleet share.
    pub time: Rc<Cell<Instant>>,
    /// How much faster this host's monotonic clock runs, as a fraction.
    pub drift: f64,
    pub unix_ms_at_zero: Cell<u64>,
    /// Each value with its version.
    pub shared: RefCell<HashMap<String, (Vec<u8>, u32)>>,
    /// It serves one worker, so every wake-up is for that one.
    pub is_woken: Cell<bool>,
    /// The gate's own calls, until someone takes them.
    pub outbox: RefCell<Vec<(FetchId, Fetch)>>,
    pub audit: RefCell<Vec<String>>,
    pub last_fetch: Cell<FetchId>,
    pub metric_handles: RefCell<HashMap<String, u32>>,
    /// By handle: a counter's sum, or the last value recorded.
    pub metrics: RefCell<Vec<u64>>,
}

impl MemoryHost {
    pub fn starting_at(unix_ms: u64) -> MemoryHost {
        MemoryHost { unix_ms_at_zero: unix_ms.into(), ..MemoryHost::default() }
    }
}

impl Host for MemoryHost {
    fn now(&self) -> Instant {
        Instant::ZERO + (self.time.get() - Instant::ZERO).mul_f64(1.0 + self.drift)
    }

    fn unix_ms(&self) -> u64 {
        self.unix_ms_at_zero.get() + (self.time.get() - Instant::ZERO).as_millis()
    }

    fn load(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.shared.borrow().get(key).cloned()
    }

    fn swap(&self, key: &str, value: &[u8], expected: Option<u32>) -> bool {
        let mut shared = self.shared.borrow_mut();
        let is_current = shared.get(key).map(|(_, version)| *version) == expected;
        if is_current {
            let (stored, version) = shared.entry_ref(key).or_default();
            value.clone_into(stored);
            *version = version.wrapping_add(1);
        }
        is_current
    }

    fn listen(&self, _: &str) {}

    fn wake(&self, _: &str) {
        self.is_woken.set(true);
    }

    fn fetch(&self, call: &Fetch) -> Option<FetchId> {
        self.last_fetch.update(|id| id + 1);
        self.outbox.borrow_mut().push((self.last_fetch.get(), call.clone()));
        Some(self.last_fetch.get())
    }

    fn define_metric(&self, _: MetricKind, name: &str) -> Option<u32> {
        let mut metrics = self.metrics.borrow_mut();
        Some(*self.metric_handles.borrow_mut().entry_ref(name).or_insert_with(|| {
            metrics.push(0);
            metrics.len() as u32 - 1
        }))
    }

    fn add_to_counter(&self, metric: u32, amount: u64) {
        self.metrics.borrow_mut()[metric as usize] += amount;
    }

    fn record(&self, metric: u32, value: u64) {
        self.metrics.borrow_mut()[metric as usize] = value;
    }

    fn audit(&self, line: &str) {
        self.audit.borrow_mut().push(line.to_owned());
    }
}
