//! The limits that a fleet shares, each under one name.

use serde::{Deserialize, Serialize};

use crate::admission::demand::Demand;
use crate::policy::{Budget, ClassTerms, Payer, PoolTerms, Rate, TenantLimits};
use crate::protocol::reply::Measure;
use crate::{Id, Money};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResourceKind {
    PoolSlots,
    PoolRequests,
    PoolTokens,
    TenantSlots,
    TenantRequests,
    TenantTokens,
    TenantBudget,
    ClassBudget,
}

impl ResourceKind {
    pub fn is_slots(self) -> bool {
        matches!(self, ResourceKind::PoolSlots | ResourceKind::TenantSlots)
    }

    pub fn is_budget(self) -> bool {
        matches!(self, ResourceKind::TenantBudget | ResourceKind::ClassBudget)
    }

    pub fn is_tenants(self) -> bool {
        matches!(
            self,
            ResourceKind::TenantSlots
                | ResourceKind::TenantRequests
                | ResourceKind::TenantTokens
                | ResourceKind::TenantBudget
        )
    }

    /// Set for a rate.
    pub fn measure(self) -> Option<Measure> {
        match self {
            ResourceKind::PoolRequests | ResourceKind::TenantRequests => Some(Measure::Requests),
            ResourceKind::PoolTokens | ResourceKind::TenantTokens => Some(Measure::Tokens),
            _ => None,
        }
    }

    pub(in crate::admission) fn amount(self, demand: Demand, price: Money) -> f64 {
        if self.is_budget() { price.units() } else { demand.amount(self.measure().unwrap_or(Measure::Requests)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resource {
    pub owner: Id,
    pub kind: ResourceKind,
}

impl From<Payer> for Resource {
    fn from(payer: Payer) -> Resource {
        match payer {
            Payer::Tenant(owner) => Resource { owner, kind: ResourceKind::TenantBudget },
            Payer::Class(owner) => Resource { owner, kind: ResourceKind::ClassBudget },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Limit {
    Slots(u32),
    Rate(Rate),
    Budget(Budget),
}

fn listed<const N: usize>(
    owner: Id,
    limits: [(ResourceKind, Option<Limit>); N],
) -> impl Iterator<Item = (Resource, Limit)> {
    limits.into_iter().filter_map(move |(kind, limit)| Some((Resource { owner, kind }, limit?)))
}

pub fn of_pool(pool: Id, terms: &PoolTerms) -> impl Iterator<Item = (Resource, Limit)> + use<> {
    listed(
        pool,
        [
            (ResourceKind::PoolSlots, Some(Limit::Slots(terms.max_active))),
            (ResourceKind::PoolRequests, terms.requests.map(Limit::Rate)),
            (ResourceKind::PoolTokens, terms.tokens.map(Limit::Rate)),
        ],
    )
}

pub fn of_tenant(tenant: Id, limits: &TenantLimits) -> impl Iterator<Item = (Resource, Limit)> + use<> {
    listed(
        tenant,
        [
            (ResourceKind::TenantBudget, limits.budget.map(Limit::Budget)),
            (ResourceKind::TenantSlots, limits.max_active.map(Limit::Slots)),
            (ResourceKind::TenantRequests, limits.requests.map(Limit::Rate)),
            (ResourceKind::TenantTokens, limits.tokens.map(Limit::Rate)),
        ],
    )
}

pub fn of_class(class: Id, terms: &ClassTerms) -> impl Iterator<Item = (Resource, Limit)> + use<> {
    listed(class, [(ResourceKind::ClassBudget, terms.budget.map(Limit::Budget))])
}
