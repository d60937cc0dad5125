//! Decides what happens next to the waiters. Whoever changes the ledger asks until nothing is left to do.

use super::accounts::TenantBlock;
use super::balance::Funds;
use super::claim::{Claim, FlowId, Moment, TicketId};
use super::entry::{Dismissal, JournalEntry};
use super::flows::Head;
use super::group::Group;
use super::placement::{Obstacles, Search};
use super::preemption::Preemption;
use super::queue::Queue;
use super::{Ledger, held_by_provider};
use crate::health::Scope;
use crate::policy::Payer;
use crate::{Duration, Id, Instant, MINUTE, sorted};

/// A flow that waits for a slot or a refund is looked at this often anyway, since a budget's period may turn.
const RECHECK: Duration = MINUTE;
/// A request is never hopeless while this part of its time is left: it may simply be a short one.
const STILL_FRESH: f64 = 0.9;
/// A waiter that is set aside at one pool misses its turn at the others, so it comes back this soon.
const BRIEFLY: Duration = Duration::from_millis(100);
/// One decision passes by at most so many tenants that lack room in the caches.
const MAX_PASSED: usize = 64;

#[derive(Debug, Default)]
pub struct Plan {
    pub step: Option<JournalEntry>,
    /// When time alone may make a step possible.
    pub look_again: Option<Instant>,
    /// Pools whose rates are being saved up for a waiter.
    pub(super) savings: Vec<(Id, Saving)>,
    /// Pools, each with a tenant whose begun conversation waits for room in its cache.
    pub(super) saved_caches: Vec<(Id, Id)>,
    /// Classes with a waiter that needs refunds to their budget.
    pub(super) unfunded: Vec<Id>,
}

/// What one group needs next.
enum Move {
    Write(JournalEntry),
    /// With the pool and the scope whose rates are saved up meanwhile, if that is what it waits for.
    SetAside {
        ticket: TicketId,
        until: Instant,
        saving: Option<(Id, Scope)>,
    },
}

/// While a bucket fills for one request, smaller ones behind it may not drain it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Saving {
    priority: u32,
    is_owed: bool,
}

impl Saving {
    pub(super) fn holds_back(&self, group: &Group, queue: &Queue, claim: &Claim, now: Instant) -> bool {
        queue.terms.priority >= self.priority || (self.is_owed && !group.is_within_reserve(queue, claim, now))
    }
}

impl Plan {
    fn look_at(&mut self, time: Instant) {
        self.look_again = Some(self.look_again.map_or(time, |earlier| earlier.min(time)));
    }
}

/// One class's claim to go next.
struct Contender<'a> {
    queue: &'a Queue,
    /// The waiter whose turn it is in each lane, from the last to the first.
    heads: Vec<Head>,
    /// That of the first.
    claim: &'a Claim,
    is_owed: bool,
}

impl Ledger {
    /// It changes only who is parked, set aside or no longer under way, which every worker works out for itself.
    pub fn plan(&mut self, now: Moment) -> Plan {
        self.plan_beside(None, now)
    }

    /// Also clears the way for a `newcomer`.
    pub(super) fn plan_beside(&mut self, newcomer: Option<&Claim>, now: Moment) -> Plan {
        let is_asked =
            |group: &Group| newcomer.is_some_and(|it| it.turn.is_some() && group.pools.contains_key(&it.pool));
        for group in self.groups.iter_mut().filter(|group| group.has_waiters() || is_asked(group)) {
            group.pools.values_mut().for_each(|pool| pool.cache.working_set.expire(now.at));
        }
        if !self.groups.iter().any(Group::has_waiters) {
            return Plan::default();
        }
        if self.shutdown.is_some() {
            let waiter = self.groups.iter().flat_map(|it| &it.queues).find_map(|queue| queue.by_arrival.first());
            return Plan {
                step: waiter.map(|(_, id)| JournalEntry::Dismissed(*id, Dismissal::Replan)),
                ..Plan::default()
            };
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
            let busy = self.groups.iter().filter(|group| group.has_waiters());
            let moves = busy.filter_map(|group| self.plan_group(group, newcomer, &mut plan, now));
            match moves.min_by_key(|(urgency, _)| *urgency).map(|(_, next)| next) {
                Some(Move::SetAside { ticket, until, saving }) => _ = self.set_aside(ticket, until, saving, now.at),
                Some(Move::Write(step)) => break Plan { step: Some(step), ..plan },
                None => break plan,
            }
        };
        let aside = self.groups.iter().flat_map(|group| &group.queues).filter_map(Queue::first_aside);
        aside.map(|(due, _)| due).chain(self.parking.first_due().map(|(due, _)| due)).for_each(|due| plan.look_at(due));
        plan
    }

    fn set_aside(&mut self, ticket: TicketId, until: Instant, saving: Option<(Id, Scope)>, now: Instant) -> Option<()> {
        let claim = &self.tickets.get(&ticket)?.claim;
        let group = self.groups.of_mut(claim.pool)?;
        let queue = group.queue_mut(claim.class)?;
        let until = if claim.spread.is_some() { until.min(now + BRIEFLY) } else { until };
        let until = held_by_provider::comes_back(until, queue.waiting(), now);
        queue.set_aside(claim, ticket, until);
        let (priority, (pool, scope)) = (queue.terms.priority, saving?);
        group.pools.get_mut(&pool).map(|pool| pool.aside.save(scope, priority, until, now))
    }

    fn bring_back(&mut self, now: Instant) {
        for group in self.groups.iter_mut() {
            let mut has_due = false;
            for queue in &mut group.queues {
                while let Some((_, ticket)) = queue.first_aside().filter(|(due, _)| *due <= now)
                    && let Some(waiter) = self.tickets.get(&ticket)
                {
                    queue.bring_back(&waiter.claim, ticket);
                    has_due = true;
                }
            }
            if has_due {
                group.pools.values_mut().for_each(|pool| pool.aside.forget_savings(now));
            }
        }
    }

    /// Parks flows until each lane's head is one that its tenant lets start. Stops at a waiter that must go.
    fn find_heads(&mut self, now: Moment) -> Option<JournalEntry> {
        let floor_at = self.lease.as_ref().map(|lease| lease.validity.rises_at).filter(|at| *at > now.at);
        let recheck_at = floor_at.into_iter().fold(now.at + RECHECK, Ord::min);
        for group in self.groups.iter_mut() {
            let mut soonest =
                group.queues.iter().filter_map(|queue| queue.by_expiry.first()).map(|(_, ticket)| *ticket);
            let is_stranded =
                |id: &TicketId| self.tickets.get(id).is_some_and(|it| group.must_choose_again(&it.claim, now.at));
            if let Some(ticket) = soonest.find(is_stranded) {
                return Some(JournalEntry::Dismissed(ticket, Dismissal::Replan));
            }
            for queue in &mut group.queues {
                let trouble = |queue: &Queue, head: Head| {
                    let claim = &*self.tickets.get(&head.ticket)?.claim;
                    if claim.start_by < now.at {
                        return Some(Err(JournalEntry::Dismissed(head.ticket, Dismissal::Expired)));
                    }
                    let (&(id, _), account) = claim.account.as_deref().zip(self.accounts.get(claim))?;
                    let place = (queue.terms.priority, head.ticket);
                    Some(match account.tenant_block(claim, place, self.lease.as_ref(), now)? {
                        TenantBlock::Budget(Funds::Spent) => {
                            Err(JournalEntry::Dismissed(head.ticket, Dismissal::Replan))
                        }
                        TenantBlock::Rate { until } => Ok((id, FlowId::of(claim), until)),
                        TenantBlock::Slots | TenantBlock::Budget(_) => Ok((id, FlowId::of(claim), recheck_at)),
                    })
                };
                loop {
                    // A tenant's later waiter must not park its earlier one, which might go.
                    let Some(found) = queue.flows.heads().filter(Head::is_first).find_map(|head| trouble(queue, head))
                    else {
                        break;
                    };
                    let (account, flow, until) = match found {
                        Ok(parked) => parked,
                        Err(dismissal) => return Some(dismissal),
                    };
                    queue.flows.set_parked(flow.tenant, true);
                    self.parking.park(account, flow, until);
                }
            }
        }
        None
    }

    /// The classes in the order in which they may try: by priority and arrival, but one that is owed its `min_share`
    /// passes those that have their reserve already.
    fn contenders<'a>(&'a self, group: &'a Group, now: Instant) -> Vec<Contender<'a>> {
        let contender = |queue: &'a Queue| {
            let mut heads: Vec<_> = queue.flows.heads().collect();
            sorted::sort_by(&mut heads, |one, other| other.order().cmp(&one.order()));
            let claim = &*self.tickets.get(&heads.last()?.ticket)?.claim;
            Some(Contender { queue, heads, claim, is_owed: group.is_owed(queue, claim, now) })
        };
        let mut all: Vec<_> = group.queues.iter().filter_map(contender).collect();
        sorted::sort_by_key(&mut all, |it| (it.queue.terms.priority, it.heads.last().map(|head| head.ticket)));
        if let Some(owed) = all.iter().position(|it| it.is_owed) {
            let passed = all.iter().position(|it| !group.is_within_reserve(it.queue, it.claim, now)).unwrap_or(owed);
            if let Some(overtaken) = all.get_mut(passed..=owed).filter(|all| !all.is_empty()) {
                overtaken.rotate_right(1);
            }
        }
        all
    }

    fn plan_group(
        &self,
        group: &Group,
        newcomer: Option<&Claim>,
        plan: &mut Plan,
        now: Moment,
    ) -> Option<((u32, TicketId), Move)> {
        let mut lacks_slot = None;
        for Contender { queue, mut heads, is_owed, .. } in self.contenders(group, now.at) {
            let (priority, allotment, mut passed) = (queue.terms.priority, group.allotment(queue, is_owed, now.at), 0);
            while let Some(head @ Head { ticket, tenant, .. }) = heads.pop() {
                let claim = &*self.tickets.get(&ticket)?.claim;
                let step = |entry| Some(((priority, ticket), Move::Write(entry)));
                let (funds, own) = (self.class_funds(queue, claim, now), self.tenant_block(claim, queue, ticket, now));
                if claim.start_by < now.at {
                    return step(JournalEntry::Dismissed(ticket, Dismissal::Expired));
                }
                let is_spent = funds == Funds::Spent || own == Some(TenantBlock::Budget(Funds::Spent));
                if is_spent || group.must_choose_again(claim, now.at) {
                    return step(JournalEntry::Dismissed(ticket, Dismissal::Replan));
                }
                if funds == Funds::Held {
                    plan.unfunded.push(queue.class);
                    break;
                }
                if !is_owed && lacks_slot.is_some_and(|above| above < priority) {
                    break;
                }
                let search = Search {
                    group,
                    allotment,
                    claim,
                    lease: self.lease.as_ref(),
                    newcomer,
                    is_saved: &|pool| plan.savings.iter().any(|(saved, _)| *saved == pool),
                    is_cache_saved: &|pool| plan.saved_caches.contains(&(pool, tenant)),
                    now: now.at,
                };
                let mut found = Obstacles::default();
                if let Some(choice) = own.is_none().then(|| search.run(&mut found)).flatten() {
                    return step(match is_hopeless(group, queue, claim, choice.pool, now.at) {
                        true => JournalEntry::Dismissed(ticket, Dismissal::Hopeless),
                        false => JournalEntry::Started(ticket, choice),
                    });
                }
                if let Some((pool, until, scope)) = found.aside {
                    let saving = scope.map(|scope| (pool, scope));
                    return Some(((priority, ticket), Move::SetAside { ticket, until, saving }));
                }
                let own_rate = if let Some(TenantBlock::Rate { until }) = own { Some(until) } else { None };
                found.look_again.into_iter().chain(own_rate).for_each(|time| plan.look_at(time));
                plan.savings.extend(found.saving.map(|(_, pool)| (pool, Saving { priority, is_owed })));
                if found.lacks_slot && group.pools.len() == 1 {
                    lacks_slot = Some(priority);
                }
                match found.lacks_only_a_slot.then(|| group.rescue(queue, claim, now.at)).flatten() {
                    Some(Preemption::Stop(victim)) => return step(JournalEntry::Preempted(victim)),
                    Some(Preemption::NotBefore(time)) => plan.look_at(time),
                    None => {}
                }
                if let Some(home) = claim.earlier_turn().map(|it| it.pool).filter(|it| found.full_caches.contains(it)) {
                    plan.saved_caches.push((home, tenant));
                }
                // What holds back only this tenant leaves its lane open to the next.
                if (own.is_some() || !found.full_caches.is_empty())
                    && passed < MAX_PASSED
                    && let Some(next) = queue.flows.head_after(head)
                {
                    passed += 1;
                    heads.insert(heads.partition_point(|other| other.order() > next.order()), next);
                }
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
}

/// Under a standing queue the first in line is the nearest to its deadline. Serving it would fill every
/// slot with work that is then cut, so it gives way if it is unlikely to finish.
fn is_hopeless(group: &Group, queue: &Queue, claim: &Claim, pool: Id, now: Instant) -> bool {
    let left = (claim.deadline - now).as_micros_f64();
    let free = || match group.pools.get(&pool).filter(|_| group.pools.len() == 1) {
        Some(pool) => pool.free_slots(claim.source(), now),
        None => group.slots_in(u64::MAX, now).free,
    };
    left < STILL_FRESH * (claim.deadline - claim.arrived).as_micros_f64()
        && queue.traffic.holds_of(claim.tokens.output > 0).trusted(now).is_some_and(|holds| left < holds.high())
        && queue.waiting() > free()
}
