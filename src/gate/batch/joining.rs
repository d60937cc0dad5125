//! A request in a batch, on its own worker: it offers its inputs, keeps its own deadline, and hears the verdict.

use super::board::{self, Notice};
use super::letter::{Answer, Letter, Offer, Sender, Verdict};
use super::{MAX_HELD_BYTES, Part};
use crate::admission::fact::MemberId;
use crate::books::RequestId;
use crate::clock::{MILLISECOND, Micros};
use crate::decision::Decision;
use crate::gate::call::{Attempt, Call};
use crate::gate::conclusion::{Charge, subject};
use crate::gate::errand::Ran;
use crate::gate::running::Flight;
use crate::gate::{Action, Gate, HeaderEdit, Reply, Stage, Step};
use crate::health::Outcome;
use crate::host::Host;
use crate::id::Id;
use crate::metrics::Timing;
use crate::money::Money;
use crate::refusal::{Reason, Refusal};
use crate::route;

/// A batch has one place in its queue, so `max_queue` does not bound its requests. This does, on each worker.
const MAX_JOINED: usize = 2048;
const MAX_OFFERS: u8 = 4;
/// How often a request looks whether its gatherer is still there.
const REVIEW_EVERY: Micros = 250 * MILLISECOND;

pub(super) struct Joined {
    part: Box<Part>,
    sender: Sender,
    gatherer: MemberId,
    verdict: Option<Verdict>,
}

impl<H: Host> Gate<H> {
    pub(in crate::gate) fn batch_or_admit(&mut self, id: RequestId, mut call: Box<Call>) -> Step {
        let has_room = |part: &Part| {
            self.batches.joined.len() < MAX_JOINED && self.batches.joined_bytes + part.bytes <= MAX_HELD_BYTES
        };
        match call.part.take().filter(|part| has_room(part)) {
            Some(part) => self.offer(id, call, part, 0),
            None => self.admit(id, call),
        }
    }

    fn offer(&mut self, id: RequestId, call: Box<Call>, part: Box<Part>, earlier_offers: u8) -> Step {
        let member = self.books.catch_up().and_then(|()| self.books.member());
        let Some(worker) = member.ok().filter(|_| earlier_offers < MAX_OFFERS) else {
            return self.admit(id, call);
        };
        let kind = part.mould.kind;
        let own = Notice { kind, gatherer: worker, closes_at: self.books.now() + part.window() };
        let is_gathering = self.batches.gathering.contains_key(&kind);
        let gatherer = if is_gathering { None } else { board::find_gatherer(&self.books, &own) };
        if gatherer.is_none() && !is_gathering {
            self.start_gathering(part.mould.clone(), own.closes_at);
        }
        let (gatherer, sender) = (gatherer.unwrap_or(worker), Sender { worker, request: id, earlier_offers });
        let offer = Offer {
            sender,
            inputs: part.inputs.clone(),
            timeout: call.profile.timeout,
            deadline_unix_ms: call.profile.deadline_unix_ms,
            waits_until: call.waits_until(),
        };
        if !self.post(gatherer, vec![Letter::Offer(kind, offer)]) {
            return self.admit(id, call);
        }
        self.batches.joined_bytes += part.bytes;
        self.batches.joined.insert(id, Joined { part, sender, gatherer, verdict: None });
        self.keep_batched(call)
    }

    fn keep_batched(&self, call: Box<Call>) -> Step {
        let due = call.deadline().min(self.books.now() + REVIEW_EVERY);
        Step::stay(Stage::Batched(call), due)
    }

    pub(super) fn take_verdict(&mut self, sender: Sender, verdict: Verdict) {
        if let Some(joined) = self.batches.joined.get_mut(&sender.request).filter(|joined| joined.sender == sender) {
            joined.verdict = Some(verdict);
            self.revisit_now(sender.request);
        }
    }

    pub(in crate::gate) fn revisit_batched(&mut self, id: RequestId, mut call: Box<Call>) -> Step {
        let (now, ledger) = (self.books.now(), self.books.ledger());
        let is_awaited = |it: &Joined| {
            it.verdict.is_none() && self.books.is_own(it.sender.worker) && ledger.member(it.gatherer).is_some()
        };
        if now < call.deadline() && self.batches.joined.get(&id).is_some_and(is_awaited) {
            return self.keep_batched(call);
        }
        let Some(Joined { part, sender, verdict, .. }) = self.leave_batch(id) else { return self.admit(id, call) };
        // Like a retry, it may wait anew once a merged call has come to nothing.
        if matches!(verdict, None | Some(Verdict::AloneAgain)) {
            (call.tries.waited, call.ready) = (call.waited_by(now), now);
        }
        match verdict {
            Some(Verdict::Answer(answer)) => self.answer_batched(id, call, *answer),
            _ if now >= call.deadline() => self.refuse_call(&call, Refusal::out_of_time()),
            Some(Verdict::Alone | Verdict::AloneAgain) => self.admit(id, call),
            Some(Verdict::Late) | None => self.offer(id, call, part, sender.earlier_offers + 1),
        }
    }

    /// Tells the gatherer, unless that is done with the request.
    fn leave_batch(&mut self, id: RequestId) -> Option<Joined> {
        let joined = self.batches.joined.remove(&id)?;
        self.batches.joined_bytes -= joined.part.bytes;
        if joined.verdict.is_none() {
            self.post(joined.gatherer, vec![Letter::Withdrawal(joined.part.mould.kind, joined.sender)]);
        }
        Some(joined)
    }

    /// Returns its record.
    pub(in crate::gate) fn abandon_batched(&mut self, id: RequestId, call: &Call) -> String {
        self.leave_batch(id);
        self.conclude(call, None, Decision::to("abandoned"))
    }

    fn answer_batched(&mut self, id: RequestId, mut call: Box<Call>, answer: Answer) -> Step {
        let Answer { status, headers, body, is_refusal, ran } = answer;
        let reason = headers.iter().find(|(name, _)| is_refusal && name == "x-weirgate-reason");
        let sent = ran.map(|ran| self.take_share(&mut call, &ran));
        let decision = match reason.and_then(|(_, name)| Reason::named(name)) {
            Some(reason) => Decision::refused(reason),
            None if sent.as_ref().is_some_and(|(attempt, ..)| attempt.route.is_fallback) => {
                Decision::to("rerouted,batched")
            }
            None => Decision::to("batched"),
        };
        if let Some((attempt, flight, Outcome::Success)) = sent.as_ref().filter(|_| call.lookup.is_some()) {
            let all = headers.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())).collect();
            let recording = self.start_recording(&call, attempt, flight.sent, (status.into(), &all));
            recording.into_iter().for_each(|recording| self.store_whole(id, &call, *recording, &body));
        }
        let waited = call.waited_by(sent.as_ref().map_or(self.books.now(), |(_, flight, _)| flight.sent));
        let mut headers = HeaderEdit { remove: Vec::new(), set: headers };
        headers.replace("x-weirgate-action", decision.action);
        headers.replace("x-weirgate-queue-ms", waited / MILLISECOND);

        let timings = [
            (Timing::QueueWait, Some(waited)),
            (Timing::FirstOutput, sent.as_ref().and_then(|(_, flight, _)| flight.first_output)),
            (Timing::Duration, sent.as_ref().map(|_| self.books.now() - call.tries.arrived)),
        ];
        let route = sent.as_ref().map_or(&call.primary, |(attempt, ..)| &attempt.route);
        let subject = subject(&self.policy, &mut self.books, &call, route);
        for (timing, took) in timings {
            took.into_iter().for_each(|took| self.metrics.time(&self.books.host, subject, timing, took));
        }
        let sent = sent.as_ref().map(|(attempt, flight, outcome)| (attempt, flight, *outcome));
        let record = self.conclude(&call, sent, decision);
        Step::finish(Action::Reply(Reply { status, headers: headers.set, body }), Some(record))
    }

    /// Describes the merged call as if it had been this request's own attempt. The ledger has been told already.
    fn take_share(&self, call: &mut Call, ran: &Ran) -> (Attempt, Flight, Outcome) {
        let mut fallbacks = route::fallbacks(&self.policy, &call.profile, &call.primary).map(|(_, route)| route);
        let route = fallbacks.find(|route| route.name == ran.model && route.name != call.primary.name);
        drop(fallbacks);
        let route = route.unwrap_or_else(|| call.primary.clone());
        let cost = route.model(&self.policy).price.map_or(Money::ZERO, |price| price.base.of(&ran.usage));
        call.tries.charge = Charge { usage: ran.usage, cost, is_estimate: ran.is_estimate };
        call.tries.failures = vec![Id::NONE; ran.attempts.saturating_sub(1) as usize];
        let sent = ran.sent.max(call.ready);
        let first_output = (ran.outcome == Outcome::Success).then(|| self.books.now().saturating_sub(sent));
        let attempt = Attempt::plain(route);
        (attempt, Flight { sent, first_output, ..Flight::default() }, ran.outcome)
    }
}
