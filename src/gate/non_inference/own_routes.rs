//! The routes that the filter answers itself.

use std::ops::ControlFlow::{Break, Continue};

use serde_json::{Value, json};
use weirgate_control::{Supervisor, authenticate, list_overrides};
use weirgate_core::request::{Actions, Head, OWN_ROUTES, Reply};
use weirgate_core::{Duration, Refusal, RequestId};

use crate::gate::action::Action;
use crate::gate::driver::{Gate, context};
use crate::gate::table::{State, Step};
use crate::gate::upload::Upload;

/// How often the status looks for the list of the fleet's members, and when it does without.
const LOOK_FOR_ROSTER: Duration = Duration::from_millis(10);
const ROSTER_TIMEOUT: Duration = Duration::from_secs(2);

impl Gate {
    pub(in crate::gate) fn answer_own_route(&mut self, id: RequestId, mut head: Box<Head>) -> Step {
        if let Some(reply) = self.supervisor.as_ref().and_then(|it| it.answer(context!(self), &head)) {
            return Step::finish(Action::Reply(reply), None);
        }
        let identified = head.objection.take().map_or(Ok(()), Err);
        let route = head.endpoint.path.strip_prefix(OWN_ROUTES).unwrap_or_default();
        if let Some((job, jobs)) = route.strip_prefix("jobs/").zip(self.jobs.as_mut()) {
            return match identified.map(|()| jobs.api.open_route(context!(self), id, &head, job)) {
                Ok(Some(due)) => Step::wait(State::AwaitingJob(head), due),
                other => self.finish_own_route(&head, other.map(|_| None)),
            };
        }
        let operator = || authenticate(&self.policy, &head).map(drop);
        let reply = match (head.method(), route, route.strip_prefix("overrides/")) {
            ("GET", "wait", _) => identified.and_then(|()| self.expected_wait(&head)).map(Some),
            _ if self.policy.operators.is_empty() => Ok(None),
            ("GET", "status", _) => match operator() {
                Ok(()) if weirgate_fleet::ask_for_roster(context!(self)) => return self.await_roster(head),
                operator => operator.map(|()| Some(self.status(None))),
            },
            ("GET", "overrides", _) => operator()
                .map(|()| Some(Reply::json(200, &json!({"overrides": list_overrides(self.replica.ledger())})))),
            ("POST", "overrides", _) => match self.operators.authenticate_change(context!(self), &head) {
                Ok(_) => return self.keep_reading(head, Upload::new(self.now())),
                Err(refusal) => Err(refusal),
            },
            ("DELETE", _, Some(id)) => self.operators.delete(context!(self), &mut self.overrides, &head, id),
            _ => Ok(None),
        };
        self.finish_own_route(&head, reply)
    }

    /// `roster` is the list of the fleet's members, if it could be read.
    fn status(&mut self, roster: Option<Value>) -> Reply {
        let mut status = weirgate_control::status(context!(self));
        status["policy"]["rejected"] = self.supervisor.as_ref().and_then(Supervisor::rejection).into();
        if let Some(fleet) = weirgate_fleet::membership(context!(self)) {
            status["fleet"] = fleet;
            status["fleet"]["members"] = roster.into();
        }
        Reply::json(200, &status)
    }

    pub(in crate::gate) fn await_roster(&mut self, head: Box<Head>) -> Step {
        let (roster, now) = (weirgate_fleet::roster_since(context!(self), head.history.arrived), self.now());
        if roster.is_none() && now < head.history.arrived + ROSTER_TIMEOUT {
            return Step::wait(State::AwaitingRoster(head), now + LOOK_FOR_ROSTER);
        }
        let status = self.status(roster);
        self.finish_own_route(&head, Ok(Some(status)))
    }

    pub(in crate::gate) fn await_job(&mut self, id: RequestId, head: Box<Head>) -> Step {
        match self.jobs.as_mut().map_or(Break(Ok(None)), |jobs| jobs.api.resume_route(context!(self), id)) {
            Continue(due) => Step::wait(State::AwaitingJob(head), due),
            Break(reply) => self.finish_own_route(&head, reply),
        }
    }

    pub(in crate::gate) fn post_override(&mut self, head: &Head, body: &[u8]) -> Step {
        let reply = self.operators.post(context!(self), &mut self.overrides, head, body);
        self.finish_own_route(head, reply.map(Some))
    }

    /// `None` is for what does not exist.
    fn finish_own_route(&mut self, head: &Head, reply: Result<Option<Reply>, Refusal>) -> Step {
        let reply = match reply {
            Ok(Some(reply)) => reply,
            Ok(None) => {
                let is_for_job = self.jobs.is_some() && head.endpoint.path.contains("/jobs/");
                let refusal = Refusal::invalid(match self.policy.operators.is_empty() {
                    _ if is_for_job => "There is no such job for this caller, or it ended too long ago.",
                    true => {
                        "There is no such route. With no `operators` in the policy, there is only GET /weirgate/v1/wait."
                    }
                    false => {
                        "There is no such route or override; use `wait`, `status` or `overrides` under /weirgate/v1/."
                    }
                });
                Reply { status: 404, ..Reply::refusing_head(head.endpoint.vendor, refusal, &mut self.random) }
            }
            Err(refusal) => return self.refuse_head(head, None, refusal),
        };
        Step::finish(Action::Reply(reply), self.record_of_head(head, Actions::ANSWERED.into(), None))
    }
}
