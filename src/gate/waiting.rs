//! From a request being understood until it starts or is refused.

use super::action::{Action, Reply};
use super::call::{Attempt, Call};
use super::conclusion::subject;
use super::storing::Purpose;
use super::{Gate, Stage, Step};
use crate::admission::Standing;
use crate::admission::fact::{Dismissal, Settlement};
use crate::books::RequestId;
use crate::clock::{MILLISECOND, Micros};
use crate::decision::Decision;
use crate::host::Host;
use crate::metrics::Timing;
use crate::refusal::{Reason, Refusal};
use crate::route;

/// How often a waiter that could go elsewhere looks whether it should.
const REVIEW_EVERY: Micros = 500 * MILLISECOND;

impl<H: Host> Gate<H> {
    /// A retry first sits out its backoff, holding nothing.
    pub(super) fn admit(&mut self, id: RequestId, mut call: Box<Call>) -> Step {
        if self.books.now() < call.ready {
            let ready = call.ready;
            return Step::stay(Stage::BackingOff(call), ready);
        }
        if self.needs_full_job(&call) {
            return self.await_store(Purpose::Full(call));
        }
        match self.take_ticket(id, &mut call) {
            Ok(attempt) if self.books.standing(id) == Some(Standing::Running) => self.send(id, call, attempt, None),
            Ok(attempt) => self.keep_waiting(id, call, attempt),
            Err(refusal) => self.defer_or_refuse(call, refusal),
        }
    }

    pub(super) fn take_ticket(&mut self, id: RequestId, call: &mut Call) -> Result<Attempt, Refusal> {
        let admitted = self.books.admit(id, |ledger, now| call.draft(&call.choice(&self.policy, ledger, now)));
        call.has_queued = true;
        admitted
    }

    fn keep_waiting(&self, id: RequestId, call: Box<Call>, attempt: Attempt) -> Step {
        let now = self.books.now();
        let is_watched = attempt.route.pool(&self.policy).terms.slowdown.is_some();
        let reviews = route::fallbacks(&self.policy, &call.profile, &call.primary).filter_map(|(fallback, _)| {
            let spills_at = fallback.spill_after.map(|after| call.ready + after).filter(|at| *at > now);
            (is_watched || fallback.spill_after.is_some())
                .then(|| spills_at.unwrap_or(Micros::MAX).min(now + REVIEW_EVERY))
        });
        let due = reviews.fold(self.books.claim(id).map_or(0, |claim| claim.start_by), Micros::min);
        Step::stay(Stage::Waiting(call, attempt), due)
    }

    /// Whether it would now be sent to another pool, and start there at once.
    fn has_better_route(&self, call: &Call, attempt: &Attempt) -> bool {
        let (ledger, now) = (self.books.ledger(), self.books.moment());
        call.draft(&call.choice(&self.policy, ledger, now)).is_ok_and(|(claim, _)| {
            claim.pool != attempt.route.pool(&self.policy).id && ledger.expected_wait(&claim, now) == 0
        })
    }

    pub(super) fn revisit_waiting(&mut self, id: RequestId, call: Box<Call>, attempt: Attempt) -> Step {
        let (now, start_by) = (self.books.now(), self.books.claim(id).map_or(0, |claim| claim.start_by));
        match self.books.standing(id) {
            Some(_) if now >= call.deadline() => self.give_up(id, call, Refusal::out_of_time()),
            Some(Standing::Running) => self.send(id, call, attempt, None),
            Some(Standing::Waiting) if self.has_better_route(&call, &attempt) => self.choose_again(id, call),
            Some(Standing::Waiting) if now < start_by => self.keep_waiting(id, call, attempt),
            // A slot that was taken back before it was used has lost nothing, so the request queues again.
            Some(Standing::Dismissed(Dismissal::Replan) | Standing::Preempted) => self.choose_again(id, call),
            _ => {
                let refusal = self.why_it_never_started(id, &call);
                self.give_up(id, call, refusal)
            }
        }
    }

    /// For a waiter whose time is up, or that has been dismissed.
    pub(super) fn why_it_never_started(&self, id: RequestId, call: &Call) -> Refusal {
        let Some((standing, claim)) = self.books.standing(id).zip(self.books.claim(id)) else {
            return Refusal::no_books();
        };
        let (reason, message) = match standing {
            Standing::Dismissed(Dismissal::Crowded) => {
                (Reason::QueueFull, "The queue is full, and this tenant holds most of it.")
            }
            Standing::Waiting | Standing::Dismissed(Dismissal::Expired) if claim.start_by >= call.waits_until() => {
                (Reason::QueueTimeout, "Its turn did not come within its wait.")
            }
            _ => (Reason::DeadlineUnreachable, "Too little of its deadline is left to answer it."),
        };
        let forecast = self.books.ledger().forecast(claim, self.books.moment());
        let refusal = match forecast {
            Some(forecast) if forecast.for_pause > 0 => Refusal::paused(),
            Some(forecast) if reason == Reason::QueueTimeout && forecast.for_rates > forecast.for_turn => {
                forecast.limiter.refusal()
            }
            _ if reason != Reason::QueueFull
                && let Some(cause) = self.books.ledger().own_obstacle(claim, self.books.moment()) =>
            {
                Refusal::new(reason, format!("{cause}, and that did not change within its wait."))
            }
            _ => Refusal::new(reason, message),
        };
        refusal.retry_in(forecast.map_or(0, |forecast| forecast.wait()))
    }

    fn choose_again(&mut self, id: RequestId, call: Box<Call>) -> Step {
        self.release(id, Settlement::UNSENT);
        self.admit(id, call)
    }

    fn give_up(&mut self, id: RequestId, call: Box<Call>, refusal: Refusal) -> Step {
        self.release(id, Settlement::UNSENT);
        if !call.tries.is_errand {
            let subject = subject(&self.policy, &mut self.books, &call, &call.primary);
            self.metrics.time(&self.books.host, subject, Timing::QueueWait, self.books.now() - call.ready);
        }
        self.defer_or_refuse(call, refusal)
    }

    pub(super) fn refuse_call(&mut self, call: &Call, refusal: Refusal) -> Step {
        let record = self.conclude(call, None, Decision::refused(refusal.reason));
        let reply = Reply::refusing(call.endpoint.vendor, refusal, self.refusal_receipt(call), &mut self.random);
        Step::finish(Action::Reply(reply), Some(record))
    }
}
