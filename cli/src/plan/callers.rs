//! Finds callers that a policy accepts: a model to ask for, and a tenant for each class.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use weirgate_core::policy::{ClassIndex, Identity, Model, Pattern, Policy, PoolIndex};

use super::entitlement::{Entitlement, unknown};
use crate::traffic::Caller;

/// A name that the pattern matches.
fn example(pattern: &Pattern) -> String {
    pattern.as_str().replace('*', "example")
}

/// The model that most fallbacks stand in for; failing that, one in the largest pool that is not just a fallback.
pub fn main_model(policy: &Policy, chosen: Option<&str>) -> Result<String> {
    if let Some(name) = chosen {
        let known = policy.models.iter().map(|model| model.name.as_str());
        return policy.model_entry(name).map(|_| name.to_owned()).with_context(|| unknown("model", name, known));
    }
    let fallbacks = || policy.classes.iter().flat_map(|class| &class.fallbacks);
    let patterns = policy.models.iter().map(|model| &model.name).chain(fallbacks().map(|entry| &entry.from));
    let candidates = patterns.map(example).filter_map(|name| Some((slots(policy, policy.model_entry(&name)?), name)));
    let best = candidates.min_by_key(|(slots, name)| {
        let is_spare = fallbacks().any(|entry| entry.to_name == *name);
        let covered = fallbacks().filter(|entry| entry.from.matches(name)).count();
        (is_spare, Reverse(covered), Reverse(*slots))
    });
    best.map(|(_, name)| name).context("the policy has no model")
}

/// `wanted`, as a tenant that may use its class: its own if it can be, else a listed one, else one that a rule raises.
pub fn admitted(policy: &Policy, wanted: &Caller) -> Option<Caller> {
    let listed = policy.listed_tenants().map(|(tenant, _)| Caller { tenant: tenant.into(), ..wanted.clone() });
    let raised = policy.rules.iter().map(|rule| {
        let mut caller = wanted.clone();
        caller.tenant = rule.tenant.as_ref().map_or(caller.tenant, example);
        caller.headers.extend(rule.app.as_ref().map(|app| ("x-weirgate-app".to_owned(), example(app))));
        caller.headers.extend(rule.headers.iter().map(|(name, value)| (name.clone(), example(value))));
        caller
    });
    let mut candidates = [wanted.clone()].into_iter().chain(listed).chain(raised).map(|it| addressed(policy, it));
    candidates.find(|caller| Entitlement::of(policy, caller).is_ok_and(|it| it.may_use_class && it.is_trusted))
}

/// Those that are not for overflow.
pub fn usual_pools(model: &Model) -> impl Iterator<Item = PoolIndex> {
    model.deployments.iter().filter(|it| !it.is_overflow).map(|it| it.pool)
}

pub fn slots(policy: &Policy, model: &Model) -> u32 {
    usual_pools(model).fold(0, |sum, pool| sum.saturating_add(policy.pools[pool].terms.max_active))
}

/// Adds the header that names its tenant to this policy, and its pools for the twin.
pub fn addressed(policy: &Policy, mut caller: Caller) -> Caller {
    if let Identity::Header(name) = &policy.identity
        && caller.all_headers().all(|header| header.0 != name)
    {
        caller.headers.push((name.clone(), caller.tenant.clone()));
    }
    let pools = policy.model_entry(&caller.model).into_iter().flat_map(usual_pools);
    caller.pools = pools.map(|pool| (pool.into(), policy.pools[pool].terms.max_active)).collect();
    caller
}

/// A class and tenant that have a budget, of the lowest class that has any. `own` stands for an unlisted tenant.
pub fn budgeted(policy: &Policy, own: &str) -> Option<(ClassIndex, Option<String>)> {
    let is_seen = |name: &str| policy.identity != Identity::OneTenant || name == "default";
    let listed = policy.listed_tenants().filter(|(name, _)| is_seen(name));
    let tenants = listed.chain([(own, &policy.unlisted_tenant)]).filter(|(_, terms)| terms.budget().is_some());
    let by_tenant = tenants.filter_map(|(name, terms)| Some((*terms.classes.iter().max()?, Some(name.to_owned()))));
    let by_class = policy.classes.rposition(|class| class.terms.budget.is_some());
    by_tenant.max_by_key(|(class, _)| *class).or(by_class.map(|class| (class, None)))
}
