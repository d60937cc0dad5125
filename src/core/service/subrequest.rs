//! An inference call that a service makes. It is admitted, retried and charged like any request.

use std::cell::RefCell;
use std::rc::Rc;

use crate::policy::PoolIndex;
use crate::request::{Reply, Summary};
use crate::routing::{Caller, Profile};
use crate::{Headers, RequestId};

/// Envoy numbers its streams with 32 bits.
const FIRST_ID: RequestId = 1 << 32;

pub fn is_subrequest(id: RequestId) -> bool {
    id >= FIRST_ID
}

pub struct Subrequest {
    pub caller: Caller,
    /// Its timeout and its wait count from its start.
    pub profile: Profile,
    /// With `:method` and `:path`. A pool that has no `url` is sent this `:authority`.
    pub headers: Headers,
    pub body: Vec<u8>,
    /// The only pool that may be sent a key in `headers`.
    pub key_pool: Option<PoolIndex>,
    /// A request to wake when it has finished.
    pub waiter: Option<RequestId>,
    /// Its charge is shared out among callers' records, so it has none of its own.
    pub is_shared: bool,
}

pub struct SubrequestResult {
    /// What a caller would have got.
    pub reply: Reply,
    /// `None` if it was refused before it became a call.
    pub summary: Option<Summary>,
    /// The pool's reply had begun. Envoy discards one that is reset, or is over 32 MiB.
    pub was_broken_off: bool,
}

pub enum Progress {
    Unsent,
    Sent,
    Finished(Box<SubrequestResult>),
    /// Its result has been taken, or it was cancelled.
    Closed,
}

/// The service holds one clone, and the gate another.
#[derive(Clone)]
pub struct SubrequestHandle {
    pub id: RequestId,
    progress: Rc<RefCell<Progress>>,
}

impl SubrequestHandle {
    pub(super) fn numbered(number: u64) -> SubrequestHandle {
        SubrequestHandle { id: FIRST_ID + number, progress: Rc::new(Progress::Unsent.into()) }
    }

    pub fn is_awaited(&self) -> bool {
        matches!(*self.progress.borrow(), Progress::Unsent | Progress::Sent)
    }

    pub fn is_sent(&self) -> bool {
        matches!(*self.progress.borrow(), Progress::Sent)
    }

    pub fn set(&self, progress: Progress) {
        self.progress.replace(progress);
    }

    /// `None` until it has finished.
    pub fn take_result(&self) -> Option<SubrequestResult> {
        match (!self.is_awaited()).then(|| self.progress.replace(Progress::Closed))? {
            Progress::Finished(result) => Some(*result),
            _ => None,
        }
    }
}
