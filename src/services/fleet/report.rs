//! What a member says of itself.

use std::collections::BTreeMap;

use weirgate_core::admission::lease::{Lease, LeaseDemand, LeaseLine, Limit, Resource, Tier};
use weirgate_core::admission::{Ledger, Moment};
use weirgate_core::{Duration, Id, Instant, sorted};

use crate::limits::Limits;
use crate::records::{Report, ReportLine};

/// The others of a tier are reported as one.
const TENANTS_PER_TIER: usize = 32;
/// Slots count as wanted for this many rounds after they last were. A caller's next request is often a moment away.
const ROUNDS_WANTED: u64 = 4;

/// By resource, priority and tenant: the weight, the most slots wanted lately, and until when that counts.
#[derive(Default)]
pub struct Peaks(BTreeMap<(Resource, u32, Id), (f32, f64, Instant)>);

impl Peaks {
    pub fn lease_demands(&mut self, ledger: &Ledger, pace: Duration, now: Moment) -> BTreeMap<Resource, LeaseDemand> {
        let mut lease_demands = ledger.lease_demands(now);
        self.0.retain(|_, (_, _, until)| now.at < *until);
        for (&resource, lease_demand) in lease_demands.iter().filter(|(resource, _)| resource.kind.is_slots()) {
            for tier in &lease_demand.tiers {
                for (&tenant, &(weight, amount)) in &tier.tenants {
                    let peak = self.0.entry((resource, tier.priority, tenant)).or_default();
                    if amount >= peak.1 {
                        *peak = (weight, amount, now.at + ROUNDS_WANTED * pace);
                    }
                }
            }
        }
        for (&(resource, priority, tenant), &(weight, amount, _)) in &self.0 {
            lease_demands.entry(resource).or_default().tier(priority).tenants.insert(tenant, (weight, amount));
        }
        lease_demands.values_mut().flat_map(|lease_demand| &mut lease_demand.tiers).for_each(merge_small_tenants);
        lease_demands
    }
}

fn merge_small_tenants(tier: &mut Tier) {
    if tier.tenants.len() > TENANTS_PER_TIER {
        let mut all: Vec<_> = std::mem::take(&mut tier.tenants).into_iter().collect();
        sorted::sort_by(&mut all, |(_, (_, one)), (_, (_, other))| other.total_cmp(one));
        let small = all.split_off(TENANTS_PER_TIER).into_iter();
        let merged = small.fold((0.0, 0.0), |sum, (_, (weight, amount))| (sum.0 + weight, sum.1 + amount));
        tier.tenants = all.into_iter().chain([(Id::OVERFLOW, merged)]).collect();
    }
}

impl Report {
    pub fn of(
        ledger: &Ledger,
        lease: &Lease,
        limits: &Limits,
        mut wanted: BTreeMap<Resource, LeaseDemand>,
        now: Moment,
    ) -> Report {
        let line = |(resource, line, is_open): (Resource, &LeaseLine, bool)| {
            let (limit, burst) = match limits.get(resource) {
                Some(Limit::Slots(slots)) => (slots.into(), 0.0),
                Some(Limit::Rate(rate)) => (rate.per_minute, rate.burst),
                Some(Limit::Budget(budget)) => (budget.amount.units(), 0.0),
                // Only requests under an earlier policy still use it.
                None => (u32::MAX.into(), u32::MAX.into()),
            };
            let held = if is_open { ledger.held(resource) } else { 0.0 };
            ReportLine {
                ahead: resource.kind.is_budget().then(|| line.recent.ahead(held, now.at)),
                serial: line.serial,
                pot: (resource, line.hours),
                limit: is_open.then_some(limit),
                burst,
                is_listed: limits.is_listed(resource),
                used: line.used,
                held,
                lease_demand: is_open.then(|| wanted.remove(&resource)).flatten().unwrap_or_default(),
            }
        };
        let open = lease.lines.iter().map(|(resource, line)| (*resource, line, true));
        let closed = lease.closed.iter().map(|(resource, line)| (*resource, line, false));
        // Once it has read this, the leader will not take this member for lost until a whole lease has passed.
        let is_near_floor = lease.heard > 0 && now.at + lease.terms.lease >= lease.validity.rises_at;
        Report {
            node: None,
            replaces: None,
            has_left: ledger.is_drained(),
            heard: lease.heard,
            lapses: lease.lapses + u32::from(lease.has_lapsed(now.at)),
            floor: if is_near_floor { lease.validity.floor } else { 0.0 },
            hour: now.hour,
            lingers_s: ledger.longest_hold(now.at).ceil_secs() as u32,
            lines: open.chain(closed).map(line).collect(),
        }
    }

    /// Whether requests lack something that only the fleet can give.
    pub fn is_short(&self, lease: &Lease) -> bool {
        let lacks =
            |line: &ReportLine| line.base() + line.lease_demand.wanted() > lease.allowed(line.pot.0) * (1.0 + 1e-9);
        self.lines.iter().any(|line| line.lease_demand.wanted() > 0.0 && lacks(line))
    }

    /// Whether it ran more than it may now, so that each slot which comes free is awaited.
    pub fn is_above_share(&self, lease: &Lease) -> bool {
        self.lines.iter().any(|line| line.kind().is_slots() && line.held > lease.allowed(line.pot.0))
    }

    /// Whether there are other lines than at the `last` report, or half of some stock has gone since.
    pub fn has_moved(&self, last: &Report, lease: &Lease) -> bool {
        let has_moved = |(line, last): (&ReportLine, &ReportLine)| {
            let stock = (lease.allowed(line.pot.0) - last.base()).max(0.0);
            (line.serial, line.limit) != (last.serial, last.limit) || line.base() - last.base() > stock / 2.0
        };
        self.lines.len() != last.lines.len() || self.lines.iter().zip(&last.lines).any(has_moved)
    }
}
