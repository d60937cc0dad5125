//! A call's way past the services. Each may let it continue, park it, answer it or refuse it.

use weirgate_core::request::{Call, CallerRetry, Decision, HeaderEdit, Reply, Summary};
use weirgate_core::service::{Answer, Next};
use weirgate_core::{Instant, Reason, Refusal, RequestId};

use super::action::Action;
use super::driver::{Gate, context};
use super::table::{Service, State, Step};

impl Gate {
    pub(super) fn place_call(&mut self, id: RequestId, call: Box<Call>) -> Step {
        let next = self.jobs.as_mut().map_or(Next::Continue, |jobs| jobs.api.look_up(context!(self), id, &call));
        self.follow(id, call, Service::JobLookup, next)
    }

    pub(super) fn resume_parked(&mut self, id: RequestId, mut call: Box<Call>, service: Service) -> Step {
        let cx = context!(self);
        let next = match service {
            Service::Cache => self.cache.resume(cx, id, &mut call),
            Service::Batch => self.batcher.resume(cx, id, &mut call),
            Service::JobLookup | Service::Jobs => {
                self.jobs.as_mut().map_or(Next::Continue, |it| it.api.resume(cx, id, &mut call))
            }
        };
        self.follow(id, call, service, next)
    }

    /// Does what `service` has said of the call.
    pub(super) fn follow(&mut self, id: RequestId, mut call: Box<Call>, service: Service, next: Next) -> Step {
        match (next, service) {
            (Next::Continue, Service::JobLookup) if call.class(&self.policy).terms.is_observed => {
                self.observe(id, call)
            }
            (Next::Continue, Service::JobLookup) => {
                let next = self.cache.look_up(context!(self), id, &mut call);
                self.follow(id, call, Service::Cache, next)
            }
            (Next::Continue, Service::Cache) => {
                let next = self.batcher.join(context!(self), id, &call);
                self.follow(id, call, Service::Batch, next)
            }
            (Next::Continue, Service::Batch | Service::Jobs) => self.admit(id, call),
            (Next::Park { until }, _) => self.park(id, call, service, until),
            (Next::Answer(answer), _) => self.answer_call(id, &call, *answer),
            (Next::Refuse(refusal), Service::Cache | Service::Batch) => self.defer_or_refuse(id, call, refusal),
            (Next::Refuse(refusal), Service::JobLookup | Service::Jobs) => self.refuse_call(id, &call, refusal),
        }
    }

    pub(super) fn park(&mut self, id: RequestId, call: Box<Call>, service: Service, until: Instant) -> Step {
        self.cache.set_queued(context!(self), id, None);
        Step::wait(State::Parked(call, service), until)
    }

    /// For a call that will not start.
    pub(super) fn defer_or_refuse(&mut self, id: RequestId, call: Box<Call>, refusal: Refusal) -> Step {
        let deferred = match &mut self.jobs {
            Some(jobs) => jobs.api.defer(context!(self), id, &call, refusal),
            None => Err(refusal),
        };
        match deferred {
            Ok(until) => self.park(id, call, Service::Jobs, until),
            Err(refusal) if refusal.reason.shows_scarcity() && refusal.reason != Reason::FallbackUnsupported => {
                let choice = call.choice(&self.policy, self.replica.ledger(), self.replica.moment());
                let why = choice.why_no_fallback(|route| call.draft_for(route, &choice));
                self.refuse_call(id, &call, why.into_iter().fold(refusal, Refusal::and))
            }
            Err(refusal) => self.refuse_call(id, &call, refusal),
        }
    }

    pub(super) fn refuse_call(&mut self, id: RequestId, call: &Call, refusal: Refusal) -> Step {
        let lack = self.lack_behind(call, Some(refusal.reason));
        let refusal = lack.into_iter().fold(refusal, |refusal, lack| refusal.and(lack.message));
        let summary = Summary::unsent(call, Decision::refused(refusal.reason), self.now());
        let (headers, retry) = (self.response_headers(id, call, &summary), CallerRetry::after(call.history.attempts()));
        let reply = Reply::refusing(call.endpoint.vendor, refusal, headers, retry, &mut self.random);
        self.finish_call(id, call, reply, summary)
    }

    fn answer_call(&mut self, id: RequestId, call: &Call, answer: Answer) -> Step {
        self.cache.keep_answer(context!(self), id, call, &answer);
        let Answer { mut reply, summary } = answer;
        let HeaderEdit { set: own, .. } = self.response_headers(id, call, &summary);
        reply.headers.retain(|(name, _)| own.iter().all(|(other, _)| other != name));
        reply.headers.extend(own);
        self.finish_call(id, call, reply, summary)
    }

    fn finish_call(&mut self, id: RequestId, call: &Call, reply: Reply, summary: Summary) -> Step {
        let record = self.conclude(id, call, summary);
        self.cache.give_up(context!(self), id);
        self.leave_services(id);
        Step::finish(Action::Reply(reply), record)
    }

    pub(super) fn leave_services(&mut self, id: RequestId) {
        self.cache.forget(context!(self), id);
        self.batcher.forget(context!(self), id);
        if let Some(jobs) = &mut self.jobs {
            jobs.api.forget(id);
        }
    }
}
