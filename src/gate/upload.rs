//! Bounds a body that is still arriving. Envoy holds all of it meanwhile, and the ledger knows nothing of it.

use hashbrown::HashMap;
use weirgate_core::{Duration, Instant, Reason, Refusal, RequestId, SECOND};

/// A body must be whole, or have grown by `LEAST_GROWTH` bytes, after each such span.
const CHECK_EVERY: Duration = Duration::from_secs(10);
const LEAST_GROWTH: usize = 16 << 10;
/// Smaller bodies are not counted, so large ones never crowd them out.
const LARGE_BYTES: usize = 1 << 20;
/// Of all the large bodies that one worker is receiving.
const MAX_LARGE_BYTES: u64 = 256 << 20;

/// The size so far of each large body. It may still list some that have ended.
#[derive(Default)]
pub struct LargeUploads(HashMap<RequestId, usize>);

pub struct Upload {
    pub size: usize,
    /// By when it must be how large.
    pub due: Instant,
    owed: usize,
    /// Its request came before the fleet's overrides did.
    pub is_early: bool,
}

impl Upload {
    pub fn new(now: Instant) -> Upload {
        Upload { size: 0, due: now + CHECK_EVERY, owed: LEAST_GROWTH, is_early: false }
    }

    pub fn early(now: Instant) -> Upload {
        Upload { is_early: true, ..Upload::new(now) }
    }

    pub fn check_pace(&mut self, now: Instant) -> Result<(), Refusal> {
        if now < self.due {
            return Ok(());
        }
        if self.size < self.owed {
            let message = "The body is arriving too slowly; send it without pauses, or over a faster connection.";
            return Err(Refusal::new(Reason::DeadlineExceeded, message));
        }
        (self.due, self.owed) = (now + CHECK_EVERY, self.size + LEAST_GROWTH);
        Ok(())
    }
}

impl LargeUploads {
    /// Fails if the body is too large beside the others. One of `largest` bytes always has room by itself.
    pub fn check(
        &mut self,
        id: RequestId,
        size: usize,
        largest: u64,
        is_arriving: impl Fn(RequestId) -> bool,
    ) -> Result<(), Refusal> {
        if size < LARGE_BYTES {
            return Ok(());
        }
        self.0.retain(|id, _| is_arriving(*id));
        self.0.insert(id, size);
        if self.0.values().map(|size| *size as u64).sum::<u64>() <= MAX_LARGE_BYTES.max(largest) {
            return Ok(());
        }
        let message = "Too many large bodies are arriving at this gateway at once.";
        Err(Refusal::new(Reason::QueueFull, message).retry_in(SECOND))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fast_start_earns_no_later_trickle() {
        let mut upload = Upload::new(Instant::ZERO);
        let in_time = [(9, 0), (10, 30 << 20), (20, 16 << 10), (29, 1), (30, 16 << 9)].map(|(seconds, more)| {
            upload.size += more;
            upload.check_pace(Instant::ZERO + SECOND * seconds).is_ok()
        });
        assert_eq!(in_time, [true, true, true, true, false]);
    }
}
