//! Makes the filter's own HTTP calls, and hands each reply to the part that made the call.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use hashbrown::HashMap;

use super::fetch::{Fetch, FetchId, Fetched};
use super::interface::Host;

type ReplySlot = Rc<Cell<Option<Fetched>>>;

/// Its clones are one client.
#[derive(Clone)]
pub struct HttpClient {
    host: Rc<dyn Host>,
    pending: Rc<RefCell<HashMap<FetchId, ReplySlot>>>,
}

/// A call that is under way. Envoy cannot cancel it, so dropping this only discards its reply.
pub struct PendingFetch {
    pub id: FetchId,
    reply: ReplySlot,
}

impl PendingFetch {
    pub fn take_reply(&self) -> Option<Fetched> {
        self.reply.take()
    }
}

impl HttpClient {
    pub fn new(host: Rc<dyn Host>) -> HttpClient {
        HttpClient { host, pending: Rc::default() }
    }

    /// `None` if it could not start. Only for use within a poll.
    pub fn start(&self, call: &Fetch) -> Option<PendingFetch> {
        let (id, reply) = (self.host.fetch(call)?, ReplySlot::default());
        self.pending.borrow_mut().insert(id, reply.clone());
        Some(PendingFetch { id, reply })
    }

    /// For use in a `Task`. A call that could not start reads as one that broke off.
    pub async fn fetch(&self, call: Fetch) -> Fetched {
        let Some(pending) = self.start(&call) else { return Fetched::default() };
        drop(call);
        poll_fn(|_| pending.take_reply().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub fn deliver(&self, id: FetchId, reply: Fetched) {
        if let Some(slot) = self.pending.borrow_mut().remove(&id) {
            slot.set(Some(reply));
        }
    }
}
