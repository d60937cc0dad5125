//! The one place where a request that has ended gives back what it holds, and is charged and counted.

use super::call::{Attempt, Call};
use super::conclusion::{Charge, subject};
use super::retrying::may_have_acted;
use super::running::{Flight, Stop};
use super::{Gate, Stage};
use crate::admission::fact::{Settlement, Tokens};
use crate::admission::idempotency::KeyFate;
use crate::allowance::{self, narrow};
use crate::books::RequestId;
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::decision::Decision;
use crate::health::Outcome;
use crate::host::Host;
use crate::metrics::Timing;
use crate::money::{Money, Usage};
use crate::protocol::reply::{Extras, Seen};
use crate::refusal::{Reason, Refusal};

/// How long after its backoff a retry's `Idempotency-Key` is kept for it.
const KEY_GRACE: Micros = SECOND;
/// A connection that breaks this soon, with no reply, was closed before the provider took the request.
const UNTAKEN_WITHIN: Micros = 250 * MILLISECOND;

fn decision(attempt: &Attempt, flight: &Flight) -> Decision {
    match flight.stop.filter(|_| !flight.is_observed()) {
        Some(Stop::Refused(reason)) => Decision::refused(reason),
        Some(Stop::Unreachable | Stop::Broken) => Decision::refused(Reason::RouteUnavailable),
        Some(Stop::Cut(_)) if flight.seen().is_some_and(|seen| seen.is_finished) => Decision::to(attempt.action()),
        Some(Stop::Cut(reason)) => Decision { action: attempt.action(), reason: Some(reason) },
        Some(Stop::Intercepted) | None => Decision::to(attempt.action()),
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
    /// Returns the request's record, unless another attempt follows.
    pub(super) fn settle(&mut self, id: RequestId, stage: Stage, details: impl Fn() -> String) -> Option<String> {
        Some(match stage {
            Stage::Decided(record) => record,
            Stage::Reading(head) if details() == "request_payload_too_large" => {
                self.conclude_head(&head, Decision::refused(Reason::TooLarge), None)
            }
            Stage::Storing(storing) => self.abandon_storing(*storing),
            Stage::Reading(head) | Stage::Asking(head) => self.conclude_head(&head, Decision::to("abandoned"), None),
            Stage::Inquiring(inquiry) => self.conclude_head(&inquiry.head, Decision::to("abandoned"), None),
            Stage::Following(call, follow) => self.abandon_following(id, &call, follow),
            Stage::Batched(call) => self.abandon_batched(id, &call),
            Stage::BackingOff(call) | Stage::Comparing(call) | Stage::Waiting(call, _) => {
                self.release(id, Settlement::UNSENT);
                self.conclude(&call, None, Decision::to("abandoned"))
            }
            Stage::Running(mut call, attempt, mut flight) => {
                // Envoy answers a reset under held headers by itself, and shows the filter only this.
                if flight.held_start.is_some() && flight.stop.is_none() && details().starts_with("upstream_reset") {
                    flight.stop = Some(Stop::Broken);
                    self.answer_failure(id, (&call, &attempt, &mut flight), Refusal::broken());
                }
                let outcome = flight.outcome(&self.policy, &call, &attempt, details);
                let charge = self.settle_attempt(id, &call, &attempt, &flight, outcome);
                call.tries.charge.add(charge);
                if call.lookup.is_some() {
                    self.keep_reply(id, &call, &attempt, &mut flight, outcome);
                }
                if flight.retried_at.is_some() {
                    self.withdraw_full_job(&call);
                    self.front_of(&call)?.carry_over(call.tries.stamp?, call.tries.charge);
                    return None;
                }
                self.errands.note_run(id, (&call, &attempt, &flight), outcome);
                self.conclude(&call, Some((&attempt, &flight, outcome)), decision(&attempt, &flight))
            }
        })
    }

    /// What the provider will bill for an attempt: its usage, whether that is an estimate, and its cost.
    fn bill(
        &self,
        id: RequestId,
        call: &Call,
        attempt: &Attempt,
        flight: &Flight,
        outcome: Outcome,
    ) -> (Usage, bool, Money) {
        let seen = flight.seen();
        let has_failed_empty = seen.is_some_and(|seen| seen.fault().is_some() && !seen.has_output());
        let never_ran = match (flight.stop, seen) {
            (Some(Stop::Unreachable | Stop::Intercepted), _) => true,
            (Some(Stop::Broken), None) => self.books.now() < flight.sent + UNTAKEN_WITHIN,
            (_, seen) => seen.is_some_and(|seen| seen.is_rejection() || has_failed_empty && seen.usage().is_none()),
        };
        if never_ran {
            return Default::default();
        }
        let is_whole = outcome == Outcome::Success
            || has_failed_empty
            || seen.is_some_and(|seen| seen.is_finished && flight.is_complete);
        // An observed request may have run with no ticket.
        let unplanned = || Tokens { input: narrow(call.body.prompt.tokens()), ..Tokens::default() };
        let claim = self.books.claim(id);
        let (usage, is_estimate) =
            allowance::charge(claim.map_or_else(unplanned, |claim| claim.tokens), seen, is_whole);
        // The provider goes on with it, and the gate will never learn what it wrote.
        if let Some((claim, output)) =
            claim.zip(attempt.worst_output).filter(|_| call.body.is_background && is_estimate)
        {
            return (Usage { output, ..usage }, true, claim.price);
        }
        let reported = seen.map(Seen::extras).unwrap_or_default();
        let extras = Extras {
            service: reported.service.or(call.body.service.at_worst()),
            cache_write_1h: reported.cache_write_1h.or(call.body.caches_for_an_hour.then_some(usage.cache_write)),
            ..reported
        };
        (
            usage,
            is_estimate,
            attempt.route.model(&self.policy).price.as_ref().map_or(Money::ZERO, |price| price.of(&usage, &extras)),
        )
    }

    fn settle_attempt(
        &mut self,
        id: RequestId,
        call: &Call,
        attempt: &Attempt,
        flight: &Flight,
        outcome: Outcome,
    ) -> Charge {
        let (usage, is_estimate, cost) = self.bill(id, call, attempt, flight, outcome);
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
            pause: flight
                .blame(&self.policy, call, attempt)
                .and_then(|it| it.pause)
                .filter(|_| !flight.has_reported_pause && outcome != Outcome::Unsent),
            is_unanswered: matches!(outcome, Outcome::Abandoned | Outcome::OutOfTime)
                && flight.first_output.is_none()
                && self.answered[attempt.route.model(&self.policy).pool] <= flight.sent,
            cap_rule: flight.cap_rule(call, attempt),
            key: key_fate(call, flight),
        };
        self.release(id, settlement);

        let subject = subject(&self.policy, &mut self.books, call, &attempt.route);
        let (metrics, host) = (&mut self.metrics, &self.books.host);
        metrics.count_attempt(host, attempt.route.pool(&self.policy), outcome);
        metrics.count_usage(host, subject, usage, is_estimate, cost);
        let charge = Charge { usage, cost, is_estimate };
        if call.tries.is_errand {
            return charge;
        }
        metrics.time(host, subject, Timing::QueueWait, flight.sent.saturating_sub(call.ready));
        if let Some(took) = first_output {
            metrics.time(host, subject, Timing::FirstOutput, took);
        }
        if flight.retried_at.is_none() {
            metrics.time(host, subject, Timing::Duration, self.books.now() - call.tries.arrived);
        }
        charge
    }

    pub(super) fn release(&mut self, id: RequestId, settlement: Settlement) {
        let released = self.books.release(id, settlement);
        self.note(released);
    }
}
