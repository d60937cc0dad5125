//! This Envoy's share of one limit, and what it falls to when the fleet cannot be reached.

use serde::{Deserialize, Serialize};

use super::recent::RecentUse;
use super::resource::{Limit, Resource};
use crate::admission::balance;
use crate::admission::bucket::TokenBucket;
use crate::policy::Rate;
use crate::{Duration, Instant, MINUTE};

/// Amounts have been through floating point and JSON.
const ROUNDING: f64 = 1e-12;

/// For how long shares hold.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaseValidity {
    pub until: Instant,
    /// From here on a floor above the last share applies too. The others have made room for it by then.
    pub rises_at: Instant,
    /// The floor, as a part of each limit.
    pub floor: f64,
}

/// A floor is at least one slot, unless it is nothing.
pub fn floor_slots(limit: u32, floor: f64) -> u32 {
    if floor > 0.0 { ((f64::from(limit) * floor) as u32).max(1) } else { 0 }
}

impl LeaseValidity {
    pub fn slots(&self, allowed: f64, limit: u32, now: Instant) -> u32 {
        let (allowed, floor) = ((allowed as u32).min(limit), floor_slots(limit, self.floor));
        match now {
            _ if now < self.until => allowed,
            _ if now < self.rises_at => allowed.min(floor),
            _ => floor,
        }
    }
}

/// The first hour of a budget's period, and of the next. Zero for other limits.
pub type Hours = (u32, u32);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaseLine {
    /// Never used twice, so that no grant reaches a later line for the same limit.
    pub serial: u64,
    pub hours: Hours,
    /// Slots; or how far `used`, with what is held, may go.
    pub allowed: f64,
    /// All that it has drawn of a rate, or spent of a budget.
    pub used: f64,
    /// What the rest of the fleet has spent of a budget.
    pub elsewhere: f64,
    pub touched: Instant,
    /// Of a budget.
    pub recent: RecentUse,
    /// Paces a rate at its floor.
    floor: Option<TokenBucket>,
}

impl LeaseLine {
    pub(super) fn new(serial: u64, limit: Limit, hour: u32, now: Instant) -> LeaseLine {
        LeaseLine {
            serial,
            hours: hours(limit, hour),
            allowed: 0.0,
            used: 0.0,
            elsewhere: 0.0,
            touched: now,
            recent: RecentUse::default(),
            floor: None,
        }
    }

    pub(super) fn has_room_for(&self, amount: f64) -> bool {
        self.used + amount <= self.allowed + self.allowed.abs() * ROUNDING
    }

    /// Whether the budget's period has turned, or the policy has given it another length.
    pub fn is_outdated(&self, limit: Limit, hour: u32) -> bool {
        hours(limit, hour.max(self.hours.0)) != self.hours
    }

    pub(super) fn draw_at_floor(&mut self, bucket: Option<TokenBucket>, amount: f64, now: Instant) {
        self.floor = bucket;
        self.floor.iter_mut().for_each(|bucket| bucket.take(amount, now));
    }
}

fn hours(limit: Limit, hour: u32) -> Hours {
    if let Limit::Budget(budget) = limit { balance::period(budget.per, hour) } else { (0, 0) }
}

/// `None` if the floor is nothing.
pub(super) fn floor_bucket(
    line: Option<&LeaseLine>,
    resource: Resource,
    rate: Rate,
    floor: f64,
) -> Option<TokenBucket> {
    let rate = Rate { per_minute: rate.per_minute * floor, burst: rate.burst * floor };
    let mut bucket = line.and_then(|line| line.floor).unwrap_or(TokenBucket::new(resource.kind.measure()?, rate));
    bucket.rate = rate;
    (floor > 0.0).then_some(bucket)
}

/// For a wait that nothing but a grant can end.
pub(super) const INDEFINITELY: Duration = MINUTE;
