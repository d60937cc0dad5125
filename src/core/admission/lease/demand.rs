//! What this Envoy would use of each limit, by class and tenant, if the fleet let it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::resource::{Limit, Resource, ResourceKind};
use crate::admission::balance::Funds;
use crate::admission::claim::{Claim, FlowId, Moment, TicketId};
use crate::admission::demand::Demand;
use crate::admission::pool::Pool;
use crate::admission::queue::Queue;
use crate::admission::shares::Shortage;
use crate::admission::{Ledger, State};
use crate::{Duration, Id, Instant, Money, SECOND};

/// A refused request counts as a waiter for this long.
pub(super) const REFUSAL_SPAN: Duration = SECOND;
/// Waiters beyond twice the share of slots and these few cannot start soon, and would only hoard their tenant's limits.
const SOON: f64 = 4.0;

/// The demand of one priority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    pub priority: u32,
    pub min_share: f64,
    pub reserve: f64,
    /// Slots that it would like kept free for its next burst.
    pub headroom: f64,
    /// Each tenant's weight, and the amount that it wants.
    pub tenants: BTreeMap<Id, (f32, f64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaseDemand {
    /// From the highest priority. Slots include those in use; a rate or a budget is what is wanted next.
    pub tiers: Vec<Tier>,
    /// Less than this would not start the next request.
    pub lump: f64,
    /// The priority of a waiter that has used half of its wait, and may have others preempted.
    pub urgent: Option<u32>,
}

impl LeaseDemand {
    pub fn wanted(&self) -> f64 {
        self.tiers.iter().flat_map(|tier| tier.tenants.values()).map(|(_, amount)| amount).sum()
    }

    pub fn tier(&mut self, priority: u32) -> &mut Tier {
        let at = self.tiers.partition_point(|tier| tier.priority < priority);
        if self.tiers.get(at).is_none_or(|tier| tier.priority != priority) {
            self.tiers.insert(at, Tier { priority, ..Tier::default() });
        }
        &mut self.tiers[at]
    }

    fn add(&mut self, queue: &Queue, claim: &Claim, amount: f64, lump: f64) {
        let priority = queue.terms.priority;
        self.lump = match self.tiers.first().map(|first| priority.cmp(&first.priority)) {
            Some(std::cmp::Ordering::Greater) => self.lump,
            Some(std::cmp::Ordering::Equal) => self.lump.max(lump),
            _ => lump,
        };
        self.tier(priority).tenants.entry(claim.tenant).or_insert((claim.weight, 0.0)).1 += amount;
    }
}

/// One flow's requests.
struct Crowd<'a> {
    /// The largest that waits, if any does.
    claim: &'a Claim,
    active: f64,
    waiting: f64,
    demand: Demand,
    price: f64,
}

impl<'a> Crowd<'a> {
    fn of(claim: &'a Claim) -> Self {
        Crowd { claim, active: 0.0, waiting: 0.0, demand: Demand::default(), price: 0.0 }
    }

    fn add_waiters(&mut self, claim: &'a Claim, count: f64) {
        let size = |claim: &Claim| (claim.price, claim.tokens.input.saturating_add(claim.tokens.output));
        if self.waiting == 0.0 || size(claim) > size(self.claim) {
            self.claim = claim;
        }
        self.waiting += count;
        self.demand = self.demand + Demand::of(claim.tokens) * count;
        self.price += claim.price.units() * count;
    }

    /// For `count` of its waiters.
    fn amount(&self, kind: ResourceKind, count: f64) -> f64 {
        match count {
            _ if kind.is_slots() => self.active + count,
            0.0 => 0.0,
            _ => kind.amount(self.demand, Money::nearest(self.price)) * count / self.waiting,
        }
    }
}

impl Ledger {
    pub fn lease_demands(&self, now: Moment) -> BTreeMap<Resource, LeaseDemand> {
        let mut lease_demands = BTreeMap::<Resource, LeaseDemand>::new();
        for crowd in self.crowds(now.at).values() {
            let Some(((pool, queue), limits)) = self.place_of(crowd.claim).zip(self.limits_of(crowd.claim)) else {
                continue;
            };
            let (for_slots, for_rates) = self.ready_for_pool(pool, queue, crowd, now);
            for (resource, limit) in limits {
                let amount = match resource.kind {
                    // A pool that is held below its limit uses only a part of each slot that it is given.
                    ResourceKind::PoolSlots => (crowd.amount(resource.kind, for_slots) / pool.soundness(now.at)).ceil(),
                    ResourceKind::PoolRequests | ResourceKind::PoolTokens => crowd.amount(resource.kind, for_rates),
                    kind => crowd.amount(kind, crowd.waiting.min(2.0 * f64::from(pool.slots(now.at)) + SOON)),
                };
                let largest = resource.kind.amount(Demand::of(crowd.claim.tokens), crowd.claim.price);
                let lump = if let Limit::Rate(rate) = limit { largest.min(rate.burst) } else { largest };
                if amount > 0.0 {
                    lease_demands.entry(resource).or_default().add(queue, crowd.claim, amount.max(lump), lump);
                }
            }
        }
        for (&owner, pool) in self.pools.iter() {
            for kind in [ResourceKind::PoolSlots, ResourceKind::PoolRequests, ResourceKind::PoolTokens] {
                add_classes(lease_demands.entry(Resource { owner, kind }).or_default(), pool, kind, now.at);
            }
        }
        lease_demands
    }

    fn crowds(&self, now: Instant) -> BTreeMap<FlowId, Crowd<'_>> {
        let mut crowds = BTreeMap::new();
        for ticket in self.tickets.values().filter(|ticket| !matches!(ticket.state, State::Dismissed(_))) {
            let crowd = crowds.entry(FlowId::of(&ticket.claim)).or_insert_with(|| Crowd::of(&ticket.claim));
            match ticket.state {
                State::Running(_) => crowd.active += 1.0,
                _ => crowd.add_waiters(&ticket.claim, 1.0),
            }
        }
        let refused = self.lease.iter().flat_map(|lease| lease.refused.iter());
        for (flow, (claim, count, _)) in refused.filter(|(_, (_, _, last))| now < *last + REFUSAL_SPAN) {
            crowds.entry(*flow).or_insert_with(|| Crowd::of(claim)).add_waiters(claim, count.round());
        }
        crowds
    }

    /// The waiters that more slots would help, and that more of a rate would. Limits are asked for in order, the
    /// tenant's first and the pool's rates last, or two Envoys could each hold what the other lacks.
    fn ready_for_pool(&self, pool: &Pool, queue: &Queue, crowd: &Crowd, now: Moment) -> (f64, f64) {
        let (claim, account) = (crowd.claim, self.accounts.get(crowd.claim));
        if crowd.waiting == 0.0
            || pool.health.rest(claim.applicant(), now.at).is_some()
            || self.tenant_block(claim, queue, TicketId::default(), now).is_some()
            || self.class_funds(queue, claim, now) != Funds::Available
        {
            return (0.0, 0.0);
        }
        let room = account.and_then(|account| Some(account.limits.max_active?.saturating_sub(account.active)));
        let waiting = room.map_or(crowd.waiting, |room| crowd.waiting.min(room.into()));
        match pool.shortage(queue, claim, false, now.at) {
            Some(Shortage::Paused) => (0.0, 0.0),
            Some(Shortage::Slots) => (waiting, waiting.min(pool.slots(now.at).into())),
            Some(Shortage::Rate { .. }) | None => (waiting.min((crowd.active / 2.0).floor().max(1.0)), waiting),
        }
    }

    /// What requests in flight hold of a limit, beyond what its line has counted.
    pub fn held(&self, Resource { owner, kind }: Resource) -> f64 {
        let account = || self.accounts.of(owner);
        match kind {
            ResourceKind::PoolSlots => self.active(owner).into(),
            ResourceKind::TenantSlots => account().map_or(0.0, |account| account.active.into()),
            ResourceKind::TenantBudget => account().map_or(0.0, |account| account.balance.held().units()),
            ResourceKind::ClassBudget => self.class_balances.get(&owner).map_or(0.0, |balance| balance.held().units()),
            _ => 0.0,
        }
    }

    /// How long its requests may go on: twice the longest lately, since the next may be longer than any so far.
    pub fn longest_hold(&self, now: Instant) -> Duration {
        let ages = self.tickets.values().filter_map(|ticket| match ticket.state {
            State::Running(run) => Some(now - run.since),
            _ => None,
        });
        let usual =
            self.pools.values().filter(|pool| pool.active > 0).map(|pool| Duration::from_micros_f64(pool.holds.high()));
        ages.chain(usual).max().unwrap_or(Duration::ZERO) * 2
    }

    /// A request to stop, because the pool runs more than its share and another Envoy has a waiter of this priority.
    pub fn victim_for_fleet(&self, pool: Id, priority: u32, now: Instant) -> Option<TicketId> {
        let pool = self.pools.get(&pool).filter(|pool| pool.active.saturating_sub(pool.stopping) > pool.slots(now))?;
        pool.victim_below(priority, now).filter(|_| pool.preemptions.ready_at(1.0, now) <= now)
    }
}

/// The classes' own terms, and what they need beyond their requests.
fn add_classes(lease_demand: &mut LeaseDemand, pool: &Pool, kind: ResourceKind, now: Instant) {
    for queue in pool.queues.iter().filter(|queue| !queue.is_empty() || !queue.traffic.has_gone(now)) {
        let keeps_slots = kind.is_slots() && queue.terms.reserve > 0.0;
        if keeps_slots || lease_demand.tiers.iter().any(|tier| tier.priority == queue.terms.priority) {
            let tier = lease_demand.tier(queue.terms.priority);
            tier.min_share += queue.min_share();
            if keeps_slots {
                tier.reserve += queue.terms.reserve;
                tier.headroom +=
                    (pool.slots_for_burst(queue, now) - f64::from(queue.active + queue.waiting())).round().max(0.0);
            }
        }
        let is_late = |(start_by, _): &(Instant, TicketId)| *start_by <= now + queue.terms.max_wait / 2;
        if kind.is_slots() && !queue.terms.is_observed && queue.by_expiry.first().is_some_and(is_late) {
            lease_demand.urgent.get_or_insert(queue.terms.priority);
        }
    }
}
