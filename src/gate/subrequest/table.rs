//! The subrequests of one worker.

use std::collections::VecDeque;

use hashbrown::HashMap;
use weirgate_core::host::{FetchId, PendingFetch};
use weirgate_core::policy::PoolIndex;
use weirgate_core::request::{History, Summary};
use weirgate_core::service::{Subrequest, SubrequestHandle};
use weirgate_core::{Held, RequestId};

pub struct Open {
    pub handle: SubrequestHandle,
    pub subrequest: Subrequest,
    /// A fetch cannot be cancelled, so the subrequest keeps its slot for as long as this is set.
    pub fetch: Option<PendingFetch>,
    /// Set when an attempt has ended.
    pub next_attempt: Option<AfterAttempt>,
    pub _held: Held,
}

pub enum AfterAttempt {
    Retry(History),
    Finish(Summary),
}

/// Their number is bounded by their services, and by the queues in which they wait.
#[derive(Default)]
pub struct Subrequests {
    pub(super) open: HashMap<RequestId, Open>,
    /// Those with an attempt to begin.
    pub(super) ready: VecDeque<(RequestId, History)>,
    pub(super) fetches: HashMap<FetchId, RequestId>,
    /// Those whose fetch has its reply.
    pub(super) answered: Vec<RequestId>,
    /// One has been started or has finished since the last poll began.
    pub needs_poll: bool,
}

impl Subrequests {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn is_awaited(&self, id: RequestId) -> bool {
        self.open.get(&id).is_some_and(|open| open.handle.is_awaited())
    }

    pub fn is_shared(&self, id: RequestId) -> bool {
        self.open.get(&id).is_some_and(|open| open.subrequest.is_shared)
    }

    pub fn key_pool(&self, id: RequestId) -> Option<PoolIndex> {
        self.open.get(&id)?.subrequest.key_pool
    }

    pub fn note_reply(&mut self, fetch: FetchId) {
        self.answered.extend(self.fetches.remove(&fetch));
    }

    pub fn retry(&mut self, id: RequestId, history: History) {
        self.open.entry(id).and_modify(|open| open.next_attempt = Some(AfterAttempt::Retry(history)));
    }

    pub fn set_summary(&mut self, id: RequestId, summary: Summary) {
        self.open.entry(id).and_modify(|open| open.next_attempt = Some(AfterAttempt::Finish(summary)));
    }
}
