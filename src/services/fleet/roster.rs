//! The members and their shares, for an operator. It is read only when asked for, since it grows with the fleet.

use serde_json::{Value, json};
use weirgate_core::admission::lease::{Resource, ResourceKind};
use weirgate_core::policy::Policy;
use weirgate_core::{Id, SortedMap};

use crate::etcd::{KeyValue, Outcome};
use crate::records::{self, Grant, Keys, Lead, Report, ReportLine};

pub fn describe(read: &Outcome, keys: &Keys, policy: &Policy) -> Value {
    let leader = read.find(&keys.leader).and_then(|entry| records::decode::<Lead>(entry).ok());
    let grants: SortedMap<_, _> = read.within(&keys.grants).collect();
    let tenants: SortedMap<_, _> = policy.tenants.iter().map(|(name, tenant)| (tenant.id, name.as_str())).collect();
    let member = |(id, entry): (&str, &KeyValue)| {
        let report: Report = records::decode(entry).ok()?;
        let grant: Grant = grants.get(&id).and_then(|entry| records::decode(entry).ok()).unwrap_or_default();
        let state = match leader.as_ref().map(|lead| lead.member.to_string()) {
            _ if grant.lapsed.is_some() => "lost",
            Some(leader) if leader == id => "leader",
            _ => "member",
        };
        let open = report.lines.iter().filter(|line| line.limit.is_some());
        let shares: Value = open.filter_map(|line| share(line, &grant, policy, &tenants)).collect();
        Some(json!({"id": id, "node": report.node, "state": state, "shares": shares}))
    };
    read.within(&keys.reports).filter_map(member).collect()
}

/// `None` for a tenant that the policy does not list, whose name is not stored.
fn share(line: &ReportLine, grant: &Grant, policy: &Policy, tenants: &SortedMap<Id, &str>) -> Option<Value> {
    let Resource { owner, kind } = line.pot.0;
    let (key, name) = match kind {
        ResourceKind::ClassBudget => ("class", policy.classes.iter().find(|class| class.id == owner)?.name.as_str()),
        _ if kind.is_tenants() => ("tenant", *tenants.get(&owner)?),
        _ => ("pool", policy.pool_name(owner)),
    };
    let of = match kind {
        ResourceKind::PoolSlots | ResourceKind::TenantSlots => "slots",
        ResourceKind::PoolRequests | ResourceKind::TenantRequests => "requests",
        ResourceKind::PoolTokens | ResourceKind::TenantTokens => "tokens",
        ResourceKind::TenantBudget | ResourceKind::ClassBudget => "budget",
    };
    let share = (grant.lines.get(&line.serial).map_or(0.0, |granted| granted.allowed) - line.base()).max(0.0);
    // A sum of nothing is minus zero.
    let [share, held, wanted] = [share, line.held, line.lease_demand.wanted()].map(|figure| figure + 0.0);
    Some(json!({key: name, "of": of, "share": share, "held": held, "wanted": wanted}))
}
