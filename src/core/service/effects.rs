//! What a service asks the gate to do for it.

use std::collections::VecDeque;
use std::rc::Rc;

use super::subrequest::{Progress, Subrequest, SubrequestHandle};
use crate::RequestId;
use crate::admission::Override;
use crate::policy::Policy;

pub enum Effect {
    /// Ask again about a request that this service has parked.
    Wake(RequestId),
    Start(SubrequestHandle, Box<Subrequest>),
    Cancel(RequestId),
    /// An override has changed the policy.
    UsePolicy(Rc<Policy>),
    /// Another Envoy of the fleet has imposed or lifted an override.
    Impose(Box<Override>),
    Lift(u64),
}

/// The gate carries them out in order, as soon as the service has returned.
#[derive(Default)]
pub struct Effects {
    queue: VecDeque<Effect>,
    started: u64,
}

impl Effects {
    pub fn push(&mut self, effect: Effect) {
        self.queue.push_back(effect);
    }

    pub fn pop(&mut self) -> Option<Effect> {
        self.queue.pop_front()
    }

    /// It begins at the next poll.
    pub fn start(&mut self, subrequest: Subrequest) -> SubrequestHandle {
        let handle = SubrequestHandle::numbered(self.started);
        self.started += 1;
        self.push(Effect::Start(handle.clone(), subrequest.into()));
        handle
    }

    /// One that its provider has already runs to its end, and is charged.
    pub fn cancel(&mut self, handle: &SubrequestHandle) {
        if handle.is_awaited() {
            self.push(Effect::Cancel(handle.id));
        }
        handle.set(Progress::Closed);
    }
}
