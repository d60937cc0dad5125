//! Bounds a body that is still arriving. Envoy holds all of it meanwhile, and the ledger knows nothing of it.

use hashbrown::HashMap;

use super::{Gate, Stage};
use crate::books::RequestId;
use crate::clock::{Micros, SECOND};
use crate::host::Host;
use crate::refusal::{Reason, Refusal};

/// A body must be whole, or have grown by this many bytes, after each such span.
const LEAST_GROWTH: (usize, Micros) = (16 << 10, 10 * SECOND);
/// Smaller bodies are not counted, so large ones never crowd them out.
const LARGE_BYTES: usize = 1 << 20;
/// Of all the large bodies that one worker is receiving.
const MAX_LARGE_BYTES: u64 = 256 << 20;

/// The size so far of each large body. It may still list some that have ended.
pub(super) type Uploads = HashMap<RequestId, usize>;

pub(super) struct Upload {
    size: usize,
    /// By when it must be how large.
    pub due: Micros,
    owed: usize,
}

impl Upload {
    pub fn new(now: Micros) -> Upload {
        Upload { size: 0, due: now + LEAST_GROWTH.1, owed: LEAST_GROWTH.0 }
    }

    pub fn check_pace(&mut self, now: Micros) -> Result<(), Refusal> {
        if now < self.due {
            return Ok(());
        }
        if self.size < self.owed {
            let message = "The body is arriving too slowly; send it without pauses, or over a faster connection.";
            return Err(Refusal::new(Reason::DeadlineExceeded, message));
        }
        (self.due, self.owed) = (now + LEAST_GROWTH.1, self.size + LEAST_GROWTH.0);
        Ok(())
    }
}

impl<H: Host> Gate<H> {
    /// Fails if the body is too large, by itself or beside the others.
    pub(super) fn note_upload(&mut self, id: RequestId, size: usize) -> Result<(), Refusal> {
        let Some((Stage::Reading(head), _)) = self.requests.get_mut(&id) else { return Ok(()) };
        head.upload.size = size;
        let Some((Stage::Reading(head), _)) = self.requests.get(&id) else { return Ok(()) };
        self.check_size(head, size as u64)?;
        if size < LARGE_BYTES || self.is_only_observed(head) {
            return Ok(());
        }
        self.uploads.retain(|id, _| matches!(self.requests.get(id), Some((Stage::Reading(_), _))));
        self.uploads.insert(id, size);
        let held: u64 = self.uploads.values().map(|size| *size as u64).sum();
        if held <= MAX_LARGE_BYTES.max(self.policy.max_body_bytes) {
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
        let mut upload = Upload::new(0);
        let in_time = [(9, 0), (10, 30 << 20), (20, 16 << 10), (29, 1), (30, 16 << 9)].map(|(seconds, more)| {
            upload.size += more;
            upload.check_pace(seconds * SECOND).is_ok()
        });
        assert_eq!(in_time, [true, true, true, true, false]);
    }
}
