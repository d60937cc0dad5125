//! Holds the requests that reach a new Envoy before it has read its fleet's overrides, such as a revoked key.

use weirgate_core::policy::Identity;
use weirgate_core::protocol::validation;
use weirgate_core::request::Head;
use weirgate_core::routing::{Caller, classify};
use weirgate_core::{Duration, Reason, Refusal, RequestId, SECOND};

use super::driver::Gate;
use super::table::{EarlyRequest, State, Step};
use super::upload::Upload;

const LOOK_AGAIN: Duration = Duration::from_millis(5);

fn starting() -> Refusal {
    Refusal::new(Reason::RouteUnavailable, "The gateway is still starting.").retry_in(SECOND)
}

impl Gate {
    /// It ends when the fleet answers or cannot be reached, and so within one lease.
    pub(super) fn awaits_overrides(&self) -> bool {
        let lease = self.replica.ledger().lease().filter(|_| !self.policy.operators.is_empty());
        lease.is_some_and(|lease| lease.announced.is_none() && !lease.has_lapsed(self.now()))
    }

    fn has_keys(&self) -> bool {
        matches!(self.policy.identity, Identity::ApiKeys(_))
    }

    /// Whether an override that this Envoy has yet to read could change its fate.
    pub(super) fn is_early(&self, head: &Head) -> bool {
        self.awaits_overrides()
            && head.objection.is_none()
            && (self.has_keys() || !head.is_for_gate())
            && !head.always_passes(&self.policy)
            && validation::check_request(&head.headers, &head.endpoint).is_ok()
    }

    pub(super) fn read_early(&mut self, head: Box<Head>) -> Step {
        match head.declared_length() {
            // It may be an upload that passes unread, and there is no room to hold one.
            Some(length) if length > self.policy.max_body_bytes => self.refuse_head(&head, None, starting()),
            _ => self.keep_reading(head, Upload::early(self.now())),
        }
    }

    pub(super) fn hold_early(&mut self, id: RequestId, head: Box<Head>, body: &[u8]) -> Step {
        if !self.awaits_overrides() {
            return self.place_early(id, head, body);
        }
        match self.memory.hold(body.len()) {
            Some(_held) => self.resume_early(id, EarlyRequest { head, body: body.into(), _held }),
            None => self.refuse_head(&head, None, starting()),
        }
    }

    pub(super) fn resume_early(&mut self, id: RequestId, request: EarlyRequest) -> Step {
        if self.awaits_overrides() {
            return Step::wait(State::Early(request), self.now() + LOOK_AGAIN);
        }
        self.place_early(id, request.head, &request.body)
    }

    /// Its key is checked again, since it may now be known to be revoked.
    fn place_early(&mut self, id: RequestId, mut head: Box<Head>, body: &[u8]) -> Step {
        if self.has_keys()
            && let Err(refusal) =
                classify::identify(&self.policy, &head.headers, &head.endpoint, |_| None, self.clock.unix_ms())
        {
            (head.caller, head.objection) = (Caller::nobody(), Some(refusal));
        }
        match self.place_head(id, head) {
            Step { state: State::Reading(head, _), .. } => self.place_body(id, *head, body),
            step => step,
        }
    }
}
