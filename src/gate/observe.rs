//! Observe mode. A request is sent at once and as it came, while its ticket lives the life that it would have had.

use weirgate_core::admission::{Dismissal, PoolReason, Settlement, TicketState};
use weirgate_core::request::{Actions, Attempt, Call, Decision, Head, HeaderRewrite, Reply};
use weirgate_core::routing::state::Binding;
use weirgate_core::{Instant, Refusal, RequestId};

use super::action::Action;
use super::driver::{Gate, context};
use super::in_flight::InFlight;
use super::pools::KeyRule;
use super::table::Step;

impl Gate {
    /// It does not get the pool's credential, which the policy would not have lent it.
    pub(super) fn pass_refused(&mut self, head: &Head, model: Option<&str>, refusal: &Refusal) -> Step {
        let (policy, rewrite) = (&self.policy, HeaderRewrite::of(&self.policy, head, true));
        let by_model = model.and_then(|name| policy.model(name)).map(|model| policy.models[model].home().pool);
        let by_default = policy.default_pool.filter(|default| !default.is_guess).map(|default| default.pool);
        let rule = KeyRule { lends_pools: false, drops_callers: false };
        let headers = match by_model.or(by_default).map(|pool| self.pools.destination(policy, pool, rule)) {
            Some(Ok(destination)) => rewrite.to(destination, &head.endpoint),
            // Nothing can go to a pool with a short-lived credential without it.
            Some(Err(_)) => {
                let reply = Reply::refusing_head(head.endpoint.vendor, refusal.clone(), &mut self.random);
                return Step::finish(
                    Action::Reply(reply),
                    self.conclude_head(head, Decision::refused(refusal.reason), None),
                );
            }
            None => rewrite.without_pool(&head.endpoint),
        };
        let record = self.conclude_head(head, Actions::PASSED.into(), Some(Decision::refused(refusal.reason)));
        Step::finish(Action::Forward { headers, body: Default::default() }, record)
    }

    /// What would have been cached takes no ticket.
    pub(super) fn observe(&mut self, id: RequestId, mut call: Box<Call>) -> Step {
        let pool_reason = self.pin_observed(&mut call);
        let is_cached = self.cache.would_answer(context!(self), id, &call);
        let would = if is_cached { Actions::CACHED.into() } else { self.take_shadow_ticket(id, &mut call) };
        let route = Some(call.first_route()).filter(|it| !it.is_fallback).unwrap_or(&call.primary);
        // A pool that cannot read it as it came could not serve it at all.
        let planned = call.plan(&self.policy, route, &mut |route| Ok(Attempt::plain(route.clone())));
        call.portable.take_if(|_| planned.is_err());
        let route = Some(call.first_route()).filter(|it| !it.is_fallback).unwrap_or(&call.primary);
        let mut attempt = planned.unwrap_or_else(|_| Attempt::plain(route.clone()));
        attempt.pool_reason = pool_reason;
        self.send(id, call, attempt, Some(would))
    }

    /// It does not wait for a pool, so it takes the one that is best now. Its ticket then stays with that one.
    fn pin_observed(&mut self, call: &mut Call) -> PoolReason {
        if call.first_route().has_one_pool(&self.policy) || self.replica.catch_up().is_err() {
            return PoolReason::Only;
        }
        let (ledger, now) = (self.replica.ledger(), self.replica.moment());
        let Ok((claim, attempt)) = call.draft_for(&call.primary, &call.choice(&self.policy, ledger, now)) else {
            return PoolReason::Only;
        };
        let chosen = attempt.at(&self.policy, ledger.likely_pool(&claim, now.at));
        call.binding = Some(Binding { route: chosen.route.speaking(call.primary.api).pinned(), is_guess: false });
        chosen.pool_reason
    }

    fn take_shadow_ticket(&mut self, id: RequestId, call: &mut Call) -> Decision {
        match self.take_ticket(id, call) {
            Err(refusal) => Decision::refused(refusal.reason),
            // What the real pool does with it must not be held against the fallback.
            Ok(attempt) if attempt.route.is_fallback => {
                self.replica.release(id, Settlement::UNSENT);
                attempt.actions().into()
            }
            Ok(attempt) if self.replica.ticket_state(id) == Some(TicketState::Running) => attempt.actions().into(),
            Ok(_) => Actions::QUEUED.into(),
        }
    }

    /// Notes what would have been done by now. Returns when to look again.
    pub(super) fn resume_observed(&mut self, id: RequestId, flight: &mut InFlight) -> Option<Instant> {
        let start_by = self.replica.claim(id)?.start_by;
        let refusal = match self.replica.ticket_state(id)? {
            TicketState::Waiting if self.now() < start_by => return Some(start_by),
            TicketState::Running | TicketState::Preempted => {
                self.replica.mark_sent(id);
                match self.reason_to_cut(id, flight) {
                    _ if flight.is_complete() => return None,
                    None => return Some(flight.due(flight.call.class(&self.policy))),
                    Some(refusal) => refusal,
                }
            }
            TicketState::Dismissed(Dismissal::Replan) => {
                self.replica.release(id, Settlement::UNSENT);
                flight.would = Some(self.take_shadow_ticket(id, &mut flight.call));
                return Some(self.now());
            }
            TicketState::Waiting | TicketState::Dismissed(_) => {
                let refusal = self.why_it_never_started(id, &flight.call);
                self.replica.release(id, Settlement::UNSENT);
                refusal
            }
        };
        flight.would = Some(Decision::refused(refusal.reason));
        None
    }
}
