//! How many jobs one Envoy sends a pool at once: one at first, and more only while they succeed.

use weirgate_core::{Backoff, Duration, Instant, SECOND};

/// The window doubles no more often than this.
const STEP: Duration = SECOND;
/// After so long with no job, nothing is known of the pool any more.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(8) };

#[derive(Default)]
pub struct Pace {
    pub running: u32,
    /// The window is two to this power.
    doublings: u32,
    successes: u32,
    failures: u32,
    changed_at: Instant,
    ended_at: Instant,
    paused_until: Instant,
}

impl Pace {
    fn window(&self) -> u32 {
        1 << self.doublings
    }

    pub fn has_room(&self, now: Instant) -> bool {
        now >= self.paused_until && self.running < self.window()
    }

    pub fn start(&mut self, now: Instant) {
        if self.running == 0 && now >= self.ended_at + FORGOTTEN_AFTER {
            (self.doublings, self.successes, self.changed_at) = (0, 0, now);
        }
        self.running += 1;
    }

    /// `is_success` is `None` if the job says nothing of the pool.
    pub fn end(&mut self, is_success: Option<bool>, now: Instant) {
        // A window that is not used has not been shown to be safe.
        let is_used = 2 * self.running > self.window();
        self.running -= 1;
        let Some(is_success) = is_success else { return };
        self.ended_at = now;
        if !is_success {
            self.paused_until = now + BACKOFF.after(self.failures);
            (self.doublings, self.successes, self.changed_at) = (self.doublings.saturating_sub(1), 0, now);
            self.failures = self.failures.saturating_add(1);
            return;
        }
        (self.successes, self.failures) = (self.successes.saturating_add(1), 0);
        if is_used && self.successes >= self.window() && now >= self.changed_at + STEP {
            (self.doublings, self.successes, self.changed_at) = (self.doublings + 1, 0, now);
        }
    }
}
