//! Fair share between the tenants of one class.
//!
//! Each tenant has a flow, with a count of the work that it has been given, divided by its weight. The
//! flow with the lowest count goes next. Work is charged as an estimate at the start and corrected at the end.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::claim::{Claim, Lane, TicketId};
use crate::{Average, Duration, ENOUGH_SAMPLES, Id, Instant, SortedMap};

/// A forecast looks at this many of the longest flows one by one, and at this many waiters in the caller's own.
const FORECAST_DEPTH: usize = 16;
/// A flow is steadily backlogged once it has started this many times its length without a break.
const STEADY_FILLINGS: f64 = 2.0;

/// The time for which a request would fill the pool's scarcest resource by itself, in microseconds.
pub type Work = f64;

#[derive(Debug, Default, Serialize, Deserialize)]
struct Flow {
    /// By deadline, then arrival.
    waiters: BTreeSet<(u64, TicketId)>,
    /// The same waiters.
    lanes: SortedMap<Lane, BTreeSet<(u64, TicketId)>>,
    bytes: u64,
    active: u32,
    weight: f64,
    served: Work,
    /// The part of `served` that is an estimate for requests still running.
    prepaid: Work,
    holds: Average,
    /// Its starts since it last had no waiters.
    streak: u32,
    /// The tenant's own limits stop it, so the scheduler passes it by.
    is_parked: bool,
}

impl Flow {
    fn parked(&self) -> u32 {
        if self.is_parked { self.waiters.len() as u32 } else { 0 }
    }

    fn heads(&self, tenant: Id) -> impl Iterator<Item = Head> {
        // The bits of a float that is not negative sort as the float does.
        let served = if self.served > 0.0 { self.served.to_bits() } else { 0 };
        let first = self.waiters.first().filter(|_| !self.is_parked).map(|(_, ticket)| *ticket);
        self.lanes.iter().filter_map(move |(&lane, waiters)| {
            let &(rank, ticket) = waiters.first()?;
            Some(Head { lane, served, first: first?, rank, ticket, tenant })
        })
    }
}

/// One tenant's first waiter in one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Head {
    pub lane: Lane,
    served: u64,
    /// The tenant's first in any lane. It decides between tenants that are level.
    first: TicketId,
    rank: u64,
    pub ticket: TicketId,
    pub tenant: Id,
}

impl Head {
    fn start_of(lane: Lane) -> Head {
        Head { lane, served: 0, first: TicketId::default(), rank: 0, ticket: TicketId::default(), tenant: Id::OVERFLOW }
    }

    pub fn is_first(&self) -> bool {
        self.first == self.ticket
    }

    /// The lowest goes first.
    pub fn order(&self) -> impl Ord + use<> {
        (self.served, self.first, self.rank, self.ticket)
    }
}

/// What a full queue is full of.
#[derive(Clone, Copy)]
pub enum Bulk {
    Requests,
    Bytes,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Flows {
    flows: BTreeMap<Id, Flow>,
    heads: BTreeSet<Head>,
    /// How many wait in each.
    lanes: SortedMap<Lane, u32>,
    by_length: BTreeSet<(u64, Id)>,
    by_bytes: BTreeSet<(u64, Id)>,
    waiting: u32,
    /// The waiters in parked flows.
    parked: u32,
    waiting_weight: f64,
    /// The work that busy tenants have finished so far. A returning tenant starts here: idleness earns nothing.
    level: Work,
}

impl Flows {
    pub fn waiting(&self) -> u32 {
        self.waiting
    }

    /// The waiters that their tenants' own limits do not hold back.
    pub fn contending(&self) -> u32 {
        self.waiting.saturating_sub(self.parked)
    }

    /// The waiter whose turn it is in each lane.
    pub fn heads(&self) -> impl Iterator<Item = Head> {
        self.lanes.keys().filter_map(|lane| self.head_of(*lane))
    }

    pub fn head_of(&self, lane: Lane) -> Option<Head> {
        self.heads.range(Head::start_of(lane)..).next().copied().filter(|head| head.lane == lane)
    }

    /// The next tenant's in the same lane.
    pub fn head_after(&self, head: Head) -> Option<Head> {
        self.heads.range(head..).nth(1).copied().filter(|next| next.lane == head.lane)
    }

    pub fn waiting_in(&self, lane: Lane) -> u32 {
        self.lanes.get(&lane).copied().unwrap_or(0)
    }

    pub fn has_waiters(&self, tenant: Id) -> bool {
        self.flows.get(&tenant).is_some_and(|flow| !flow.waiters.is_empty())
    }

    pub fn is_parked(&self, tenant: Id) -> bool {
        self.flows.get(&tenant).is_some_and(|flow| flow.parked() > 0)
    }

    pub fn usual_hold(&self, tenant: Id) -> Option<f64> {
        self.flows.get(&tenant)?.holds.mean()
    }

    pub fn add_waiter(&mut self, claim: &Claim, ticket: TicketId) {
        self.waiting += 1;
        *self.lanes.get_or_default(claim.lane()) += 1;
        let level = self.level;
        self.edit(claim.tenant, |flow| {
            if flow.waiters.is_empty() {
                (flow.served, flow.weight, flow.is_parked) = (flow.served.max(level), claim.weight.into(), false);
            }
            flow.streak = if flow.waiters.is_empty() { 0 } else { flow.streak };
            flow.waiters.insert((claim.rank, ticket));
            flow.lanes.get_or_default(claim.lane()).insert((claim.rank, ticket));
            flow.bytes += u64::from(claim.bytes);
        });
    }

    pub fn remove_waiter(&mut self, claim: &Claim, ticket: TicketId) {
        self.waiting = self.waiting.saturating_sub(1);
        match self.lanes.get_mut(&claim.lane()) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.lanes.remove(&claim.lane()),
        }
        self.edit(claim.tenant, |flow| {
            flow.waiters.remove(&(claim.rank, ticket));
            if flow.lanes.get_mut(&claim.lane()).is_some_and(|it| it.remove(&(claim.rank, ticket)) && it.is_empty()) {
                flow.lanes.remove(&claim.lane());
            }
            flow.bytes = flow.bytes.saturating_sub(claim.bytes.into());
        });
    }

    pub fn set_parked(&mut self, tenant: Id, is_parked: bool) {
        if self.has_waiters(tenant) {
            self.edit(tenant, |flow| flow.is_parked = is_parked);
        }
    }

    /// A waiter is started before it is removed, so that its flow lives on.
    pub fn start(&mut self, claim: &Claim, estimate: Work) {
        let (mut level, charge) = (self.level, estimate / f64::from(claim.weight));
        self.edit(claim.tenant, |flow| {
            // Time held back by its own limits earns a tenant no more than idleness does.
            if flow.waiters.is_empty() || claim.account.is_some() {
                flow.served =
                    flow.served.max(level - if flow.waiters.is_empty() { 0.0 } else { flow.prepaid + charge });
            }
            if flow.waiters.is_empty() {
                flow.weight = claim.weight.into();
            }
            level = level.max(flow.served - flow.prepaid);
            flow.active += 1;
            flow.streak = flow.streak.saturating_add(1);
            flow.served += charge;
            flow.prepaid += charge;
        });
        self.level = level;
    }

    pub fn end(&mut self, claim: &Claim, estimate: Work, actual: Work, held: Option<Duration>, now: Instant) {
        let weight = f64::from(claim.weight);
        self.edit(claim.tenant, |flow| {
            flow.active = flow.active.saturating_sub(1);
            flow.served += (actual - estimate) / weight;
            flow.prepaid -= estimate / weight;
            if let Some(held) = held {
                flow.holds.add(held.as_micros_f64(), now);
            }
        });
    }

    /// The last waiter of the tenant that holds most of the queue, if that is more than `claim`'s would hold.
    pub fn crowder(&self, claim: &Claim, bulk: Bulk) -> Option<TicketId> {
        let own = self.flows.get(&claim.tenant);
        let (largest, own) = match bulk {
            Bulk::Requests => (self.by_length.last(), own.map_or(0, |flow| flow.waiters.len() as u64) + 1),
            Bulk::Bytes => (self.by_bytes.last(), own.map_or(0, |flow| flow.bytes) + u64::from(claim.bytes)),
        };
        let (_, tenant) = largest.filter(|(size, _)| *size > own)?;
        self.flows.get(tenant)?.waiters.last().map(|(_, ticket)| *ticket)
    }

    /// The tenant's own last waiter, if `claim` would go before it.
    pub fn last_behind(&self, claim: &Claim) -> Option<TicketId> {
        self.flows.get(&claim.tenant)?.waiters.last().filter(|(rank, _)| *rank > claim.rank).map(|(_, ticket)| *ticket)
    }

    /// How many of the tenant's own waiters would start before `claim`, and how many of the others'.
    /// `work` gives the estimate for a request that holds its slot for a given time, or for the class's usual time.
    pub fn ahead_of(&self, claim: &Claim, work: impl Fn(Option<f64>) -> Work) -> (f64, f64) {
        let own = self.flows.get(&claim.tenant);
        let own_waiting = own.map_or(0, |flow| flow.waiters.len());
        let own_ahead = match own.map(|flow| &flow.waiters) {
            Some(waiters) if waiters.last().is_some_and(|(rank, _)| *rank > claim.rank) => {
                let is_ahead = |(rank, _): &&(u64, TicketId)| *rank <= claim.rank;
                match waiters.iter().take(FORECAST_DEPTH).filter(is_ahead).count() {
                    FORECAST_DEPTH => FORECAST_DEPTH.max(own_waiting / 2),
                    count => count,
                }
            }
            _ => own_waiting,
        } as f64;
        let served =
            own.map_or(self.level, |flow| if own_waiting > 0 { flow.served } else { flow.served.max(self.level) });
        let its_turn = served + own_ahead * work(own.and_then(|flow| flow.holds.mean())) / f64::from(claim.weight);

        let mut others_ahead = 0.0;
        let mut unseen = f64::from(self.contending() + own.map_or(0, Flow::parked)) - own_waiting as f64;
        let mut unseen_weight = self.waiting_weight - own.filter(|_| own_waiting > 0).map_or(0.0, |flow| flow.weight);
        let longest = self.by_length.iter().rev().filter(|(_, tenant)| *tenant != claim.tenant).take(FORECAST_DEPTH);
        for flow in longest.filter_map(|(_, tenant)| self.flows.get(tenant)) {
            let length = flow.waiters.len() as f64 - f64::from(flow.parked());
            let starts = (its_turn - flow.served) * flow.weight / work(flow.holds.mean());
            // A flow that has outlasted several fillings will refill again, and its later arrivals go first too.
            let refills = !flow.is_parked && f64::from(flow.streak) > STEADY_FILLINGS * length.max(ENOUGH_SAMPLES);
            others_ahead += (starts.floor() + 1.0).max(0.0).min(if refills { f64::from(flow.streak) } else { length });
            (unseen, unseen_weight) = (unseen - length, unseen_weight - flow.weight);
        }
        let unseen_ahead = (own_ahead + 1.0) * unseen_weight / f64::from(claim.weight);
        (own_ahead, others_ahead + unseen_ahead.min(unseen).max(0.0))
    }

    /// Changes one flow, and keeps the indexes in step.
    fn edit(&mut self, tenant: Id, change: impl FnOnce(&mut Flow)) {
        let flow = self.flows.entry(tenant).or_default();
        if !flow.waiters.is_empty() {
            flow.heads(tenant).for_each(|head| _ = self.heads.remove(&head));
            self.by_length.remove(&(flow.waiters.len() as u64, tenant));
            self.by_bytes.remove(&(flow.bytes, tenant));
            self.waiting_weight = (self.waiting_weight - flow.weight).max(0.0);
        }
        self.parked = self.parked.saturating_sub(flow.parked());
        change(flow);
        self.parked += flow.parked();
        if !flow.waiters.is_empty() {
            flow.heads(tenant).for_each(|head| _ = self.heads.insert(head));
            self.by_length.insert((flow.waiters.len() as u64, tenant));
            self.by_bytes.insert((flow.bytes, tenant));
            self.waiting_weight += flow.weight;
        } else if flow.active == 0 {
            // A leaver's lead moves the level on. Otherwise tenants that come and go could starve one that stays.
            self.level += (flow.served - self.level).max(0.0) * flow.weight / (flow.weight + self.waiting_weight);
            self.flows.remove(&tenant);
        }
    }
}
