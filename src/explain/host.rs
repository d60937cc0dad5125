//! A host for one gate that serves no one.

use std::cell::{Cell, RefCell};

use hashbrown::HashMap;

use crate::clock::{MILLISECOND, Micros};
use crate::host::{Host, MetricKind};

#[derive(Default)]
pub struct Alone {
    pub now: Cell<Micros>,
    pub unix_ms_at_zero: u64,
    pub shared: RefCell<HashMap<String, (Vec<u8>, u32)>>,
}

impl Host for Alone {
    fn now(&self) -> Micros {
        self.now.get()
    }

    fn unix_ms(&self) -> u64 {
        self.unix_ms_at_zero + self.now() / MILLISECOND
    }

    fn load(&self, key: &str) -> Option<(Vec<u8>, u32)> {
        self.shared.borrow().get(key).cloned()
    }

    /// With no other writer, the version is always the expected one.
    fn swap(&self, key: &str, value: &[u8], expected: Option<u32>) -> bool {
        self.shared.borrow_mut().insert(key.to_owned(), (value.to_vec(), expected.unwrap_or(0) + 1));
        true
    }

    fn listen(&self, _: &str) {}

    fn wake(&self, _: &str) {}

    fn define_metric(&self, _: MetricKind, _: &str) -> Option<u32> {
        None
    }

    fn add_to_counter(&self, _: u32, _: u64) {}

    fn record(&self, _: u32, _: u64) {}
}
