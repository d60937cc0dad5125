//! Whether a failed attempt is followed by another. The gate is the one owner of retries, so its callers' count too.

use weirgate_core::admission::JournalEntry;
use weirgate_core::health::Availability;
use weirgate_core::request::reply::jittered;
use weirgate_core::request::{Call, CallerRetry, HeaderEdit, History, Reply, Sender};
use weirgate_core::routing::{Choice, Party};
use weirgate_core::{Backoff, Duration, Id, Refusal, RequestId};

use super::driver::Gate;
use super::front_hop::{AGAIN, NextAttempt};
use super::in_flight::{InFlight, Retry};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
/// For a failure at a pool that has not been shut.
const RETRY_AFTER_FAILURE: Duration = Duration::from_millis(500);

impl InFlight {
    /// Has the front hop send the request again, if that is planned.
    pub fn mark_for_retry(&self, reply: &mut HeaderEdit) {
        if self.next_attempt().is_some() {
            reply.set(AGAIN, 1);
        }
    }
}

impl Gate {
    /// Whether the gate could follow this attempt with another, as far as is known before it fails.
    pub(super) fn may_retry(&self, id: RequestId, call: &Call) -> bool {
        self.has_attempts_left(call)
            && match call.history.sender {
                Sender::Caller => false,
                Sender::FrontHop(_) => true,
                Sender::Gate => self.subrequests.is_awaited(id),
            }
    }

    fn has_attempts_left(&self, call: &Call) -> bool {
        let made = call.history.caller_retries + call.history.attempts() + 1;
        call.class(&self.policy).retry.is_some_and(|retry| made < retry.max_attempts)
    }

    /// Call once for an attempt that has failed with nothing sent to the caller. Plans a retry, or says whether the
    /// caller may make one.
    pub(super) fn follow_failure(&mut self, id: RequestId, flight: &mut InFlight) -> CallerRetry {
        flight.retry = Retry::Declined;
        let call = &flight.call;
        let Some(class) = Some(call.class(&self.policy)).filter(|class| class.retry.is_some()).map(|class| class.id)
        else {
            return CallerRetry::Allowed;
        };
        if !self.has_attempts_left(call) || flight.may_have_acted() {
            return CallerRetry::Forbidden;
        }
        if self.may_retry(id, call)
            && let Some((history, adds_load)) = self.plan_attempt(flight)
            && (!adds_load || self.spend_retry(class, call.caller.id))
        {
            self.tell_front(call, NextAttempt::Retry(history.clone()));
            flight.retry = Retry::Planned(history.into());
            return CallerRetry::Allowed;
        }
        match self.replica.ledger().has_retry_left(class, call.caller.id, self.now()) {
            true => CallerRetry::after(call.history.attempts()),
            false => CallerRetry::Forbidden,
        }
    }

    fn tell_front(&self, call: &Call, next: NextAttempt) {
        if let (Some(front), Sender::FrontHop(attempt)) = (&self.front, call.history.sender) {
            front.expect(attempt, next, self.now());
        }
    }

    /// Takes one retry from the tenant's budget in its class, if it has one.
    fn spend_retry(&mut self, class: Id, tenant: Id) -> bool {
        let spent = self.replica.decide(|replica| {
            replica
                .ledger()
                .has_retry_left(class, tenant, replica.now())
                .then_some((JournalEntry::Retried { class, tenant }, ()))
        });
        spent.is_ok_and(|spent| spent.is_some())
    }

    /// The gate's own answer for an attempt that has failed with no answer from the pool.
    pub(super) fn answer_failure(&mut self, id: RequestId, flight: &mut InFlight, refusal: Refusal) -> Reply {
        let retry = self.follow_failure(id, flight);
        let reply = self.refuse_in_flight(id, flight, refusal.retry_in(self.pause_after_failure(flight)), retry);
        if flight.next_attempt().is_none() {
            self.tell_front(&flight.call, NextAttempt::Refuse(reply.clone()));
        }
        reply
    }

    pub(super) fn refuse_in_flight(
        &mut self,
        id: RequestId,
        flight: &InFlight,
        refusal: Refusal,
        retry: CallerRetry,
    ) -> Reply {
        let mut headers = self.response_headers(id, &flight.call, &flight.summary(None));
        flight.mark_for_retry(&mut headers);
        Reply::refusing(flight.call.endpoint.vendor, refusal, headers, retry, &mut self.random)
    }

    /// Whether the attempt's model has another pool that is sound.
    pub(super) fn has_other_pool(&self, InFlight { call, attempt, .. }: &InFlight) -> bool {
        let choice = call.choice(&self.policy, self.replica.ledger(), self.replica.moment());
        attempt.route.pools(&self.policy, &call.profile).any(|it| it.pool != attempt.route.pool && choice.is_sound(&it))
    }

    pub(super) fn pause_after_failure(&self, flight @ InFlight { call, attempt, .. }: &InFlight) -> Duration {
        if self.has_other_pool(flight) {
            return Duration::ZERO;
        }
        let (now, applicant) = (self.now(), call.applicant(&self.policy, &attempt.route));
        match self.replica.ledger().availability(attempt.route.pool(&self.policy).id, applicant, now) {
            Availability::Paused { until } | Availability::Shut { until, .. } => until - now,
            _ => RETRY_AFTER_FAILURE,
        }
    }

    /// With whether it goes to a pool that has failed it already, which alone takes from the retry budget.
    /// `None` if no route could answer it within its deadline and its allowance.
    fn plan_attempt(&mut self, flight: &InFlight) -> Option<(History, bool)> {
        self.replica.catch_up().ok()?;
        let (ledger, now, call) = (self.replica.ledger(), self.replica.moment(), &flight.call);
        let (failed_pool, blame) = (flight.attempt.route.pool(&self.policy).id, flight.blame(&self.policy));
        let mut history = History { waited: call.waited_by(flight.sent), ..call.history.clone() };
        // The pool did nothing wrong if it was the gate's mistake.
        history.failures.push(if blame.is_some_and(|blame| blame.party == Party::Gate) {
            Id::NONE
        } else {
            failed_pool
        });
        history.rejecters.extend(blame.filter(|blame| blame.party == Party::Translation).map(|_| failed_pool));
        let (failures, start_by) = (&history.failures[..], call.deadline());
        let (mut claim, _) =
            call.draft(&Choice { failures, start_by, waited: None, ..call.choice(&self.policy, ledger, now) }).ok()?;

        claim.settle_on(ledger.likely_pool(&claim, now.at));
        if claim.pool == failed_pool && blame.is_some_and(|blame| blame.is_lasting()) {
            return None;
        }
        let pause = match ledger.availability(claim.pool, claim.applicant(), now.at) {
            Availability::Paused { until } => jittered(until - now.at, &mut self.random),
            _ => Duration::ZERO,
        };
        let failures = failures.iter().filter(|pool| **pool == claim.pool).count() as u32;
        let backoff =
            failures.checked_sub(1).map_or(Duration::ZERO, |earlier| BACKOFF.jittered(earlier, &mut self.random));
        history.not_before = now.at + backoff.max(pause);
        (history.not_before + ledger.quickest_output(&claim, now.at) < call.deadline())
            .then_some((history, failures > 0))
    }
}
