//! What a call looks like when it leaves for its pool.

use weirgate_core::admission::{PoolChoice, TicketState};
use weirgate_core::health::Phase;
use weirgate_core::protocol::request::Changes;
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
        if let Some(jobs) = &mut self.jobs {
            jobs.api.drop_body(id);
        }
        let is_running = would.is_none() || self.replica.ticket_state(id) == Some(TicketState::Running);
        if is_running {
            self.replica.mark_sent(id);
        }
        let attempt = match self.replica.claim(id).filter(|_| would.is_none()) {
            Some(claim) => attempt.at(&self.policy, PoolChoice { pool: claim.pool, reason: claim.pool_reason }),
            None => attempt,
        };
        match attempt.is_full() {
            true => self.cache.set_queued(context!(self), id, None),
            false => self.cache.give_up(context!(self), id),
        }
        let (now, policy, route, unpacked) = (self.now(), &*self.policy, &attempt.route, call.unpacked.take());
        let (class, pool, model) = (call.class(policy), route.pool(policy), route.upstream_name(policy));
        let asks_for_usage = would.is_none() && call.body.omits_usage() && pool.stream_usage;
        let savings = call.savings(&attempt);
        let tier = route.deployment(policy).service_tier.as_deref();
        let tier_header = tier.and_then(|tier| scheduling::tier_header(pool.provider, tier).zip(Some(tier)));
        let has_priority = pool.provider == Some(Provider::Sglang) || call.body.has_priority() && !pool.terms.is_hosted;
        let body = call.body.edit(&Changes {
            model,
            cap: attempt.cap,
            cap_place: attempt.cap_place,
            asks_for_usage,
            service_tier: tier.filter(|_| tier_header.is_none()),
            priority: (has_priority && would.is_none())
                .then(|| scheduling::body_priority(pool.provider, class.terms.priority)),
            savings,
        });
        let rule = KeyRule { lends_pools: true, drops_callers: route.drops_callers_key(policy) };
        let mut headers = match self.pools.destination(policy, route.pool, rule) {
            Ok(destination) => call.rewrite.to(Destination { model, ..destination }, &call.endpoint),
            Err(refusal) => return self.fail_unsent(id, call, attempt, refusal),
        };
        headers.fit_length(&call.body, &body);
        let unpacked = unpacked.filter(|_| would.is_none() || !body.is_empty());
        let body = unpacked.map(|unpacked| unpacked.replace(&body, &mut headers)).unwrap_or(body);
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
        if call.rewrite.accepts_encodings {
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
        let reply = ReplySoFar { last_progress: now, last_byte: now, ..ReplySoFar::default() };
        let (upstream, retry, hides_usage) = (Upstream::AwaitingHeaders, Retry::NotConsidered, asks_for_usage);
        let flight = Box::new(InFlight { call, attempt, sent: now, would, upstream, reply, owed, retry, hides_usage });
        let starts_by = claim.filter(|_| !is_running).map(|claim| claim.start_by);
        let due = Some(starts_by.into_iter().fold(flight.due(class), Instant::min));
        Step { state: State::InFlight(flight), due, action: Some(Action::Forward { headers, body }) }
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
