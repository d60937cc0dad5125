//! What a call looks like when it leaves for its pool.

use weirgate_core::admission::{PoolChoice, Settlement, TicketState};
use weirgate_core::health::Phase;
use weirgate_core::protocol::request::{BodyEdit, Changes};
use weirgate_core::protocol::{Provider, scheduling};
use weirgate_core::request::{Attempt, Call, Decision, Destination};
use weirgate_core::{Instant, Refusal, RequestId};

use super::action::Action;
use super::driver::{Gate, context};
use super::in_flight::{InFlight, Owed, ReplySoFar, Retry, Stop, Upstream};
use super::pools::{BACKSTOP, KeyRule};
use super::table::{State, Step};

impl Gate {
    /// `would` is set for a request that is only observed.
    pub(super) fn send(
        &mut self,
        id: RequestId,
        mut call: Box<Call>,
        attempt: Attempt,
        would: Option<Decision>,
    ) -> Step {
        let is_running = would.is_none() || self.replica.ticket_state(id) == Some(TicketState::Running);
        if is_running {
            // This also settles the claim on the pool that the ledger chose.
            self.replica.mark_sent(id);
        }
        let mut attempt = match self.replica.claim(id).filter(|_| would.is_none()) {
            Some(claim) => attempt.at(&self.policy, PoolChoice { pool: claim.pool, reason: claim.pool_reason }),
            None => attempt,
        };
        let asks_for_usage = would.is_none()
            && call.body.omits_usage()
            && attempt.route.pool(&self.policy).stream_usage
            && !attempt.is_translated;
        let body = self.edit_body(&call, &attempt, asks_for_usage, would.is_some());
        let mut passage = match call.passage(&self.policy, &mut attempt, &body) {
            Ok(passage) => passage,
            Err(_) if would.is_some() => None,
            Err(refusal) => {
                self.replica.release(id, Settlement::UNSENT);
                return self.refuse_call(id, &call, refusal);
            }
        };
        if !self.may_retry(id, &call) {
            call.portable = None;
        }
        if let Some(jobs) = &mut self.jobs {
            jobs.api.drop_body(id);
        }
        match attempt.is_full() {
            true => self.cache.set_queued(context!(self), id, None),
            false => self.cache.give_up(context!(self), id),
        }
        let (now, policy, route, unpacked) = (self.now(), &*self.policy, &attempt.route, call.unpacked.take());
        let (class, pool, model) = (call.class(policy), route.pool(policy), route.upstream_name(policy));
        let tier = route.deployment(policy).service_tier.as_deref();
        let tier_header = tier.and_then(|tier| scheduling::tier_header(pool.provider, tier).zip(Some(tier)));
        // A rewritten call has its caller's key put where this host reads it.
        let (moved, relay_terms) = passage.as_mut().map(|it| (it.endpoint.take(), it.relay.take())).unwrap_or_default();
        let rule = KeyRule { lends_pools: true, drops_callers: moved.is_some() || route.drops_callers_key(policy) };
        let mut headers = match self.pools.destination(policy, route.pool, rule) {
            Ok(destination) => {
                call.rewrite.to(Destination { model, ..destination }, moved.as_ref().unwrap_or(&call.endpoint))
            }
            Err(refusal) => return self.fail_unsent(id, call, attempt, refusal),
        };
        headers.fit_length(&call.body, &body);
        let body = match (passage, unpacked.filter(|_| would.is_none() || !body.is_empty())) {
            (Some(passage), _) => passage.apply(&mut headers),
            (None, Some(unpacked)) => unpacked.replace(&body, &mut headers),
            (None, None) => body,
        };
        headers.set("x-weirgate-class", &class.name);
        tier_header.into_iter().for_each(|(name, tier)| headers.set(name, tier));
        // A server that schedules would act on these, and so does the front hop.
        if would.is_none() {
            headers.set("x-weirgate-priority", class.terms.priority);
            for (name, value) in
                scheduling::headers(pool.provider, &class.name, class.terms.priority, &call.caller.tenant)
            {
                headers.set(name, value);
            }
            headers.set("x-weirgate-deadline", call.profile.deadline_unix_ms);
            headers.set("x-envoy-upstream-rq-timeout-ms", (call.deadline() - now + BACKSTOP).as_millis());
        }
        if call.rewrite.accepts_encodings || moved.is_some() {
            headers.set("accept-encoding", "identity");
        }

        let (ledger, claim) = (self.replica.ledger(), self.replica.claim(id));
        // A prompt counts as load until it has been read, where that can sway a choice.
        let is_load =
            claim.is_some_and(|it| it.turn.is_some() && (!pool.terms.is_hosted || !route.has_one_pool(policy)));
        let is_timed = call.streams() && (pool.terms.slowdown.is_some() || is_load);
        let owed = Owed {
            proof: matches!(ledger.phase(pool.id, now), Phase::Probing | Phase::Open { .. })
                || claim.is_some_and(|claim| ledger.tripped_until(pool.id, claim.source()).is_some()),
            timing: claim.filter(|_| is_timed).map(|claim| ledger.timeout(claim).map(|timeout| now + timeout)),
            pause: true,
            response: true,
            conversation: true,
        };
        let relay_terms = relay_terms.map(Box::new);
        let reply = ReplySoFar { last_progress: now, last_byte: now, relay_terms, ..ReplySoFar::default() };
        let (upstream, retry, hides_usage) = (Upstream::AwaitingHeaders, Retry::NotConsidered, asks_for_usage);
        let flight = Box::new(InFlight { call, attempt, sent: now, would, upstream, reply, owed, retry, hides_usage });
        let starts_by = claim.filter(|_| !is_running).map(|claim| claim.start_by);
        let due = Some(starts_by.into_iter().fold(flight.due(class), Instant::min));
        Step { state: State::InFlight(flight), due, action: Some(Action::Forward { headers, body }) }
    }

    fn edit_body(&self, call: &Call, attempt: &Attempt, asks_for_usage: bool, is_observed: bool) -> BodyEdit {
        let (policy, route) = (&*self.policy, &attempt.route);
        let (pool, tier) = (route.pool(policy), route.deployment(policy).service_tier.as_deref());
        let has_priority = pool.provider == Some(Provider::Sglang) || call.body.has_priority() && !pool.terms.is_hosted;
        call.body.edit(&Changes {
            model: route.upstream_name(policy),
            cap: attempt.cap,
            cap_place: attempt.cap_place,
            asks_for_usage,
            service_tier: tier.filter(|tier| scheduling::tier_header(pool.provider, tier).is_none()),
            priority: (has_priority && !is_observed)
                .then(|| scheduling::body_priority(pool.provider, call.class(policy).terms.priority)),
            savings: call.savings(attempt),
        })
    }

    /// It counts as a failure of the pool, so that the model's other pools and its fallbacks take over.
    fn fail_unsent(&mut self, id: RequestId, call: Box<Call>, attempt: Attempt, refusal: Refusal) -> Step {
        let mut flight = Box::new(InFlight {
            call,
            attempt,
            sent: self.now(),
            would: None,
            upstream: Upstream::Stopped(Stop::Unreachable),
            reply: ReplySoFar::default(),
            owed: Owed::default(),
            retry: Retry::NotConsidered,
            hides_usage: false,
        });
        let reply = self.answer_failure(id, &mut flight, refusal);
        Step { state: State::InFlight(flight), due: None, action: Some(Action::Reply(reply)) }
    }
}
