//! A request with no body that is put to several pools at once: a preflight, or one for the list of models.

use hashbrown::HashMap;

use super::action::HeaderEdit;
use super::browsers::is_preflight;
use super::reading::Head;
use super::{Gate, Stage, Step};
use crate::books::RequestId;
use crate::clock::{Micros, SECOND};
use crate::fetch::{FetchId, Fetched};
use crate::host::Host;

/// A pool that takes longer is left out of the answer.
const TIMEOUT: Micros = 5 * SECOND;
/// The same beyond this many calls on one worker.
const MAX_CALLS: usize = 256;

/// The request and the pool of each call that is under way.
pub(super) type Inquiries = HashMap<FetchId, (RequestId, usize)>;

pub(super) struct Inquiry {
    pub head: Box<Head>,
    /// Each pool, with the changes that the request needs there. Calls can start only in a poll.
    unsent: Vec<(usize, HeaderEdit)>,
    awaited: usize,
    replies: Vec<(usize, Fetched)>,
}

impl<H: Host> Gate<H> {
    pub(super) fn inquire(&mut self, head: Box<Head>, unsent: Vec<(usize, HeaderEdit)>) -> Step {
        self.books.wake_self();
        Step::stay(Stage::Inquiring(Box::new(Inquiry { head, unsent, awaited: 0, replies: Vec::new() })), 0)
    }

    pub(super) fn revisit_inquiring(&mut self, id: RequestId, mut inquiry: Box<Inquiry>) -> Step {
        let room = MAX_CALLS.saturating_sub(self.inquiries.len());
        for (pool, edit) in std::mem::take(&mut inquiry.unsent).into_iter().take(room) {
            let call = self.fetch_from(&self.policy.pools[pool], &inquiry.head.headers, edit, Vec::new(), TIMEOUT);
            if let Some(fetch) = call.and_then(|call| self.books.host.fetch(&call)) {
                self.inquiries.insert(fetch, (id, pool));
                inquiry.awaited += 1;
            }
        }
        match inquiry.awaited {
            0 if is_preflight(&inquiry.head.headers) => self.finish_preflight(id, &inquiry.head, inquiry.replies),
            0 => self.finish_listing(&inquiry.head, inquiry.replies),
            // Every call is answered, if only by its timeout.
            _ => Step::stay(Stage::Inquiring(inquiry), Micros::MAX),
        }
    }

    /// Call early in each poll.
    pub(super) fn run_inquiries(&mut self) {
        let is_own = |fetch: &FetchId, _: &mut Fetched| self.inquiries.contains_key(fetch);
        for (fetch, reply) in self.fetched.extract_if(is_own).collect::<Vec<_>>() {
            if let Some((id, pool)) = self.inquiries.remove(&fetch)
                && let Some((Stage::Inquiring(inquiry), _)) = self.requests.get_mut(&id)
            {
                inquiry.replies.push((pool, reply));
                inquiry.awaited -= 1;
                self.revisit_now(id);
            }
        }
    }
}
