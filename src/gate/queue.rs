//! From a request being understood until it starts or is refused.

use weirgate_core::admission::{Dismissal, Settlement, TicketState};
use weirgate_core::request::{Attempt, Call};
use weirgate_core::routing::route;
use weirgate_core::telemetry::Timing;
use weirgate_core::{Duration, Instant, Reason, Refusal, RequestId};

use super::driver::{Gate, context};
use super::table::{Service, State, Step};

/// How often a waiter that could go elsewhere looks whether it should.
const REVIEW_EVERY: Duration = Duration::from_millis(500);

const AWAIT_KEYS: Duration = Duration::from_millis(5);

impl Gate {
    /// A retry first sits out its backoff, holding nothing.
    pub(super) fn admit(&mut self, id: RequestId, mut call: Box<Call>) -> Step {
        if self.now() < call.ready {
            let ready = call.ready;
            return Step::wait(State::BackingOff(call), ready);
        }
        if self.awaits_credential(&call) {
            return Step::wait(State::BackingOff(call), self.now() + AWAIT_KEYS);
        }
        if let Some(headers) = call.lookup_headers.take() {
            return self.look_up_for_call(call, headers);
        }
        if let Some(until) = self.jobs.as_mut().and_then(|jobs| jobs.api.store_full_job(context!(self), id, &call)) {
            return self.park(id, call, Service::Jobs, until);
        }
        match self.take_ticket(id, &mut call) {
            Ok(attempt) if self.replica.ticket_state(id) == Some(TicketState::Running) => {
                self.send(id, call, attempt, None)
            }
            Ok(attempt) => self.keep_waiting(id, call, attempt),
            Err(refusal) => self.defer_or_refuse(id, call, refusal),
        }
    }

    pub(super) fn take_ticket(&mut self, id: RequestId, call: &mut Call) -> Result<Attempt, Refusal> {
        let admitted = self.replica.admit(id, |ledger, now| call.draft(&call.choice(&self.policy, ledger, now)));
        call.has_queued = true;
        admitted
    }

    fn start_by(&self, id: RequestId) -> Instant {
        self.replica.claim(id).map_or(Instant::ZERO, |claim| claim.start_by)
    }

    fn keep_waiting(&mut self, id: RequestId, call: Box<Call>, attempt: Attempt) -> Step {
        self.cache.set_queued(context!(self), id, Some(call.ready));
        let now = self.now();
        let is_watched = attempt.route.pool(&self.policy).terms.slowdown.is_some();
        let reviews = route::fallbacks(&self.policy, &call.profile, &call.primary).filter_map(|(fallback, _)| {
            let spills_at = fallback.spill_after.map(|after| call.ready + after).filter(|at| *at > now);
            (is_watched || fallback.spill_after.is_some())
                .then(|| spills_at.into_iter().fold(now + REVIEW_EVERY, Instant::min))
        });
        let due = reviews.fold(self.start_by(id), Instant::min);
        Step::wait(State::Queued(call, attempt), due)
    }

    /// Whether it would now be sent to another model, and start there at once.
    fn has_better_route(&self, call: &Call, attempt: &Attempt) -> bool {
        let (ledger, now) = (self.replica.ledger(), self.replica.moment());
        call.draft(&call.choice(&self.policy, ledger, now)).is_ok_and(|(claim, other)| {
            other.route.pool != attempt.route.pool && ledger.expected_wait(&claim, now).is_zero()
        })
    }

    pub(super) fn resume_queued(&mut self, id: RequestId, call: Box<Call>, attempt: Attempt) -> Step {
        let (now, start_by) = (self.now(), self.start_by(id));
        match self.replica.ticket_state(id) {
            Some(_) if now >= call.deadline() => self.give_up(id, call, Refusal::out_of_time()),
            Some(TicketState::Running) => self.send(id, call, attempt, None),
            Some(TicketState::Waiting) if self.has_better_route(&call, &attempt) => self.choose_again(id, call),
            Some(TicketState::Waiting) if now < start_by => self.keep_waiting(id, call, attempt),
            // A slot that was taken back before it was used has lost nothing, so the request queues again.
            Some(TicketState::Dismissed(Dismissal::Replan) | TicketState::Preempted) => self.choose_again(id, call),
            _ => {
                let refusal = self.why_it_never_started(id, &call);
                self.give_up(id, call, refusal)
            }
        }
    }

    /// For a waiter whose time is up, or that has been dismissed.
    pub(super) fn why_it_never_started(&self, id: RequestId, call: &Call) -> Refusal {
        let Some((ticket_state, claim)) = self.replica.ticket_state(id).zip(self.replica.claim(id)) else {
            return Refusal::no_shared_state();
        };
        let (reason, message) = match ticket_state {
            TicketState::Dismissed(Dismissal::Crowded) => {
                (Reason::QueueFull, "The queue is full, and this tenant holds most of it.")
            }
            TicketState::Waiting | TicketState::Dismissed(Dismissal::Expired)
                if claim.start_by >= call.waits_until() =>
            {
                (Reason::QueueTimeout, "Its turn did not come within its wait.")
            }
            _ => (Reason::DeadlineUnreachable, "Too little of its deadline is left to answer it."),
        };
        let forecast = self.replica.ledger().forecast(claim, self.replica.moment());
        let refusal = match forecast {
            Some(forecast) if !forecast.for_pause.is_zero() => Refusal::paused(),
            Some(forecast) if reason == Reason::QueueTimeout && forecast.for_rates > forecast.for_turn => {
                forecast.limiter.refusal()
            }
            _ if reason != Reason::QueueFull
                && let Some(cause) = self.replica.ledger().own_obstacle(claim, self.replica.moment()) =>
            {
                Refusal::new(reason, format!("{cause}, and that did not change within its wait."))
            }
            _ => Refusal::new(reason, message),
        };
        refusal.retry_in(forecast.map_or(Duration::ZERO, |forecast| forecast.wait()))
    }

    fn choose_again(&mut self, id: RequestId, call: Box<Call>) -> Step {
        self.replica.release(id, Settlement::UNSENT);
        self.admit(id, call)
    }

    fn give_up(&mut self, id: RequestId, call: Box<Call>, refusal: Refusal) -> Step {
        self.replica.release(id, Settlement::UNSENT);
        if !call.history.is_subrequest() {
            let waited = self.now() - call.ready;
            context!(self).time(&call, &call.primary, Timing::QueueWait, waited);
        }
        self.defer_or_refuse(id, call, refusal)
    }
}
