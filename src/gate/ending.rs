//! The one place where a request that has ended gives back what it holds, and is charged and counted.

use super::call::{Attempt, Call};
use super::retrying::may_have_acted;
use super::running::{Flight, Stop};
use super::{Gate, Stage};
use crate::admission::fact::{Label, Settlement};
use crate::admission::idempotency::KeyFate;
use crate::allowance::{self, narrow};
use crate::books::{Books, RequestId};
use crate::clock::{Micros, SECOND};
use crate::health::Outcome;
use crate::host::Host;
use crate::id::Id;
use crate::metrics::{self, NONE, Name, Subject, Timing};
use crate::money::{Money, Usage};
use crate::policy::{Class, Policy};
use crate::protocol::reply::{Fault, Seen, Watch};
use crate::refusal::{Reason, Refusal};
use crate::route::Route;

/// How long after its backoff a retry's `Idempotency-Key` is kept for it.
const KEY_GRACE: Micros = SECOND;

fn outcome(class: &Class, call: &Call, flight: &Flight, details: impl Fn() -> String) -> Outcome {
    let seen = flight.seen();
    let is_finished = seen.is_some_and(|seen| seen.is_finished);
    match (flight.stop, seen.and_then(Seen::fault)) {
        (Some(Stop::Intercepted), _) => Outcome::Unsent,
        (Some(Stop::Unreachable | Stop::Broken), _) | (_, Some(Fault::Provider)) => Outcome::Failure,
        (_, Some(Fault::Caller)) => Outcome::ClientError,
        (_, Some(Fault::RateLimit)) => Outcome::RateLimited,
        (_, Some(Fault::QuotaSpent)) => Outcome::QuotaSpent,
        (_, Some(Fault::Overload)) => Outcome::Overloaded,
        (Some(Stop::Refused(Reason::Preempted) | Stop::Cut(Reason::Preempted)), _) => Outcome::Preempted,
        (Some(Stop::Refused(Reason::UpstreamStalled) | Stop::Cut(Reason::UpstreamStalled)), _) => Outcome::Silent,
        (Some(_), _) => {
            // Only the policy's own deadline can show a pool to be silent; a caller's shorter one, or a long wait, cannot.
            let had_ample_time =
                call.profile.timeout == class.deadline && call.deadline() - flight.sent >= class.deadline / 2;
            if had_ample_time && !seen.is_some_and(Seen::has_output) { Outcome::Silent } else { Outcome::OutOfTime }
        }
        (None, None) if flight.is_complete && flight.watch.as_ref().is_some_and(Watch::lacks_ending) => {
            Outcome::Failure
        }
        // SDKs hang up as soon as they have read the last event.
        (None, None) if flight.is_complete || is_finished => Outcome::Success,
        (None, None) if details().starts_with("upstream_reset") => Outcome::Failure,
        (None, None) => Outcome::Abandoned,
    }
}

/// A key is spent unless nothing came of the request, and its caller was told so.
fn key_fate(call: &Call, flight: &Flight) -> KeyFate {
    let has_failed_empty = flight.has_failed_unseen
        || matches!(flight.stop, Some(Stop::Intercepted | Stop::Refused(Reason::Preempted)))
        || flight.seen().is_some_and(|seen| seen.fault().is_some() && !seen.has_output());
    match flight.retried_at {
        Some(next) => KeyFate::KeptUntil(next + KEY_GRACE),
        None if has_failed_empty && !may_have_acted(call, flight) => KeyFate::Free,
        None => KeyFate::Spent,
    }
}

impl<H: Host> Gate<H> {
    pub(super) fn settle(&mut self, id: RequestId, stage: Stage, details: impl Fn() -> String) {
        match stage {
            Stage::Reading(head) if details() == "request_payload_too_large" => {
                self.count_head(&head, "refused", Some(Reason::TooLarge))
            }
            Stage::Reading(head) => self.count_head(&head, "abandoned", None),
            Stage::BackingOff(call) | Stage::Waiting(call, _) => {
                self.release(id, Settlement::UNSENT);
                self.count_call(&call, &call.primary, "abandoned", None);
            }
            Stage::Running(call, attempt, mut flight) => {
                // Envoy answers a reset under held headers by itself, and shows the filter only this.
                if flight.held_start.is_some() && flight.stop.is_none() && details().starts_with("upstream_reset") {
                    flight.stop = Some(Stop::Broken);
                    self.answer_failure(id, (&call, &attempt, &mut flight), Refusal::broken());
                }
                let outcome = outcome(call.class(&self.policy), &call, &flight, details);
                self.settle_attempt(id, &call, &attempt, &flight, outcome);
            }
        }
    }

    fn settle_attempt(&mut self, id: RequestId, call: &Call, attempt: &Attempt, flight: &Flight, outcome: Outcome) {
        let seen = flight.seen();
        let never_ran = matches!(flight.stop, Some(Stop::Unreachable | Stop::Intercepted))
            || seen.is_some_and(|seen| {
                seen.is_rejection() || seen.fault().is_some() && !seen.has_output() && seen.usage().is_none()
            });
        let is_whole =
            outcome == Outcome::Success || seen.is_some_and(|seen| seen.fault().is_some() && !seen.has_output());
        let (usage, is_estimate) = match self.books.claim(id) {
            Some(claim) if !never_ran => allowance::charge(claim.tokens, seen, is_whole),
            _ => (Usage::default(), false),
        };
        let cost = attempt.route.model(&self.policy).price.map_or(Money::ZERO, |price| price.of(&usage));
        let is_success = outcome == Outcome::Success;
        let first_output = flight.first_output.filter(|_| is_success || call.streams());
        let settlement = Settlement {
            outcome,
            first_output,
            input: narrow(usage.total() - usage.output),
            output: narrow(usage.output),
            cost,
            lesson: (is_success && !is_estimate)
                .then(|| (narrow(call.prompt_tokens(attempt)), narrow(call.body.choices))),
            rest: seen.and_then(|seen| seen.retry_delay).filter(|_| outcome != Outcome::ClientError),
            key: key_fate(call, flight),
        };
        self.release(id, settlement);

        let subject = Self::subject(&self.policy, &mut self.books, call, &attempt.route);
        let (metrics, host) = (&mut self.metrics, &self.books.host);
        metrics.count_attempt(host, attempt.route.pool(&self.policy), outcome);
        metrics.count_usage(host, subject, usage, is_estimate, cost);
        metrics.time(host, subject, Timing::QueueWait, flight.sent - call.ready);
        if let Some(took) = first_output {
            metrics.time(host, subject, Timing::FirstOutput, took);
        }
        if flight.retried_at.is_some() {
            return;
        }
        let (action, reason) = match flight.stop {
            Some(Stop::Refused(reason)) => ("refused", Some(reason)),
            Some(Stop::Unreachable | Stop::Broken) => ("refused", Some(Reason::RouteUnavailable)),
            Some(Stop::Cut(reason)) => (attempt.action(), Some(reason)),
            Some(Stop::Intercepted) | None => (attempt.action(), None),
        };
        metrics.count_request(host, subject, action, reason.map(Reason::name));
        metrics.time(host, subject, Timing::Duration, self.books.now() - call.tries.arrived);
    }

    pub(super) fn release(&mut self, id: RequestId, settlement: Settlement) {
        let released = self.books.release(id, settlement);
        self.note(released);
    }

    pub(super) fn count_call(&mut self, call: &Call, route: &Route, action: &'static str, reason: Option<Reason>) {
        let subject = Self::subject(&self.policy, &mut self.books, call, route);
        self.metrics.count_request(&self.books.host, subject, action, reason.map(Reason::name));
    }

    pub(super) fn subject<'a>(
        policy: &'a Policy,
        books: &mut Books<H>,
        call: &'a Call,
        route: &'a Route,
    ) -> Subject<'a> {
        let (class, model) = (call.class(policy), route.model(policy));
        let model = match route.name.as_str() {
            "" => NONE,
            name if model.name.is_exact() => Name(model.id, name),
            name => metrics::label(books, Label::Model, Name(Id::of(name), name)),
        };
        Subject { class: Name(class.id, &class.name), tenant: Self::tenant_label(books, &call.caller), model }
    }
}
