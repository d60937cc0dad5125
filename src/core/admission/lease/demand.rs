//! What this Envoy would use of each limit, by class and tenant, if the fleet let it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::resource::{Limit, Resource, ResourceKind};
use crate::admission::balance::Funds;
use crate::admission::claim::{Claim, FlowId, Moment, TicketId};
use crate::admission::demand::Demand;
use crate::admission::group::Group;
use crate::admission::pool::Pool;
use crate::admission::queue::Queue;
use crate::admission::shares::Shortage;
use crate::admission::{Ledger, State, Ticket};
use crate::{Duration, Id, Instant, Money, SECOND, SortedMap};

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
    claim: Cow<'a, Claim>,
    active: f64,
    waiting: f64,
    demand: Demand,
    price: f64,
}

impl<'a> Crowd<'a> {
    fn of(claim: Cow<'a, Claim>) -> Self {
        Crowd { claim, active: 0.0, waiting: 0.0, demand: Demand::default(), price: 0.0 }
    }

    fn add_waiters(&mut self, claim: Cow<'a, Claim>, count: f64) {
        let size = |claim: &Claim| (claim.price, claim.tokens.input.saturating_add(claim.tokens.output));
        let is_largest = self.waiting == 0.0 || size(&claim) > size(&self.claim);
        self.waiting += count;
        self.demand = self.demand + Demand::of(claim.tokens) * count;
        self.price += claim.price.units() * count;
        if is_largest {
            self.claim = claim;
        }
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
            let (Some((group, queue)), Some(pool), Some(limits)) =
                (self.place_of(&crowd.claim), self.groups.pool(crowd.claim.pool), self.limits_of(&crowd.claim))
            else {
                continue;
            };
            let (for_slots, for_rates) = self.ready_for_pool(group, pool, queue, crowd, now);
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
                    lease_demands.entry(resource).or_default().add(queue, &crowd.claim, amount.max(lump), lump);
                }
            }
        }
        for (group, (&owner, pool)) in self.groups.iter().flat_map(|it| it.pools.iter().map(move |pool| (it, pool))) {
            for kind in [ResourceKind::PoolSlots, ResourceKind::PoolRequests, ResourceKind::PoolTokens] {
                add_classes(lease_demands.entry(Resource { owner, kind }).or_default(), group, pool, kind, now.at);
            }
        }
        lease_demands
    }

    fn crowds<'a>(&'a self, now: Instant) -> BTreeMap<FlowId, Crowd<'a>> {
        let (mut crowds, mut spread) = (BTreeMap::new(), SortedMap::default());
        let mut waiters = Vec::new();
        for Ticket { claim, state, .. } in self.tickets.values() {
            match state {
                State::Running(_) => {
                    crowds.entry(FlowId::of(claim)).or_insert_with(|| Crowd::of(Cow::Borrowed(claim))).active += 1.0
                }
                State::Waiting { .. } => waiters.push((&**claim, 1.0)),
                State::Dismissed(_) => {}
            }
        }
        let refused = self.lease.iter().flat_map(|lease| lease.refused.values());
        waiters
            .extend(refused.filter(|(.., last)| now < *last + REFUSAL_SPAN).map(|(it, count, _)| (it, count.round())));
        let mut add = |claim: Cow<'a, Claim>, count| {
            crowds.entry(FlowId::of(&claim)).or_insert_with(|| Crowd::of(claim.clone())).add_waiters(claim, count);
        };
        for (claim, count) in waiters {
            match claim.spread {
                None => add(Cow::Borrowed(claim), count),
                Some(_) => spread.get_or_insert_with((FlowId::of(claim), claim.lane()), || (claim, 0.0)).1 += count,
            }
        }
        for (_, (claim, count)) in spread {
            self.spread_demand(claim, count, now).for_each(|(placed, count)| add(Cow::Owned(placed), count));
        }
        crowds
    }

    /// Waiters with a choice ask each pool for a part, by its size. Those that one pool leaves waiting ask again.
    fn spread_demand<'a>(&'a self, claim: &'a Claim, count: f64, now: Instant) -> impl Iterator<Item = (Claim, f64)> {
        let pools: Vec<_> = self.groups.of(claim.pool).into_iter().flat_map(|it| it.candidates(claim, now)).collect();
        let slots: f64 = pools.iter().map(|it| f64::from(it.pool.terms.max_active)).sum();
        let plain = Claim { spread: None, key: None, ..claim.clone() };
        pools.into_iter().map(move |it| {
            let is_home = plain.earlier_turn().is_some_and(|earlier| earlier.pool == it.placement.pool);
            let mut placed = plain.clone();
            placed.move_to(it.placement);
            (placed, if is_home { count } else { (count * f64::from(it.pool.terms.max_active) / slots).ceil() })
        })
    }

    /// The waiters that more slots would help, and that more of a rate would. Limits are asked for in order, the
    /// tenant's first and the pool's rates last, or two Envoys could each hold what the other lacks.
    fn ready_for_pool(&self, group: &Group, pool: &Pool, queue: &Queue, crowd: &Crowd, now: Moment) -> (f64, f64) {
        let (claim, account) = (&*crowd.claim, self.accounts.get(&crowd.claim));
        if crowd.waiting == 0.0
            || pool.health.rest(claim.applicant(), now.at).is_some()
            || self.tenant_block(claim, queue, TicketId::default(), now).is_some()
            || self.class_funds(queue, claim, now) != Funds::Available
        {
            return (0.0, 0.0);
        }
        let room = account.and_then(|account| Some(account.limits.max_active?.saturating_sub(account.active)));
        let waiting = room.map_or(crowd.waiting, |room| crowd.waiting.min(room.into()));
        match group.shortage(claim.pool, pool, group.allotment(queue, false, now.at), claim.need(), now.at) {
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
        let busy = self.groups.iter().filter(|group| group.queues.iter().any(|queue| queue.active > 0));
        let usual = busy.map(|group| Duration::from_micros_f64(group.holds.high()));
        ages.chain(usual).max().unwrap_or(Duration::ZERO) * 2
    }

    /// A request to stop, because the pool runs more than its share and another Envoy has a waiter of this priority.
    pub fn victim_for_fleet(&self, id: Id, priority: u32, now: Instant) -> Option<TicketId> {
        let pool = self.groups.pool(id).filter(|pool| pool.active.saturating_sub(pool.stopping) > pool.slots(now))?;
        let (victim, _) = self.groups.of(id)?.victim_below(priority, &|pool| pool == id, now)?;
        (pool.preemptions.ready_at(1.0, now) <= now).then_some(victim)
    }
}

/// The classes' own terms, and what they need beyond their requests.
fn add_classes(lease_demand: &mut LeaseDemand, group: &Group, pool: &Pool, kind: ResourceKind, now: Instant) {
    let part =
        f64::from(pool.terms.max_active) / group.pools.values().map(|it| f64::from(it.terms.max_active)).sum::<f64>();
    for queue in group.queues.iter().filter(|queue| !queue.is_empty() || !queue.traffic.has_gone(now)) {
        let keeps_slots = kind.is_slots() && queue.terms.reserve > 0.0;
        if keeps_slots || lease_demand.tiers.iter().any(|tier| tier.priority == queue.terms.priority) {
            let tier = lease_demand.tier(queue.terms.priority);
            tier.min_share += queue.min_share();
            if keeps_slots {
                tier.reserve += queue.terms.reserve;
                tier.headroom +=
                    ((group.slots_for_burst(queue, now) - f64::from(queue.active + queue.waiting())).round().max(0.0)
                        * part)
                        .ceil();
            }
        }
        let is_late = |(start_by, _): &(Instant, TicketId)| *start_by <= now + queue.terms.max_wait / 2;
        if kind.is_slots() && !queue.terms.is_observed && queue.by_expiry.first().is_some_and(is_late) {
            lease_demand.urgent.get_or_insert(queue.terms.priority);
        }
    }
}
