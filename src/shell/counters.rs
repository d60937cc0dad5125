//! Adds to Envoy's counters. A busy worker sums them until its next tick, since each addition is a call.

use hashbrown::HashMap;
use proxy_wasm::hostcalls;

/// So that a quiet worker's counters are never behind. It is about ten requests.
const AT_ONCE_PER_TICK: u32 = 64;

#[derive(Default)]
pub struct Counters {
    added: u32,
    owed: HashMap<u32, u64>,
}

fn increment(metric: u32, amount: u64) {
    _ = hostcalls::increment_metric(metric, i64::try_from(amount).unwrap_or(i64::MAX));
}

impl Counters {
    pub fn add(&mut self, metric: u32, amount: u64) {
        if self.added < AT_ONCE_PER_TICK {
            self.added += 1;
            return increment(metric, amount);
        }
        let owed = self.owed.entry(metric).or_default();
        *owed = owed.saturating_add(amount);
    }

    pub fn flush(&mut self) {
        self.added = 0;
        self.owed.drain().for_each(|(metric, amount)| increment(metric, amount));
    }
}
