//! What this Envoy may use of the limits that its fleet shares. The policy's own limits apply as well.
//!
//! Requests only read and count here. The agent in `fleet` reports the counts, and brings the grants.

pub mod change;
pub mod demand;
mod recent;
pub mod resource;
pub mod share;
mod upkeep;

use serde::{Deserialize, Serialize};

pub use self::change::{Change, Granted};
pub use self::demand::{LeaseDemand, Tier};
pub use self::resource::{Limit, Resource, ResourceKind};
pub use self::share::{Hours, LeaseLine, LeaseValidity};
use self::share::{INDEFINITELY, floor_bucket};
use super::balance::{BudgetBalance, Funds};
use super::claim::{Claim, FlowId, Moment};
use super::demand::Demand;
use crate::policy::{Budget, FleetTerms, Rate};
use crate::{Duration, Id, Instant, MINUTE, Money, SortedMap};

/// Every line is in each report. Beyond this, only tenants that the policy lists get new ones.
const MAX_LINES: usize = 2048;

#[derive(Debug, Serialize, Deserialize)]
pub struct Lease {
    pub terms: FleetTerms,
    /// This Envoy's name in the fleet. It takes a new one when the fleet has closed its account.
    pub incarnation: Option<Id>,
    /// The serial of the last grant.
    pub heard: u64,
    pub members: u32,
    pub validity: LeaseValidity,
    /// Counts the times that it came back from its floor.
    pub lapses: u32,
    /// Whether the audit trail last said that it is connected.
    pub announced: Option<bool>,
    pub has_left: bool,
    pub lines: SortedMap<Resource, LeaseLine>,
    /// Budget lines whose spend the fleet has yet to store.
    pub closed: Vec<(Resource, LeaseLine)>,
    next_serial: u64,
    /// Requests that never waited are demand too: one of each flow, how many lately, and when the last came.
    refused: SortedMap<FlowId, (Claim, f64, Instant)>,
}

impl Lease {
    pub fn has_lapsed(&self, now: Instant) -> bool {
        now >= self.validity.until
    }

    pub fn is_connected(&self, now: Instant) -> bool {
        self.heard > 0 && !self.has_lapsed(now)
    }

    pub fn is_full(&self) -> bool {
        self.lines.len() + self.closed.len() >= MAX_LINES
    }

    pub fn pace(&self) -> Duration {
        self.terms.pace(self.members as usize)
    }

    pub fn allowed(&self, resource: Resource) -> f64 {
        self.lines.get(&resource).map_or(0.0, |line| line.allowed)
    }

    /// This Envoy's part of a limit of so many slots.
    pub fn slots(&self, resource: Resource, limit: u32, now: Instant) -> u32 {
        if self.terms.is_alone { limit } else { self.validity.slots(self.allowed(resource), limit, now) }
    }

    fn open(&mut self, resource: Resource, limit: Limit, now: Moment) -> &mut LeaseLine {
        let line = self.lines.get_or_insert_with(resource, || {
            self.next_serial += 1;
            LeaseLine::new(self.next_serial, limit, now.hour, now.at)
        });
        line.touched = now.at;
        line
    }

    /// For a request that must wait, so that the fleet hears of its limits.
    pub(super) fn ask(&mut self, limits: impl Iterator<Item = (Resource, Limit)>, now: Moment) {
        for (resource, limit) in limits {
            if !self.is_full() || self.lines.contains_key(&resource) {
                self.open(resource, limit, now);
            }
        }
    }

    /// Counts `demand` on rates and `cost` on budgets; a refund is below zero.
    pub(super) fn count(
        &mut self,
        limits: impl Iterator<Item = (Resource, Limit)>,
        demand: Demand,
        cost: f64,
        now: Moment,
    ) {
        let (has_lapsed, floor) = (self.has_lapsed(now.at), self.validity.floor);
        for (resource, limit) in limits {
            let line = self.open(resource, limit, now);
            match limit {
                Limit::Slots(_) => {}
                Limit::Budget(_) => line.used = (line.used + cost).max(0.0),
                Limit::Rate(rate) => {
                    let amount = resource.kind.amount(demand, Money::ZERO);
                    line.used += amount;
                    if has_lapsed {
                        line.draw_at_floor(floor_bucket(Some(line), resource, rate, floor), amount, now.at);
                    }
                }
            }
        }
    }

    /// `None` if this Envoy's stock has room for `demand` now. Otherwise, when time alone may change that.
    fn rate_ready_at(&self, resource: Resource, rate: Rate, demand: Demand, now: Instant) -> Option<Instant> {
        if self.terms.is_alone {
            return None;
        }
        let (line, amount) = (self.lines.get(&resource), resource.kind.amount(demand, Money::ZERO));
        if !self.has_lapsed(now) {
            return (!line.is_some_and(|line| line.has_room_for(amount.min(rate.burst))))
                .then_some(self.validity.until);
        }
        let bucket =
            floor_bucket(line, resource, rate, self.validity.floor).filter(|_| line.is_some() || !self.is_full());
        Some(bucket.map_or(now + INDEFINITELY, |bucket| bucket.ready_at(amount, now))).filter(|ready| *ready > now)
    }

    pub(super) fn rates_ready_at(
        &self,
        limits: impl Iterator<Item = (Resource, Limit)>,
        demand: Demand,
        now: Instant,
    ) -> Option<Instant> {
        rates(limits).filter_map(|(resource, rate)| self.rate_ready_at(resource, rate, demand, now)).max()
    }

    /// How long the stock for `demand` should take to come, behind `ahead`.
    pub(super) fn rates_wait(
        &self,
        limits: impl Iterator<Item = (Resource, Limit)>,
        demand: Demand,
        ahead: Demand,
        now: Instant,
    ) -> Duration {
        let wait = |(resource, rate): (Resource, Rate)| {
            let ready = self.rate_ready_at(resource, rate, demand, now)?;
            let span = |demand| resource.kind.amount(demand, Money::ZERO) / rate.per_minute * MINUTE.as_micros_f64();
            Some(match self.has_lapsed(now) {
                true => ready - now + Duration::from_micros_f64(span(ahead) / self.validity.floor).min(MINUTE),
                false => Duration::from_micros_f64(span(ahead + demand).ceil()),
            })
        };
        rates(limits).filter_map(wait).max().unwrap_or(Duration::ZERO)
    }

    pub(super) fn current(&self, resource: Resource, budget: &Budget, hour: u32) -> Option<&LeaseLine> {
        self.lines.get(&resource).filter(|line| !line.is_outdated(Limit::Budget(*budget), hour))
    }

    /// The balance, with what the whole fleet has spent.
    pub(super) fn widen(
        &self,
        resource: Resource,
        budget: &Budget,
        balance: BudgetBalance,
        hour: u32,
    ) -> BudgetBalance {
        let line = self.current(resource, budget, hour);
        line.map_or(balance, |line| balance.with_spent(Money::nearest(line.elsewhere + line.used), line.hours.0))
    }

    /// A budget has no floor: what was granted counts as spent if this Envoy is lost, so it stays usable.
    pub(super) fn funds(
        &self,
        resource: Resource,
        budget: &Budget,
        balance: BudgetBalance,
        price: Money,
        hour: u32,
    ) -> Funds {
        let has_stock = |line: &LeaseLine| line.has_room_for((balance.held() + price).units());
        match self.widen(resource, budget, balance, hour).funds(budget, price, hour) {
            Funds::Available if !self.current(resource, budget, hour).is_some_and(has_stock) => Funds::Held,
            funds => funds,
        }
    }

    /// Whether the price is beyond this Envoy's stock, even with every refund, and no more can come.
    pub(super) fn is_stranded(
        &self,
        mut limits: impl Iterator<Item = (Resource, Limit)>,
        price: Money,
        now: Moment,
    ) -> bool {
        let lacks_stock = |(resource, limit)| {
            let Limit::Budget(budget) = limit else { return false };
            !self.current(resource, &budget, now.hour).is_some_and(|line| line.has_room_for(price.units()))
        };
        self.has_lapsed(now.at) && limits.any(lacks_stock)
    }
}

fn rates(limits: impl Iterator<Item = (Resource, Limit)>) -> impl Iterator<Item = (Resource, Rate)> {
    limits.filter_map(|(resource, limit)| if let Limit::Rate(rate) = limit { Some((resource, rate)) } else { None })
}
