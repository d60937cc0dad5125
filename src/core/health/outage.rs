//! Tells a pool that serves nothing from one that still serves some calls.
//!
//! A run of failures means an outage only if it is far longer than the runs that the pool has lately come back from.
//! Calls are taken in the order of their starts, since a failure is known at once and a success only at its end.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::average::freshness;
use crate::{Duration, Instant, MINUTE, SECOND};

/// A pool that fails four calls in five has such a run about once in 400 calls, and then loses only a few.
const LEAST_RUN: u32 = 20;
/// A run must also be longer by this many times the longest that ended well.
const EARLIER_RUNS: u32 = 3;
const LONGEST_EARLIER_RUN: u32 = 64;
/// Each failure beyond the run lets fewer calls try, down to one in this many.
const FEWEST_TRIES: u32 = 32;
/// Each also adds this to the time after which any call may try.
const GAP_STEP: Duration = Duration::from_millis(500);
/// Holds the longest run that can matter. A later call is not listed, but its success still ends the run.
const MAX_CALLS: usize = 256;
/// A healthy pool keeps no list: calls are listed only for this long after a failure.
const WATCHED_FOR: Duration = MINUTE;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Call {
    started: Instant,
    has_failed: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outage {
    /// Those that started after the latest success, and have failed or are still running.
    calls: VecDeque<Call>,
    last_start: Instant,
    earlier_run: u32,
    succeeded_at: Instant,
    failed_at: Option<Instant>,
    /// How long the latest failure took.
    time_to_fail: Duration,
}

impl Outage {
    pub fn start(&mut self, now: Instant) {
        self.last_start = now;
        let is_watched = !self.calls.is_empty() || self.failed_at.is_some_and(|at| now < at + WATCHED_FOR);
        if is_watched && self.calls.len() < MAX_CALLS {
            self.calls.push_back(Call { started: now, has_failed: false });
        }
    }

    /// `has_failed` is `None` for a call that says nothing of the pool.
    pub fn end(&mut self, started: Instant, has_failed: Option<bool>, now: Instant) {
        if has_failed == Some(true) {
            (self.failed_at, self.time_to_fail) = (Some(now), now - started);
        }
        let listed = self.calls.iter().position(|call| call.started == started && !call.has_failed);
        match (has_failed, listed) {
            (Some(false), _) => {
                let count =
                    listed.map_or_else(|| self.calls.partition_point(|call| call.started < started), |at| at + 1);
                if count > 0 {
                    (self.earlier_run, self.succeeded_at) = (self.judge(count, now).0, now);
                    self.calls.drain(..count);
                }
            }
            (Some(true), Some(at)) => self.calls[at].has_failed = true,
            (None, Some(at)) => _ = self.calls.remove(at),
            (_, None) => {}
        }
    }

    /// Over the first `count` calls: the longest run that was no outage, and by how much the present one is too long.
    fn judge(&self, count: usize, now: Instant) -> (u32, Option<u32>) {
        let mut earlier = (f64::from(self.earlier_run) * freshness(now - self.succeeded_at)) as u32;
        let (mut run, mut excess) = (0_u32, None);
        for call in self.calls.iter().take(count) {
            if call.has_failed {
                run += 1;
                excess = excess.max(run.checked_sub(LEAST_RUN + EARLIER_RUNS * earlier));
                continue;
            }
            earlier = earlier.max(run.min(if excess.is_some() { LEAST_RUN } else { LONGEST_EARLIER_RUN }));
            run = 0;
            // One that has far outlived the failures is being answered.
            if now > call.started + 2 * self.time_to_fail + SECOND {
                excess = None;
            }
        }
        (earlier, excess)
    }

    /// During an outage, when a call with this random draw (from 0 to 1) may try. `None` if it may now.
    pub fn next_try(&self, random_draw: f32, longest_gap: Duration, now: Instant) -> Option<Instant> {
        let one_in = (self.judge(MAX_CALLS, now).1? + 2).min(FEWEST_TRIES);
        let due = self.last_start + (u64::from(one_in) * GAP_STEP).min(longest_gap);
        (now < due && random_draw * one_in as f32 >= 1.0).then_some(due)
    }
}
