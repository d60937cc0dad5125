//! The one place where a request that has ended gives back what it holds, and is charged, counted and recorded.

use weirgate_cache::Ended;
use weirgate_core::admission::{KeyFate, Settlement, narrow};
use weirgate_core::health::Outcome;
use weirgate_core::host::Origin;
use weirgate_core::request::{Actions, Call, Charge, Decision, Head, PastAttempt, Sender, Summary};
use weirgate_core::telemetry::{Timing, record};
use weirgate_core::{Duration, Reason, Refusal, RequestId, SECOND, Stage};

use super::billing;
use super::driver::{Gate, context};
use super::in_flight::{InFlight, Retry, Stop, Upstream};
use super::table::{Asker, State};

/// How long after its backoff a retry's `Idempotency-Key` is kept for it.
const KEY_GRACE: Duration = SECOND;

/// A key is spent unless nothing came of the request, and its caller was told so.
fn key_fate(flight: &InFlight) -> KeyFate {
    let has_failed_empty = flight.has_failed_unseen()
        || matches!(flight.stop(), Some(Stop::Intercepted | Stop::Refused(Reason::Preempted)))
        || flight.seen().is_some_and(|seen| seen.fault().is_some() && !seen.has_output());
    match flight.next_attempt() {
        Some(next) => KeyFate::KeptUntil(next.not_before + KEY_GRACE),
        None if has_failed_empty && !flight.may_have_acted() => KeyFate::Free,
        None => KeyFate::Spent,
    }
}

impl Gate {
    /// Call once for every request, however it ended. Returns its decision record, unless another attempt follows.
    pub fn on_end(&mut self, id: RequestId, ended_by: &dyn Fn() -> Origin) -> Option<String> {
        self.cors.leave(id);
        self.names.remove(&id);
        let (state, _) = self.requests.take(id)?;
        self.clock.read();
        let abandoned = Decision::from(Actions::ABANDONED);
        let record = match state {
            State::Done(record) => record,
            State::Reading(head, _) if ended_by() == Origin::BodyLimit => {
                self.conclude_head(&head, Decision::refused(Reason::TooLarge), None)
            }
            State::Reading(head, _) | State::AwaitingRoster(head) => self.conclude_head(&head, abandoned, None),
            State::Early(request) => self.conclude_head(&request.head, abandoned, None),
            State::FanningOut(fan_out) => match fan_out.asker {
                Asker::Preflight(head) | Asker::Listing(head) | Asker::Response(head) => {
                    self.conclude_head(&head, abandoned, None)
                }
                Asker::Call(call, _) => self.conclude(id, &call, Summary::unsent(&call, abandoned, self.now())),
            },
            State::AwaitingJob(head) => self.record_of_head(&head, abandoned, None),
            State::Parked(call, _) | State::BackingOff(call) | State::Queued(call, _) => {
                self.replica.release(id, Settlement::UNSENT);
                self.conclude(id, &call, Summary::unsent(&call, abandoned, self.now()))
            }
            State::InFlight(flight) => self.end_attempt(id, flight, ended_by),
        };
        self.leave_services(id);
        self.apply_effects();
        self.replica.serve_waiters();
        record
    }

    fn end_attempt(
        &mut self,
        id: RequestId,
        mut flight: Box<InFlight>,
        ended_by: &dyn Fn() -> Origin,
    ) -> Option<String> {
        // Envoy answers a reset under held headers by itself, and shows the filter only this.
        if flight.held_headers().is_some() && ended_by().is_broken_connection() {
            flight.upstream = Upstream::Stopped(Stop::Broken);
            self.answer_failure(id, &mut flight, Refusal::broken());
        }
        if flight.has_news(true) {
            self.remember_reply(id, &mut flight, true);
        }
        let outcome = flight.outcome(&self.policy, ended_by);
        let charge = self.settle(id, &flight, outcome);
        let (pool, status, sent) = (flight.attempt.route.pool(&self.policy).id, flight.reply.status, flight.sent);
        flight.call.history.charge += charge;
        flight.call.history.ended.push(PastAttempt { pool, outcome, status, sent, took: self.now() - sent });
        let InFlight { call, attempt, would, reply, .. } = &*flight;
        let ended =
            Ended { attempt, outcome, reply: reply.watch.as_ref(), is_complete: flight.is_complete(), would: *would };
        self.cache.finish_recording(context!(self), id, call, ended);
        let Retry::Planned(next) = &flight.retry else { return self.conclude(id, call, flight.summary(Some(outcome))) };
        self.cancel_full_job(id);
        match (call.history.sender, &self.front) {
            (Sender::FrontHop(attempt), Some(front)) => front.carry_over(attempt, &call.history),
            _ => {
                let mut next = (**next).clone();
                next.carry_over(&call.history);
                self.subrequests.retry(id, next);
            }
        }
        None
    }

    /// Tells the ledger and the metrics of an attempt that has ended.
    fn settle(&mut self, id: RequestId, flight: &InFlight, outcome: Outcome) -> Charge {
        let (InFlight { call, attempt, .. }, now, is_success) = (flight, self.now(), outcome == Outcome::Success);
        let charge @ Charge { usage, cost, is_estimate } =
            billing::charge(&self.policy, flight, self.replica.claim(id), outcome, now);
        let first_output = flight.reply.first_output.filter(|_| is_success || call.streams());
        let settlement = Settlement {
            outcome,
            first_output,
            input: narrow(usage.total() - usage.output),
            cached: match self.replica.claim(id).filter(|_| is_estimate && usage.cache_read == 0) {
                Some(claim) => claim.tokens.cached,
                None => narrow(usage.cache_read),
            },
            output: narrow(usage.output),
            cost,
            sample: (is_success && !is_estimate)
                .then(|| (narrow(call.prompt_tokens(attempt) + call.stored_tokens()), narrow(call.body.choices))),
            pause: flight
                .blame(&self.policy)
                .and_then(|it| it.pause)
                .filter(|_| flight.owed.pause && outcome != Outcome::Unsent),
            is_unanswered: matches!(outcome, Outcome::Abandoned | Outcome::OutOfTime)
                && flight.reply.first_output.is_none()
                && self.pools.answered[attempt.route.pool] <= flight.sent,
            cap_rule: flight.cap_rule(),
            key: key_fate(flight),
        };
        self.replica.release(id, settlement);

        let cx = context!(self);
        let subject = cx.subject(call, &attempt.route);
        cx.metrics.count_attempt(attempt.route.pool(cx.policy), outcome);
        cx.metrics.count_placement(attempt.route.pool(cx.policy), attempt.pool_reason);
        cx.metrics.count_usage(subject, usage, is_estimate, cost);
        let timings = [
            (Timing::QueueWait, Some(flight.sent - call.ready)),
            (Timing::FirstOutput, first_output),
            (Timing::Duration, flight.next_attempt().is_none().then(|| cx.now() - call.history.arrived)),
        ];
        for (timing, took) in timings {
            if let Some(took) = took.filter(|_| !call.history.is_subrequest()) {
                cx.metrics.time(subject, timing, took);
            }
        }
        charge
    }

    /// Counts a call that has been decided, and returns its record. A subrequest's summary goes to its service instead.
    pub(super) fn conclude(&mut self, id: RequestId, call: &Call, summary: Summary) -> Option<String> {
        if call.history.is_subrequest() {
            // Envoy's access log sees no call that the filter makes, so this record goes to Envoy's own log.
            if summary.attempts > 0 && !self.subrequests.is_shared(id) {
                let decision = Decision { actions: summary.decision.actions | Actions::INTERNAL, ..summary.decision };
                let internal = Summary { decision, ..summary.clone() };
                self.audit.host.audit(&self.record_of(call, &internal));
            }
            self.subrequests.set_summary(id, summary);
            return None;
        }
        let cx = context!(self);
        let subject = cx.subject(call, summary.route(call));
        cx.metrics.count_request(subject, summary.decision, summary.would);
        self.monitor.note(cx, call, &summary);
        let has_answer = summary.outcome() == Some(Outcome::Success)
            || summary.sent.as_ref().is_some_and(|it| it.first_output.is_some());
        if !summary.is_reduced() || !has_answer {
            self.cancel_full_job(id);
        }
        self.writes_records.then(|| self.record_of(call, &summary))
    }

    fn record_of(&self, call: &Call, summary: &Summary) -> String {
        let cause = self.credential_cause(call, summary).map(|lack| lack.message);
        record::of_call(&self.policy, call, summary, self.stage_of(call, summary), cause.as_deref(), self.now())
    }

    pub(super) fn stage_of(&self, call: &Call, summary: &Summary) -> Stage {
        self.replica.ledger().stage(summary.own_route(call).pool(&self.policy).id, self.now())
    }

    /// The same for a request that never became a call. `would` is what an observed policy wanted.
    pub(super) fn conclude_head(&mut self, head: &Head, decision: Decision, would: Option<Decision>) -> Option<String> {
        if head.history.is_subrequest() {
            return None;
        }
        let cx = context!(self);
        let subject = cx.subject_of_head(head);
        cx.metrics.count_request(subject, decision, would);
        self.record_of_head(head, decision, would)
    }

    pub(super) fn record_of_head(&self, head: &Head, decision: Decision, would: Option<Decision>) -> Option<String> {
        self.writes_records.then(|| record::of_head(&self.policy, head, decision, would))
    }

    fn cancel_full_job(&mut self, id: RequestId) {
        if let Some(jobs) = &mut self.jobs {
            jobs.api.cancel_full_job(id);
        }
    }
}
