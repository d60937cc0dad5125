//! Sums over what became of the calls.

use std::ops::Range;

use super::{Record, World};
use crate::world::Micros;

impl World {
    pub fn count(&self, counts: impl Fn(&Record) -> bool) -> usize {
        self.records().iter().filter(|it| counts(it)).count()
    }

    /// The mean number of slots that the chosen calls held during `span`.
    pub fn slots_used(&self, span: Range<Micros>, counts: impl Fn(&Record) -> bool) -> f64 {
        let time: u64 =
            self.records().iter().filter(|it| counts(it)).map(|it| it.slot_time(span.start, span.end)).sum();
        time as f64 / (span.end - span.start) as f64
    }

    /// The sum of `amount` over the calls that started during `span`.
    pub fn started(&self, span: Range<Micros>, amount: impl Fn(&Record) -> u64) -> f64 {
        let records = self.records();
        records.iter().filter(|it| it.sent.is_some_and(|sent| span.contains(&sent))).map(amount).sum::<u64>() as f64
    }

    /// The numbers of the calls that started, from the first to the last.
    pub fn start_order(&self) -> Vec<usize> {
        let mut starts: Vec<_> = self.records().iter().zip(0..).filter_map(|(it, at)| Some((it.sent?, at))).collect();
        starts.sort_unstable();
        starts.into_iter().map(|(_, call)| call).collect()
    }
}

impl Record {
    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.reason().unwrap_or("none"))
    }

    /// A field of its decision record.
    pub fn noted(&self, field: &str) -> &serde_json::Value {
        &self.decisions[0][field]
    }
}

#[track_caller]
pub fn assert_within<T: PartialOrd + std::fmt::Debug>(value: T, range: Range<T>) {
    assert!(range.contains(&value), "{value:?} is outside {range:?}");
}
