//! What one class's recent traffic at one pool has been like.

use serde::{Deserialize, Serialize};

use super::demand::Demand;
use crate::average::{Average, ENOUGH_SAMPLES, fading, freshness};
use crate::clock::{Micros, SECOND};

/// A class is idle after this many of its usual gaps between arrivals.
const IDLE_GAPS: f64 = 20.0;
/// Whatever its gaps, that time lies within these multiples of how long its requests last.
const IDLE_HOLDS: (f64, f64) = (4.0, 100.0);
/// The same, while its gaps are not yet known.
const IDLE_HOLDS_AT_FIRST: f64 = 40.0;
/// A burst fades from memory over this many of the class's requests, end to end.
const BURST_HOLDS: f64 = 50.0;
/// The span over which a class's draw on rate limits is summed.
pub const DRAW_SPAN: Micros = 10 * SECOND;
/// About how many starts the drain rate remembers.
const DRAIN_MEMORY: f64 = 64.0;
/// How many starts a guess at the drain rate is worth, beside the measured ones.
const DRAIN_PRIOR: f64 = 2.0;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// How long its requests keep their slots.
    pub holds: Average,
    /// The same for those that write nothing, such as embeddings, and for those that do.
    holds_by_kind: [Average; 2],
    /// The most requests that it has had at once lately, as of its last arrival. A mean would hide its bursts.
    peak: f64,
    gaps: Average,
    last_arrival: Option<Micros>,
    last_end: Micros,
    last_start: Micros,
    drawn: Demand,
    drain: Drain,
}

/// Starts, and the time that they took, while the class had waiters.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Drain {
    starts: f64,
    time: f64,
    at: Micros,
}

impl Drain {
    fn advanced(self, has_waiters: bool, now: Micros) -> Drain {
        let elapsed = now.saturating_sub(self.at);
        let kept = freshness(elapsed);
        Drain {
            starts: self.starts * kept,
            time: self.time * kept + if has_waiters { elapsed as f64 } else { 0.0 },
            at: now,
        }
    }
}

impl Traffic {
    /// Call before the queue gains its first waiter or loses one.
    pub fn advance(&mut self, has_waiters: bool, now: Micros) {
        self.drain = self.drain.advanced(has_waiters, now);
    }

    pub fn arrive(&mut self, crowd: u32, now: Micros) {
        self.peak = self.peak(now).max(crowd.into());
        if let Some(last) = self.last_arrival.replace(now) {
            self.gaps.add(now.saturating_sub(last) as f64, now);
        }
    }

    pub fn start(&mut self, demand: Demand, has_waited: bool, now: Micros) {
        (self.drawn, self.last_start) = (self.drawn(now) + demand, now);
        if has_waited {
            let kept = 1.0 - 1.0 / DRAIN_MEMORY;
            self.advance(true, now);
            self.drain = Drain { starts: self.drain.starts * kept + 1.0, time: self.drain.time * kept, at: now };
        }
    }

    pub fn end(&mut self, held: Option<Micros>, writes: bool, now: Micros) {
        self.last_end = now;
        if let Some(held) = held {
            self.holds.add(held as f64, now);
            self.holds_by_kind[usize::from(writes)].add(held as f64, now);
        }
    }

    pub fn holds_of(&self, writes: bool) -> &Average {
        &self.holds_by_kind[usize::from(writes)]
    }

    /// What it has drawn from rate limits over about the last `DRAW_SPAN`.
    pub fn drawn(&self, now: Micros) -> Demand {
        self.drawn * fading(now.saturating_sub(self.last_start), DRAW_SPAN)
    }

    /// How many requests it may soon have at once. While it is new, its peak may still be rising.
    pub fn burst(&self, now: Micros) -> f64 {
        let peak = self.peak(now);
        peak + if self.holds.trusted(now).is_some() { 1.0 } else { peak.max(1.0) }
    }

    fn peak(&self, now: Micros) -> f64 {
        let elapsed = now.saturating_sub(self.last_arrival.unwrap_or(now));
        self.peak * self.holds.mean().map_or(1.0, |hold| fading(elapsed, (hold * BURST_HOLDS) as Micros))
    }

    /// Whether it has been away for longer than its own rhythm explains.
    pub fn has_gone(&self, now: Micros) -> bool {
        let hold = self.holds.mean().unwrap_or(0.0);
        let rhythm = self.gaps.mean().map_or(0.0, |gap| gap * IDLE_GAPS);
        let least = if self.gaps.trusted(now).is_some() { IDLE_HOLDS.0 } else { IDLE_HOLDS_AT_FIRST };
        let patience = rhythm.min(hold * IDLE_HOLDS.1).max(hold * least);
        self.last_arrival.is_none_or(|arrival| now.saturating_sub(arrival.max(self.last_end)) as f64 > patience)
    }

    /// The time between starts while it has waiters, and whether that rests on enough samples.
    pub fn drain_gap(&self, guess: f64, has_waiters: bool, now: Micros) -> (f64, bool) {
        let Drain { starts, time, .. } = self.drain.advanced(has_waiters, now);
        ((time + DRAIN_PRIOR * guess) / (starts + DRAIN_PRIOR), starts >= ENOUGH_SAMPLES)
    }
}
