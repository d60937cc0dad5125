//! What one class's recent traffic in one group of pools has been like.

use serde::{Deserialize, Serialize};

use super::demand::Demand;
use crate::average::{fading, freshness};
use crate::{Average, Duration, ENOUGH_SAMPLES, Instant, MINUTE, SortedMap};

/// A class is idle after this many of its usual gaps between arrivals.
const IDLE_GAPS: f64 = 20.0;
/// Whatever its gaps, that time lies within these multiples of how long its requests last.
const IDLE_HOLDS: (f64, f64) = (4.0, 100.0);
/// The same, while its gaps are not yet known.
const IDLE_HOLDS_AT_FIRST: f64 = 40.0;
/// A burst fades from memory over this many of the class's requests, end to end.
const BURST_HOLDS: f64 = 50.0;
/// The span over which a class's draw on rate limits is summed.
pub const DRAW_SPAN: Duration = Duration::from_secs(10);
/// About how many starts the drain rate remembers.
const DRAIN_MEMORY: f64 = 64.0;
/// How many starts a guess at the drain rate is worth, beside the measured ones.
const DRAIN_PRIOR: f64 = 2.0;
/// A class's reserve is kept within each of the last few sets of pools that it has asked for within this span.
const REACH_MEMORY: Duration = MINUTE;
const MAX_REACHES: usize = 8;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// How long its requests keep their slots.
    pub holds: Average,
    /// The same for those that write nothing, such as embeddings, and for those that do.
    holds_by_kind: [Average; 2],
    /// The most requests that it has had at once lately, as of its last arrival. A mean would hide its bursts.
    peak: f64,
    gaps: Average,
    last_arrival: Option<Instant>,
    last_end: Instant,
    last_start: Instant,
    drawn: Demand,
    drain: Drain,
    reaches: SortedMap<u64, Instant>,
}

/// Starts, and the time that they took, while the class had waiters.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Drain {
    starts: f64,
    time: f64,
    at: Instant,
}

impl Drain {
    fn advanced(self, has_waiters: bool, now: Instant) -> Drain {
        let elapsed = now - self.at;
        let kept = freshness(elapsed);
        Drain {
            starts: self.starts * kept,
            time: self.time * kept + if has_waiters { elapsed.as_micros_f64() } else { 0.0 },
            at: now,
        }
    }
}

impl Traffic {
    /// Call before the queue gains its first waiter or loses one.
    pub fn advance(&mut self, has_waiters: bool, now: Instant) {
        self.drain = self.drain.advanced(has_waiters, now);
    }

    pub fn reaches(&self, now: Instant) -> impl Iterator<Item = u64> {
        self.reaches.iter().filter(move |(_, at)| now < **at + REACH_MEMORY).map(|(reach, _)| *reach)
    }

    /// `reach` is zero for a request that may use any pool of the group.
    pub fn arrive(&mut self, crowd: u32, reach: u64, now: Instant) {
        if reach != 0 && self.reaches.insert(reach, now).is_none() && self.reaches.len() > MAX_REACHES {
            let oldest = self.reaches.iter().min_by_key(|(_, at)| **at).map_or(reach, |(reach, _)| *reach);
            self.reaches.remove(&oldest);
        }
        self.peak = self.peak(now).max(crowd.into());
        if let Some(last) = self.last_arrival.replace(now) {
            self.gaps.add((now - last).as_micros_f64(), now);
        }
    }

    pub fn start(&mut self, demand: Demand, has_waited: bool, now: Instant) {
        (self.drawn, self.last_start) = (self.drawn(now) + demand, now);
        if has_waited {
            let kept = 1.0 - 1.0 / DRAIN_MEMORY;
            self.advance(true, now);
            self.drain = Drain { starts: self.drain.starts * kept + 1.0, time: self.drain.time * kept, at: now };
        }
    }

    pub fn end(&mut self, held: Option<Duration>, writes: bool, now: Instant) {
        self.last_end = now;
        if let Some(held) = held {
            self.holds.add(held.as_micros_f64(), now);
            self.holds_by_kind[usize::from(writes)].add(held.as_micros_f64(), now);
        }
    }

    pub fn holds_of(&self, writes: bool) -> &Average {
        &self.holds_by_kind[usize::from(writes)]
    }

    /// What it has drawn from rate limits over about the last `DRAW_SPAN`.
    pub fn drawn(&self, now: Instant) -> Demand {
        self.drawn * fading(now - self.last_start, DRAW_SPAN)
    }

    /// How many requests it may soon have at once. While it is new, its peak may still be rising.
    pub fn burst(&self, now: Instant) -> f64 {
        let peak = self.peak(now);
        peak + if self.holds.trusted(now).is_some() { 1.0 } else { peak.max(1.0) }
    }

    fn peak(&self, now: Instant) -> f64 {
        let elapsed = now - self.last_arrival.unwrap_or(now);
        self.peak * self.holds.mean().map_or(1.0, |hold| fading(elapsed, Duration::from_micros_f64(hold * BURST_HOLDS)))
    }

    /// Whether it has been away for longer than its own rhythm explains.
    pub fn has_gone(&self, now: Instant) -> bool {
        let hold = self.holds.mean().unwrap_or(0.0);
        let rhythm = self.gaps.mean().map_or(0.0, |gap| gap * IDLE_GAPS);
        let least = if self.gaps.trusted(now).is_some() { IDLE_HOLDS.0 } else { IDLE_HOLDS_AT_FIRST };
        let timeout = rhythm.min(hold * IDLE_HOLDS.1).max(hold * least);
        self.last_arrival.is_none_or(|arrival| (now - arrival.max(self.last_end)).as_micros_f64() > timeout)
    }

    /// The time between starts while it has waiters, and whether that rests on enough samples.
    pub fn drain_gap(&self, guess: f64, has_waiters: bool, now: Instant) -> (f64, bool) {
        let Drain { starts, time, .. } = self.drain.advanced(has_waiters, now);
        ((time + DRAIN_PRIOR * guess) / (starts + DRAIN_PRIOR), starts >= ENOUGH_SAMPLES)
    }
}
