//! The policy's limits by the names that the fleet uses, and which of them this Envoy keeps a line for.

use std::collections::BTreeMap;

use weirgate_core::admission::lease::{Change, Lease, LeaseDemand, LeaseLine, Limit, Resource, resource};
use weirgate_core::admission::{Ledger, Moment};
use weirgate_core::policy::Policy;
use weirgate_core::{Duration, Id, SortedMap};

/// With up to this many listed tenants, each has its lines before its first request.
const TENANTS_IN_ADVANCE: usize = 64;
/// A fleet of one has only a line for each budget, and only its own reports to read.
const TENANTS_IN_ADVANCE_ALONE: usize = 512;
/// Any other line is closed when it has been idle for this long.
const IDLE: Duration = Duration::from_secs(30);
const IDLE_WHEN_FULL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Limits {
    listed: SortedMap<Resource, Limit>,
    always_open: Vec<Resource>,
    tenants: SortedMap<Id, ()>,
    unlisted: Vec<(Resource, Limit)>,
}

impl Limits {
    pub fn of(policy: &Policy) -> Limits {
        let pools = policy.pools.iter().flat_map(|pool| resource::of_pool(pool.id, &pool.terms));
        let classes = policy.classes.iter().flat_map(|class| resource::of_class(class.id, &class.terms));
        let limited: Vec<_> = policy.tenants.values().filter_map(|tenant| Some((tenant.id, tenant.limits?))).collect();
        let tenants = limited.iter().flat_map(|(id, limits)| resource::of_tenant(*id, limits));
        let is_alone = policy.shared_fleet().is_none();
        let is_shared = |(resource, _): &(Resource, Limit)| !is_alone || resource.kind.is_budget();
        let listed: SortedMap<_, _> = pools.chain(classes).chain(tenants).filter(is_shared).collect();
        let most = if is_alone { TENANTS_IN_ADVANCE_ALONE } else { TENANTS_IN_ADVANCE };
        let is_in_advance = |resource: &Resource| !resource.kind.is_tenants() || limited.len() <= most;
        Limits {
            always_open: listed.keys().copied().filter(is_in_advance).collect(),
            listed,
            tenants: policy.tenants.values().map(|tenant| (tenant.id, ())).collect(),
            unlisted: resource::of_tenant(Id::NONE, &policy.unlisted_tenant.limits.unwrap_or_default())
                .filter(is_shared)
                .collect(),
        }
    }

    pub fn is_listed(&self, resource: Resource) -> bool {
        self.listed.contains_key(&resource)
    }

    pub fn get(&self, resource: Resource) -> Option<Limit> {
        match resource.kind.is_tenants() && !self.tenants.contains_key(&resource.owner) {
            true => self.unlisted.iter().find(|(other, _)| other.kind == resource.kind).map(|(_, limit)| *limit),
            false => self.listed.get(&resource).copied(),
        }
    }

    /// Lines that are idle, or whose period is over. At a stop, all.
    pub fn to_close(&self, ledger: &Ledger, wanted: &BTreeMap<Resource, LeaseDemand>, now: Moment) -> Option<Change> {
        let lease = ledger.lease()?;
        let idle = if lease.is_full() { IDLE_WHEN_FULL } else { IDLE };
        let is_over = |&(&resource, line): &(&Resource, &LeaseLine)| {
            let is_free = || ledger.held(resource) == 0.0 && wanted.get(&resource).is_none_or(|it| it.wanted() == 0.0);
            // A budget that is closed while the fleet cannot be reached could not be opened again.
            let is_needed = self.always_open.binary_search(&resource).is_ok()
                || resource.kind.is_budget() && lease.has_lapsed(now.at);
            ledger.is_drained()
                || self.get(resource).is_some_and(|limit| line.is_outdated(limit, now.hour))
                || !is_needed && now.at >= line.touched + idle && is_free()
        };
        let closed: Vec<_> = lease.lines.iter().filter(is_over).map(|(resource, _)| *resource).collect();
        (!closed.is_empty()).then_some(Change::Closed(closed))
    }

    /// Lines that are needed in advance, and those that waiters still lack.
    pub fn to_open(&self, lease: &Lease, wanted: &BTreeMap<Resource, LeaseDemand>) -> Option<Change> {
        let for_waiters = wanted.keys().filter(|resource| !lease.is_full() || self.is_listed(**resource));
        let needed = self.always_open.iter().chain(for_waiters).filter(|resource| !lease.lines.contains_key(resource));
        let opened: Vec<_> = needed.filter_map(|resource| Some((*resource, self.get(*resource)?))).take(256).collect();
        (!opened.is_empty()).then_some(Change::Opened(opened))
    }
}
