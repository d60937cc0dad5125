//! Decides what happens next to the waiters. Whoever changes the ledger asks until nothing is left to do.

use super::accounts::TenantBlock;
use super::balance::Funds;
use super::claim::{Claim, FlowId, Moment, TicketId};
use super::demand::Demand;
use super::entry::{Dismissal, JournalEntry};
use super::lease::resource;
use super::pool::Pool;
use super::preemption::Preemption;
use super::queue::Queue;
use super::shares::Shortage;
use super::{Ledger, bucket, held_by_provider};
use crate::health::{Availability, Scope, Source};
use crate::policy::Payer;
use crate::{Duration, Id, Instant, MINUTE, sorted};

/// A flow that waits for a slot or a refund is looked at this often anyway, since a budget's period may turn.
const RECHECK: Duration = MINUTE;
/// A request is never hopeless while this part of its time is left: it may simply be a short one.
const STILL_FRESH: f64 = 0.9;

#[derive(Debug, Default)]
pub struct Plan {
    pub step: Option<JournalEntry>,
    /// When time alone may make a step possible.
    pub look_again: Option<Instant>,
    /// Pools whose rates are being saved up for a waiter.
    pub(super) savings: Vec<(Id, Saving)>,
}

/// What one pool needs next.
enum Move {
    Write(JournalEntry),
    /// With the scope whose rates are saved up meanwhile, if that is what it waits for.
    SetAside {
        ticket: TicketId,
        until: Instant,
        saving: Option<Scope>,
    },
}

/// While a bucket fills for one request, smaller ones behind it may not drain it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Saving {
    priority: u32,
    is_owed: bool,
}

impl Saving {
    pub(super) fn holds_back(&self, pool: &Pool, queue: &Queue, claim: &Claim, now: Instant) -> bool {
        queue.terms.priority >= self.priority || (self.is_owed && !pool.is_within_reserve(queue, claim, now))
    }
}

impl Plan {
    fn look_at(&mut self, time: Instant) {
        self.look_again = Some(self.look_again.map_or(time, |earlier| earlier.min(time)));
    }
}

/// The waiter whose turn it is in one class.
struct Head<'a> {
    queue: &'a Queue,
    ticket: TicketId,
    claim: &'a Claim,
    is_owed: bool,
}

impl Ledger {
    /// It changes only who is parked or set aside, which every worker works out for itself.
    pub fn plan(&mut self, now: Moment) -> Plan {
        self.plan_beside(None, now)
    }

    /// Also clears the way for a `newcomer` to this pool.
    pub(super) fn plan_beside(&mut self, newcomer: Option<(Id, Source)>, now: Moment) -> Plan {
        if !self.pools.values().any(Pool::has_waiters) {
            return Plan::default();
        }
        while let Some((_, account)) = self.parking.first_due().filter(|(due, _)| *due <= now.at) {
            self.unpark(account);
        }
        self.bring_back(now.at);
        let mut plan = loop {
            let mut plan = Plan { step: self.find_heads(now), ..Plan::default() };
            if plan.step.is_some() {
                break plan;
            }
            // A tenant's last free slot or token goes to its most urgent waiter, whatever the pool.
            let busy = self.pools.iter().filter(|(_, pool)| pool.has_waiters());
            let newcomer_at = |id: Id| newcomer.filter(|(pool, _)| *pool == id).map(|(_, source)| source);
            let moves = busy.filter_map(|(id, pool)| self.plan_pool(*id, pool, newcomer_at(*id), &mut plan, now));
            match moves.min_by_key(|(urgency, _)| *urgency).map(|(_, next)| next) {
                Some(Move::SetAside { ticket, until, saving }) => _ = self.set_aside(ticket, until, saving, now.at),
                Some(Move::Write(step)) => break Plan { step: Some(step), ..plan },
                None => break plan,
            }
        };
        let aside = self.pools.values().flat_map(|pool| &pool.queues).filter_map(Queue::first_aside);
        aside.map(|(due, _)| due).chain(self.parking.first_due().map(|(due, _)| due)).for_each(|due| plan.look_at(due));
        plan
    }

    fn set_aside(&mut self, ticket: TicketId, until: Instant, saving: Option<Scope>, now: Instant) -> Option<()> {
        let claim = &self.tickets.get(&ticket)?.claim;
        let pool = self.pools.get_mut(&claim.pool)?;
        let queue = pool.queue_mut(claim.class)?;
        let until = held_by_provider::comes_back(until, queue.waiting(), now);
        queue.set_aside(claim, ticket, until);
        let priority = queue.terms.priority;
        pool.aside.save(saving?, priority, until, now);
        Some(())
    }

    fn bring_back(&mut self, now: Instant) {
        for pool in self.pools.values_mut() {
            let mut has_due = false;
            for queue in &mut pool.queues {
                while let Some((_, ticket)) = queue.first_aside().filter(|(due, _)| *due <= now)
                    && let Some(waiter) = self.tickets.get(&ticket)
                {
                    queue.bring_back(&waiter.claim, ticket);
                    has_due = true;
                }
            }
            if has_due {
                pool.aside.forget_savings(now);
            }
        }
    }

    /// Parks flows until each class's head is one that its tenant lets start. Stops at a waiter that must go.
    fn find_heads(&mut self, now: Moment) -> Option<JournalEntry> {
        let floor_at = self.lease.as_ref().map(|lease| lease.validity.rises_at).filter(|at| *at > now.at);
        let recheck_at = floor_at.into_iter().fold(now.at + RECHECK, Ord::min);
        for pool in self.pools.values_mut() {
            let mut soonest = pool.queues.iter().filter_map(|queue| queue.by_expiry.first()).map(|(_, ticket)| *ticket);
            let is_stranded =
                |id: &TicketId| self.tickets.get(id).is_some_and(|it| must_choose_again(pool, &it.claim, now.at));
            if let Some(ticket) = soonest.find(is_stranded) {
                return Some(JournalEntry::Dismissed(ticket, Dismissal::Replan));
            }
            for queue in &mut pool.queues {
                while let Some((ticket, waiter)) = queue.flows.head().and_then(|id| self.tickets.get_key_value(&id)) {
                    let claim = &*waiter.claim;
                    if claim.start_by < now.at {
                        return Some(JournalEntry::Dismissed(*ticket, Dismissal::Expired));
                    }
                    let Some((&(id, _), account)) = claim.account.as_deref().zip(self.accounts.get(claim)) else {
                        break;
                    };
                    let until =
                        match account.tenant_block(claim, (queue.terms.priority, *ticket), self.lease.as_ref(), now) {
                            None => break,
                            Some(TenantBlock::Budget(Funds::Spent)) => {
                                return Some(JournalEntry::Dismissed(*ticket, Dismissal::Replan));
                            }
                            Some(TenantBlock::Rate { until }) => until,
                            Some(TenantBlock::Slots | TenantBlock::Budget(_)) => recheck_at,
                        };
                    queue.flows.set_parked(claim.tenant, true);
                    self.parking.park(id, FlowId::of(claim), until);
                }
            }
        }
        None
    }

    /// The heads in the order in which they may try: by priority and arrival, but a class that is owed its
    /// `min_share` passes those that have their reserve already.
    fn heads<'a>(&'a self, pool: &'a Pool, now: Instant) -> Vec<Head<'a>> {
        let head = |queue: &'a Queue| {
            let ticket = queue.flows.head()?;
            let claim = &*self.tickets.get(&ticket)?.claim;
            Some(Head { queue, ticket, claim, is_owed: pool.is_owed(queue, claim, now) })
        };
        let mut heads: Vec<_> = pool.queues.iter().filter_map(head).collect();
        sorted::sort_by_key(&mut heads, |head| (head.queue.terms.priority, head.ticket));
        if let Some(owed) = heads.iter().position(|head| head.is_owed) {
            let passed =
                heads.iter().position(|head| !pool.is_within_reserve(head.queue, head.claim, now)).unwrap_or(owed);
            if let Some(overtaken) = heads.get_mut(passed..=owed).filter(|heads| !heads.is_empty()) {
                overtaken.rotate_right(1);
            }
        }
        heads
    }

    fn plan_pool(
        &self,
        id: Id,
        pool: &Pool,
        newcomer: Option<Source>,
        plan: &mut Plan,
        now: Moment,
    ) -> Option<((u32, TicketId), Move)> {
        let mut lacks_slot = None;
        let blocks_others = |(_, scope): &(Instant, Scope)| pool.aside.has_others(*scope, newcomer);
        for Head { queue, ticket, claim, is_owed } in self.heads(pool, now.at) {
            let priority = queue.terms.priority;
            let step = |entry| Some(((priority, ticket), Move::Write(entry)));
            let set_aside = |until, saving| Some(((priority, ticket), Move::SetAside { ticket, until, saving }));
            if must_choose_again(pool, claim, now.at) {
                return step(JournalEntry::Dismissed(ticket, Dismissal::Replan));
            }
            // A newcomer may be the one to test a pause that holds back all who came before it.
            let rest = pool.health.rest(claim.applicant(), now.at);
            let is_tested = rest.is_some_and(|(_, scope)| pool.health.pauses.is_doubted(scope, now.at));
            match (pool.withheld(claim, now.at).filter(|held| is_tested || blocks_others(held)), rest) {
                (Some((until, _)), _) => return set_aside(until, None),
                (None, Some((until, _))) => {
                    plan.look_at(until);
                    return None;
                }
                (None, None) => {}
            }
            match self.class_funds(queue, claim, now) {
                Funds::Available => {}
                Funds::Held => continue,
                Funds::Spent => return step(JournalEntry::Dismissed(ticket, Dismissal::Replan)),
            }
            if !is_owed && lacks_slot.is_some_and(|above| above < priority) {
                continue;
            }
            match self.shortage(pool, queue, claim, is_owed, now.at) {
                None if is_hopeless(pool, queue, claim, now.at) => {
                    return step(JournalEntry::Dismissed(ticket, Dismissal::Hopeless));
                }
                None => return step(JournalEntry::Started(ticket)),
                Some(Shortage::Rate { until }) => {
                    if let Some((until, scope)) =
                        pool.short_at_provider(queue, claim, is_owed, now.at).filter(blocks_others)
                    {
                        return set_aside(until, Some(scope));
                    }
                    plan.look_at(until);
                    plan.savings.push((id, Saving { priority, is_owed }));
                    return None;
                }
                Some(Shortage::Paused) => continue,
                Some(Shortage::Slots) => lacks_slot = Some(priority),
            }
            let lacks_only_a_slot =
                || bucket::ready_at(pool.rates(claim, now.at), Demand::of(claim.tokens), |_| 0.0, now.at) <= now.at;
            match pool.rescue(queue, now.at).filter(|_| lacks_only_a_slot()) {
                Some(Preemption::Stop(victim)) => return step(JournalEntry::Preempted(victim)),
                Some(Preemption::NotBefore(time)) => plan.look_at(time),
                None => {}
            }
        }
        None
    }

    pub(super) fn class_funds(&self, queue: &Queue, claim: &Claim, now: Moment) -> Funds {
        let Some(budget) = &queue.terms.budget else { return Funds::Available };
        let balance = self.class_balances.get(&claim.class).copied().unwrap_or_default();
        match &self.lease {
            Some(lease) => lease.funds(Payer::Class(claim.class).into(), budget, balance, claim.price, now.hour),
            None => balance.funds(budget, claim.price, now.hour),
        }
    }

    pub(super) fn tenant_block(
        &self,
        claim: &Claim,
        queue: &Queue,
        ticket: TicketId,
        now: Moment,
    ) -> Option<TenantBlock> {
        self.accounts.get(claim)?.tenant_block(claim, (queue.terms.priority, ticket), self.lease.as_ref(), now)
    }

    pub(super) fn shortage(
        &self,
        pool: &Pool,
        queue: &Queue,
        claim: &Claim,
        is_owed: bool,
        now: Instant,
    ) -> Option<Shortage> {
        pool.shortage(queue, claim, is_owed, now).or_else(|| {
            let lease = self.lease.as_ref()?;
            let until =
                lease.rates_ready_at(resource::of_pool(claim.pool, &pool.terms), Demand::of(claim.tokens), now)?;
            Some(Shortage::Rate { until })
        })
    }
}

/// Whether the pool has changed so that the waiter could not start there in time, or might do better elsewhere.
fn must_choose_again(pool: &Pool, claim: &Claim, now: Instant) -> bool {
    match pool.availability(claim.applicant(), now) {
        Availability::Usable | Availability::Rationed => false,
        Availability::LastResort => !claim.is_last_resort,
        Availability::Paused { until } => claim.start_by < until,
        Availability::Shut { .. } => true,
    }
}

/// Under a standing queue the first in line is the nearest to its deadline. Serving it would fill every
/// slot with work that is then cut, so it gives way if it is unlikely to finish.
fn is_hopeless(pool: &Pool, queue: &Queue, claim: &Claim, now: Instant) -> bool {
    let left = (claim.deadline - now).as_micros_f64();
    queue.waiting() > pool.free_slots(claim.source(), now)
        && left < STILL_FRESH * (claim.deadline - claim.arrived).as_micros_f64()
        && queue.traffic.holds_of(claim.tokens.output > 0).trusted(now).is_some_and(|holds| left < holds.high())
}
