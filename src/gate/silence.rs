//! How long a pool may say nothing.

use super::call::{Attempt, Call};
use super::running::Flight;
use crate::clock::{MILLISECOND, Micros};
use crate::policy::Class;

/// A plain reply shows nothing until it is whole, so its silence may last this much longer for each token of its cap.
const SLOWEST_TOKEN: Micros = 100 * MILLISECOND;
/// Envoy stops reading a reply that its caller does not read, and does not tell the filter. The buffers between the
/// two hold at least this much.
const LEAST_BUFFERED_BYTES: usize = 64 << 10;

impl Flight {
    /// When the pool will have been silent for too long, and for how long that is.
    pub fn silence_limit(&self, class: &Class, call: &Call, attempt: &Attempt) -> Option<(Micros, Micros)> {
        let is_finished = self.seen().is_some_and(|seen| seen.is_finished);
        let timeout = if self.first_output.is_some() { class.stall_timeout } else { class.first_output_timeout };
        // The built-in limit knows nothing of the workload, so any byte is a sign of life to it.
        let (since, allowed) = match timeout.filter(|_| !is_finished) {
            Some(timeout) => (self.last_progress.unwrap_or(self.sent), timeout),
            None => (self.last_byte, class.idle_timeout?),
        };
        let is_writing = self.first_output.is_none() && !call.streams();
        let writing = if is_writing { attempt.cap.or(call.body.cap())?.saturating_mul(SLOWEST_TOKEN) } else { 0 };
        let allowed = allowed.saturating_add(writing);
        Some((since.saturating_add(allowed), allowed))
    }

    /// Whether a silence could be the caller's doing.
    pub fn may_be_unread(&self) -> bool {
        self.bytes >= LEAST_BUFFERED_BYTES && self.held_start.is_none()
    }
}
