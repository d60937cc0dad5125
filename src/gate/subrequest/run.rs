//! Takes a subrequest through its attempts.

use std::ops::ControlFlow::{Break, Continue};

use weirgate_core::host::{Fetched, Origin, PendingFetch};
use weirgate_core::protocol::Endpoint;
use weirgate_core::protocol::request::BodyEdit;
use weirgate_core::request::{Head, HeaderEdit, History, Reply, Sender};
use weirgate_core::service::{Progress, Subrequest, SubrequestHandle, SubrequestResult};
use weirgate_core::{Headers, Refusal, RequestId};

use super::table::{AfterAttempt, Open};
use crate::gate::action::{Action, ReplyStart};
use crate::gate::driver::Gate;
use crate::gate::in_flight::Stop;
use crate::gate::pools::{BACKSTOP, copy_headers};

impl Gate {
    pub(in crate::gate) fn start_subrequest(&mut self, handle: SubrequestHandle, mut subrequest: Subrequest) {
        // The key was spent by the request for which it is run.
        subrequest.headers = subrequest.headers.iter().filter(|(name, _)| *name != b"idempotency-key").collect();
        let history = History::new(&subrequest.headers, Sender::Gate, &self.clock, self.random.u64(..));
        let (id, held) = (handle.id, self.memory.count(subrequest.body.len()));
        self.subrequests.open.insert(id, Open { handle, subrequest, fetch: None, next_attempt: None, _held: held });
        self.subrequests.ready.push_back((id, history));
        self.ask_for_poll();
    }

    /// One that its provider has already runs to its end, and is charged.
    pub(in crate::gate) fn cancel_subrequest(&mut self, id: RequestId) {
        if self.requests.in_flight(id).is_none() {
            self.end_subrequest_attempt(id, None, false);
        }
    }

    fn ask_for_poll(&mut self) {
        self.subrequests.needs_poll = true;
        self.replica.wake_self();
    }

    pub(in crate::gate) fn run_subrequests(&mut self) {
        self.subrequests.needs_poll = false;
        for id in std::mem::take(&mut self.subrequests.answered) {
            if let Some(reply) = self.subrequests.open.get_mut(&id).and_then(|open| open.fetch.take()?.take_reply()) {
                self.receive(id, reply);
            }
        }
        while let Some((id, history)) = self.subrequests.ready.pop_front() {
            self.begin_attempt(id, history);
        }
    }

    fn begin_attempt(&mut self, id: RequestId, history: History) {
        let Some(Open { subrequest, .. }) = self.subrequests.open.get_mut(&id) else { return };
        let body = std::mem::take(&mut subrequest.body);
        let head = Head {
            headers: subrequest.headers.iter().collect(),
            endpoint: Endpoint::of(&subrequest.headers),
            caller: subrequest.caller.clone(),
            history,
            profile: Some(subrequest.profile.clone()),
            objection: None,
        };
        let step = match self.read_call(id, head, &body) {
            Continue(call) => self.admit(id, call),
            Break(step) => step,
        };
        self.subrequests.open.entry(id).and_modify(|open| open.subrequest.body = body);
        if let Some(action) = self.commit(id, step) {
            self.act_for_subrequest(id, action);
        }
    }

    pub(in crate::gate) fn act_for_subrequest(&mut self, id: RequestId, action: Action) {
        match (action, self.requests.in_flight(id)) {
            (Action::Forward { headers, body }, _) => {
                match (self.fetch(id, headers, &body), self.subrequests.open.get_mut(&id)) {
                    (Some(fetch), Some(open)) => {
                        self.subrequests.fetches.insert(fetch.id, id);
                        open.fetch = Some(fetch);
                        open.handle.set(Progress::Sent);
                    }
                    _ => self.receive(id, Fetched { origin: Origin::Unreachable, ..Fetched::default() }),
                }
            }
            (Action::Reply(reply), None) => self.end_subrequest_attempt(id, Some(reply), false),
            (Action::Reply(reply), Some(flight)) if flight.stop() == Some(Stop::Unreachable) => {
                self.end_subrequest_attempt(id, Some(reply), false)
            }
            // The gate has given up on its fetch, and its service need not wait for that to end.
            (Action::Reply(reply), Some(flight)) if flight.next_attempt().is_none() => {
                self.hand_back(
                    id,
                    SubrequestResult { reply, summary: Some(flight.summary(None)), was_broken_off: false },
                );
            }
            // A reply that comes whole is never cut once it has begun.
            (Action::Reply(_) | Action::Release(_) | Action::Flush(_) | Action::Reset, _) => {}
        }
    }

    fn fetch(&self, id: RequestId, edit: HeaderEdit, body: &BodyEdit) -> Option<PendingFetch> {
        let (flight, subrequest) = (self.requests.in_flight(id)?, &self.subrequests.open.get(&id)?.subrequest);
        let timeout = flight.due(flight.call.class(&self.policy)) - self.now() + BACKSTOP;
        self.pools.fetch(
            flight.attempt.route.pool(&self.policy),
            &subrequest.headers,
            edit,
            body.apply(&subrequest.body),
            timeout,
        )
    }

    fn receive(&mut self, id: RequestId, mut fetched: Fetched) {
        let was_broken_off = fetched.status().is_none() && fetched.origin == Origin::Reset;
        let status = fetched.status().unwrap_or_else(|| {
            fetched.headers = Headers::from_iter([(":status", "503")]);
            503
        });
        // One that the gate has given up on has had its answer.
        let reply =
            self.watches(id).then(|| match self.on_response_headers(id, &fetched.headers, &|| fetched.origin) {
                Some(ReplyStart::Replace(refusal)) => refusal,
                start => {
                    let piece = self.on_response_body(id, &fetched.body, true);
                    let edit = if let Some(ReplyStart::Pass(edit)) = start { Some(edit) } else { piece.start };
                    let status = edit.as_ref().and_then(HeaderEdit::status).unwrap_or(status);
                    let headers = copy_headers(&fetched.headers, edit.unwrap_or_default());
                    Reply { status, headers, body: piece.replacement.unwrap_or(fetched.body), refusal: None }
                }
            });
        self.end_subrequest_attempt(id, reply, was_broken_off);
    }

    /// Gives back the attempt's slot. Then another begins, or the service gets `reply`.
    fn end_subrequest_attempt(&mut self, id: RequestId, reply: Option<Reply>, was_broken_off: bool) {
        self.on_end(id, &|| Origin::Other);
        let Some(open) = self.subrequests.open.get_mut(&id) else { return };
        let summary = match open.next_attempt.take() {
            Some(AfterAttempt::Retry(history)) if open.handle.is_awaited() => {
                open.handle.set(Progress::Unsent);
                self.subrequests.ready.push_back((id, history));
                return self.ask_for_poll();
            }
            Some(AfterAttempt::Finish(summary)) => Some(summary),
            _ => None,
        };
        if open.handle.is_awaited() {
            // With no reply, it was passed on with no slot, which only a stream can be.
            let reply = reply.unwrap_or_else(|| {
                let refusal = Refusal::denied("The policy does not let the gate make this call; send it yourself.");
                Reply::refusing_head(Endpoint::of(&open.subrequest.headers).vendor, refusal, &mut self.random)
            });
            self.hand_back(id, SubrequestResult { reply, summary, was_broken_off });
        }
        self.subrequests.open.remove(&id);
    }

    fn hand_back(&mut self, id: RequestId, result: SubrequestResult) {
        let Some(open) = self.subrequests.open.get(&id) else { return };
        open.handle.set(Progress::Finished(result.into()));
        if let Some(waiter) = open.subrequest.waiter {
            self.requests.wake(waiter);
        }
        self.ask_for_poll();
    }
}
