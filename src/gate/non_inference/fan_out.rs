//! Puts a request with no body to several pools at once: a preflight, a list of models or a stored response.

use weirgate_core::policy::PoolIndex;
use weirgate_core::request::HeaderEdit;
use weirgate_core::{Duration, Instant, RequestId};

use crate::gate::driver::Gate;
use crate::gate::table::{Asker, FanOut, State, Step};

/// A pool that takes longer is left out of the answer.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A worker has at most this many such calls at once.
const MAX_CALLS: usize = 256;
/// How often a lookup that lacks room for its calls tries again. Any other request does without them.
const RETRY_EVERY: Duration = Duration::from_millis(20);

impl Gate {
    pub(super) fn fan_out(&mut self, asker: Asker, unsent: Vec<(PoolIndex, HeaderEdit)>) -> Step {
        self.replica.wake_self();
        let (pending, replies, gives_up_at) = (Vec::new(), Vec::new(), self.now() + TIMEOUT);
        Step::wait(State::FanningOut(FanOut { asker, unsent, pending, replies, gives_up_at }.into()), Instant::ZERO)
    }

    pub(in crate::gate) fn resume_fan_out(&mut self, id: RequestId, mut fan_out: Box<FanOut>) -> Step {
        let FanOut { asker, unsent, pending, replies, gives_up_at } = &mut *fan_out;
        let (headers, is_lookup, deadline) = match &*asker {
            Asker::Preflight(head) | Asker::Listing(head) => (&head.headers, false, Instant::NEVER),
            Asker::Response(head) => (&head.headers, true, Instant::NEVER),
            Asker::Call(call, headers) => (&**headers, true, call.deadline()),
        };
        let (now, room) = (self.now(), MAX_CALLS.saturating_sub(self.fan_out_calls.len()));
        for (pool, edit) in unsent.drain(..room.min(unsent.len())) {
            if let Some(fetch) = self.pools.fetch(&self.policy.pools[pool], headers, edit, Vec::new(), TIMEOUT) {
                self.fan_out_calls.insert(fetch.id, id);
                pending.push((pool, fetch));
            }
        }
        unsent.retain(|_| is_lookup && now < *gives_up_at);
        pending.retain(|(pool, fetch)| fetch.take_reply().map(|reply| replies.push((*pool, reply))).is_none());
        let is_found = is_lookup && replies.iter().any(|(_, reply)| reply.status() == Some(200));
        // Every call is answered, if only by its timeout.
        if !(is_found || pending.is_empty() && unsent.is_empty() || now >= deadline) {
            let due = if unsent.is_empty() { deadline } else { deadline.min(now + RETRY_EVERY) };
            return Step::wait(State::FanningOut(fan_out), Some(due).filter(|due| *due < Instant::NEVER));
        }
        let FanOut { asker, replies, .. } = *fan_out;
        match asker {
            Asker::Preflight(head) => self.finish_preflight(id, &head, &replies),
            Asker::Listing(head) => self.finish_listing(&head, &replies),
            Asker::Response(head) => self.finish_lookup(&head, &replies),
            Asker::Call(call, _) => self.finish_lookup_for_call(id, call, &replies),
        }
    }
}
