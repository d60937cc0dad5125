//! Decides whether a newcomer starts, waits or is refused.

use super::Ledger;
use super::accounts::TenantBlock;
use super::balance::Funds;
use super::claim::{Claim, Moment, PoolChoice, TicketId};
use super::entry::{Dismissal, JournalEntry};
use super::flows::Bulk;
use super::group::Group;
use super::placement::Search;
use super::queue::Queue;
use super::schedule::Plan;
use crate::{Duration, Instant, Reason, Refusal, SECOND};

/// A forecast can be off by this factor, so a request is refused early only if it would miss `max_wait` by more.
const FORECAST_ERROR: u64 = 2;
/// Behind fewer waiters than this, chance matters more than the forecast.
const LONG_QUEUE: u32 = 8;

#[derive(Debug)]
pub enum Admission {
    Start(PoolChoice),
    Wait,
    /// This must happen first; then ask again.
    After(JournalEntry),
    Refuse(Refusal),
}

impl Ledger {
    pub fn judge(&mut self, claim: &Claim, now: Moment) -> Admission {
        // With the waiters served as far as they can be, a newcomer that fits jumps no one.
        let mut plan = self.plan_beside(Some(claim), now);
        if let Some(step) = plan.step.take() {
            return Admission::After(step);
        }
        if let Some(Err(refusal)) = claim.key.as_ref().map(|key| self.keys.check(key, now.at)) {
            return Admission::Refuse(refusal);
        }
        // Only an entry may open an account for good, or refused tenants would fill this worker's table.
        let is_new = self.accounts.get(claim).is_none();
        self.accounts.prepare(claim, now.at);
        let verdict = self.verdict(claim, &plan, now);
        if is_new {
            self.accounts.discard(claim);
        }
        verdict
    }

    fn verdict(&self, claim: &Claim, plan: &Plan, now: Moment) -> Admission {
        let Some(((group, queue), pool)) = self.place_of(claim).zip(self.groups.pool(claim.pool)) else {
            return Admission::Refuse(Refusal::no_shared_state());
        };
        let tenant_block = self.tenant_block(claim, queue, self.next_ticket, now);
        let funds = self.class_funds(queue, claim, now);
        let first_output = pool.first_outputs.quickest(claim, now.at);
        if now.at + first_output > claim.deadline {
            let message = format!("The first output takes about {}; allow more time.", first_output);
            return Admission::Refuse(Refusal::new(Reason::DeadlineUnreachable, message));
        }
        if tenant_block.is_none()
            && funds == Funds::Available
            && let Some(choice) = self.free_pool(group, queue, claim, plan, now.at)
        {
            return Admission::Start(choice);
        }
        if self
            .lease
            .as_ref()
            .zip(self.limits_of(claim))
            .is_some_and(|(lease, limits)| lease.is_stranded(limits, claim.price, now))
        {
            let message = "This gateway cannot reach the store that keeps its budgets.";
            return Admission::Refuse(Refusal::new(Reason::StoreUnavailable, message).retry_in(SECOND));
        }

        let forecast = self.forecast_at(group, queue, claim, now);
        let refuse = |reason, message| Admission::Refuse(Refusal::new(reason, message).retry_in(forecast.wait()));
        let may_wait = claim.start_by - now.at;
        let may_queue = may_wait > Duration::ZERO && queue.terms.max_queue > 0;
        if forecast.for_rates_at_best > may_wait || (!may_queue && forecast.for_rates > forecast.for_turn) {
            return Admission::Refuse(forecast.limiter.refusal().retry_in(forecast.wait()));
        }
        let is_full = queue.waiting() >= queue.terms.max_queue;
        if forecast.for_pause > Duration::ZERO && (forecast.for_pause > may_wait || !may_queue) {
            return Admission::Refuse(Refusal::paused().retry_in(forecast.wait()));
        }
        let misses_deadline = now.at + forecast.for_turn + first_output > claim.deadline;
        let misses_wait = forecast.ahead >= LONG_QUEUE && forecast.for_turn / FORECAST_ERROR > may_wait;
        let is_late = forecast.is_measured
            && forecast.for_pause == Duration::ZERO
            && (misses_deadline || misses_wait)
            && group.victim_for(queue, claim, now.at).is_none();
        let bytes = u64::from(claim.bytes);
        let is_too_large = bytes > queue.terms.max_queued_bytes.min(queue.terms.max_bytes_in_all);
        let lacks_memory =
            self.holding_queues().map(|it| it.waiting_bytes).sum::<u64>() + bytes > queue.terms.max_bytes_in_all;
        let elsewhere = lacks_memory.then(|| self.crowder_of_memory(queue, claim)).flatten();
        let full_of = if is_full {
            Some(Bulk::Requests)
        } else {
            (queue.waiting_bytes + bytes > queue.terms.max_queued_bytes || lacks_memory && elsewhere.is_none())
                .then_some(Bulk::Bytes)
        };
        let yields = |id: &TicketId| self.tickets.get(id).is_some_and(|it| pool.aside.yields_to(&it.claim, claim));
        let aside = || queue.newest_aside().find(yields).filter(|_| pool.withheld(claim.applicant(), now.at).is_none());
        let is_new = |id: &TicketId| self.tickets.get(id).is_some_and(|it| it.claim.earlier_turn().is_none());
        let unbegun = || claim.earlier_turn().and_then(|_| queue.flows.last_behind(claim)).filter(is_new);
        match full_of
            .map(|bulk| queue.flows.crowder(claim, bulk).or_else(aside).or_else(unbegun).filter(|_| !is_too_large))
            .or(elsewhere.map(Some))
        {
            Some(None) => refuse(Reason::QueueFull, "The queue for this class is full."),
            _ if !may_queue => {
                let cause = self.own_obstacle(claim, now).unwrap_or("No slot is free");
                let refusal = Refusal::new(Reason::QueueTimeout, format!("{cause}, and it may not wait."));
                Admission::Refuse(refusal.retry_in(forecast.wait()))
            }
            _ if is_late => refuse(Reason::DeadlineUnreachable, "It could not start in time."),
            Some(Some(crowder)) => Admission::After(JournalEntry::Dismissed(crowder, Dismissal::Crowded)),
            None => Admission::Wait,
        }
    }

    /// Those whose waiters' bodies Envoy holds. An observed request has been sent already.
    fn holding_queues(&self) -> impl Iterator<Item = &Queue> {
        self.groups.iter().flat_map(|group| &group.queues).filter(|queue| !queue.terms.is_observed)
    }

    /// When all queues together are full, the largest gives way to a smaller one. So none can shut another out.
    fn crowder_of_memory(&self, own: &Queue, claim: &Claim) -> Option<TicketId> {
        let largest = self.holding_queues().max_by_key(|queue| queue.waiting_bytes)?;
        let is_larger = !own.terms.is_observed && largest.waiting_bytes > own.waiting_bytes + u64::from(claim.bytes);
        largest.flows.crowder(claim, Bulk::Bytes).or(largest.by_arrival.last().map(|(_, id)| *id)).filter(|_| is_larger)
    }

    /// What keeps the claim waiting, if that is a limit of its tenant or class and not of its pool.
    pub fn own_obstacle(&self, claim: &Claim, now: Moment) -> Option<&'static str> {
        let (_, queue) = self.place_of(claim)?;
        match (self.tenant_block(claim, queue, self.next_ticket, now), self.class_funds(queue, claim, now)) {
            (Some(TenantBlock::Budget(_)), _) => Some("The rest of its tenant's budget is held for running requests"),
            (Some(TenantBlock::Slots), _) => Some("Its tenant has as many requests running as its `max_active` allows"),
            (_, Funds::Held) => Some("The rest of its class's budget is held for running requests"),
            _ => None,
        }
    }

    fn free_pool(&self, group: &Group, queue: &Queue, claim: &Claim, plan: &Plan, now: Instant) -> Option<PoolChoice> {
        let is_behind = queue.flows.head_of(claim.lane()).is_some() || queue.flows.is_parked(claim.tenant);
        if is_behind || plan.unfunded.contains(&claim.class) {
            return None;
        }
        let search = Search {
            group,
            allotment: group.allotment(queue, group.is_owed(queue, claim, now), now),
            claim,
            lease: self.lease.as_ref(),
            newcomer: None,
            is_saved: &|pool| {
                plan.savings.iter().any(|(id, it)| *id == pool && it.holds_back(group, queue, claim, now))
            },
            is_cache_saved: &|pool| plan.saved_caches.contains(&(pool, claim.tenant)),
            now,
        };
        search.run(&mut Default::default())
    }
}
