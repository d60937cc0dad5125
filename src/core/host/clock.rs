//! One worker's view of the time. Each reading is a call to the host, so the latest is kept.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use super::interface::Host;
use crate::{Duration, Instant};

/// Its clones are one clock.
#[derive(Clone)]
pub struct Clock(Rc<Readings>);

struct Readings {
    host: Rc<dyn Host>,
    now: Cell<Instant>,
    /// The wall clock less the monotonic one, in microseconds.
    wall_offset: Cell<u64>,
}

impl Clock {
    pub fn new(host: Rc<dyn Host>) -> Clock {
        let clock = Clock(Rc::new(Readings { host, now: Cell::default(), wall_offset: Cell::default() }));
        clock.read_wall_clock();
        clock
    }

    pub fn read(&self) -> Instant {
        self.advance_to(self.0.host.now());
        self.now()
    }

    /// Follows any step of the wall clock.
    pub fn read_wall_clock(&self) {
        self.0.wall_offset.set((self.0.host.unix_ms() * 1000).wrapping_sub(self.read().as_micros()));
    }

    /// For a time that another worker has read.
    pub fn advance_to(&self, time: Instant) {
        self.0.now.set(time.max(self.now()));
    }

    /// The time as last read.
    pub fn now(&self) -> Instant {
        self.0.now.get()
    }

    pub fn unix_ms(&self) -> u64 {
        self.now().as_micros().wrapping_add(self.0.wall_offset.get()) / 1000
    }

    /// For use in a `Task`. It ends early if `is_interrupted`.
    pub async fn sleep_unless(&self, span: Duration, is_interrupted: impl Fn() -> bool) {
        let end = self.now() + span;
        poll_fn(|_| if self.now() >= end || is_interrupted() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    pub async fn sleep(&self, span: Duration) {
        self.sleep_unless(span, || false).await;
    }
}
