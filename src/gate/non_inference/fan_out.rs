//! Puts a request with no body to several pools at once: a preflight, or one for the list of models.

use weirgate_core::policy::PoolIndex;
use weirgate_core::request::{Head, HeaderEdit};
use weirgate_core::{Duration, Instant, RequestId};

use crate::gate::cors::is_preflight;
use crate::gate::driver::Gate;
use crate::gate::table::{FanOut, State, Step};

/// A pool that takes longer is left out of the answer.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The same beyond this many calls on one worker.
const MAX_CALLS: usize = 256;

impl Gate {
    pub(super) fn fan_out(&mut self, head: Box<Head>, unsent: Vec<(PoolIndex, HeaderEdit)>) -> Step {
        self.replica.wake_self();
        Step::wait(
            State::FanningOut(FanOut { head, unsent, pending: Vec::new(), replies: Vec::new() }.into()),
            Instant::ZERO,
        )
    }

    pub(in crate::gate) fn resume_fan_out(&mut self, id: RequestId, mut fan_out: Box<FanOut>) -> Step {
        let FanOut { head, unsent, pending, replies } = &mut *fan_out;
        for (pool, edit) in unsent.drain(..).take(MAX_CALLS.saturating_sub(self.fan_out_calls.len())) {
            if let Some(fetch) = self.pools.fetch(&self.policy.pools[pool], &head.headers, edit, Vec::new(), TIMEOUT) {
                self.fan_out_calls.insert(fetch.id, id);
                pending.push((pool, fetch));
            }
        }
        pending.retain(|(pool, fetch)| fetch.take_reply().map(|reply| replies.push((*pool, reply))).is_none());
        match pending.is_empty() {
            true if is_preflight(&head.headers) => self.finish_preflight(id, head, replies),
            true => self.finish_listing(head, replies),
            // Every call is answered, if only by its timeout.
            false => Step::wait(State::FanningOut(fan_out), None),
        }
    }
}
