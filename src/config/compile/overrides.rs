//! What each action of an override or an escalation does to a policy.

use weirgate_core::policy::{Budget, Identity, Order, Period, Policy, Promotion, Rate, Tenant, TenantLimits};
use weirgate_core::{Id, Instant};

use super::classes::fallback;
use super::common::{Result, check_prices, class_named, fail, pool_named, request_rate, token_rate};
use crate::document as written;
use crate::document::Action;
use crate::values::Text;

/// Changes nothing if it fails. Pools, models and classes keep their places, so requests under way stay valid.
pub fn apply_order(policy: &mut Policy, order: &Order, until: Instant) -> Result<()> {
    match serde_path_to_error::deserialize(serde_json::Value::Object(order.action()))? {
        Action::Pause(class) => {
            let class = class_named("pause", &class.0, &policy.classes)?;
            let paused_until = &mut policy.classes[class].terms.paused_until;
            *paused_until = until.max(*paused_until);
        }
        Action::Drain(pool) => {
            let pool = pool_named("drain", &pool.0, &policy.pools)?;
            let drained_until = &mut policy.pools[pool].terms.drained_until;
            *drained_until = until.max(*drained_until);
        }
        Action::Revoke(key) => revoke(policy, &key.0)?,
        Action::Promote(written) => promote(policy, written)?,
        Action::Limit(written) => limit(policy, written)?,
        Action::Budget(written) => set_budget(policy, written)?,
        Action::Approve(written::Approve { class, from, to, workloads }) => {
            let class = class_named("approve.class", &class.0, &policy.classes)?;
            let approved =
                fallback("approve", written::Fallback { from, to, workloads, spill_after: None }, &policy.models)?;
            policy.classes[class].fallbacks.push(approved);
        }
    }
    Ok(())
}

fn revoke(policy: &mut Policy, named: &str) -> Result<()> {
    let Identity::ApiKeys(keys) = &mut policy.identity else { return fail("revoke", "the policy has no `api_keys`") };
    let hash: Option<[u8; 32]> = hex::FromHex::from_hex(named).ok();
    match keys.iter_mut().find(|(own, key)| Some(**own) == hash || key.name.as_deref() == Some(named)) {
        Some((_, key)) => key.is_revoked = true,
        // It may be the key itself, so it is not repeated.
        None => return fail("revoke", "the policy has no such key; give its `name` or its SHA-256"),
    }
    Ok(())
}

fn promote(policy: &mut Policy, written: written::Promote) -> Result<()> {
    if written.tenant.is_none() && written.workload.is_none() {
        return fail("promote", "name a `tenant`, a `workload` or both");
    }
    policy.promotions.push(Promotion {
        tenant: written.tenant.map(|name| name.0),
        workload: written.workload.map(|name| name.0.to_ascii_lowercase()),
        to: class_named("promote.to", &written.to.0, &policy.classes)?,
    });
    Ok(())
}

fn limit(policy: &mut Policy, written: written::Limit) -> Result<()> {
    let max_active = written.max_active.map(|count| count.0);
    let requests = request_rate("limit", written.requests_per_minute, written.burst)?;
    let tokens = written.tokens_per_minute.map(token_rate);
    if max_active.is_none() && requests.is_none() && tokens.is_none() {
        return fail("limit", "give `max_active`, `requests_per_minute` or `tokens_per_minute`");
    }
    let rates =
        |old_requests: Option<Rate>, old_tokens: Option<Rate>| (requests.or(old_requests), tokens.or(old_tokens));
    match (written.pool, written.tenant) {
        (Some(pool), None) => {
            let pool = pool_named("limit.pool", &pool.0, &policy.pools)?;
            let terms = &mut policy.pools[pool].terms;
            terms.max_active = max_active.unwrap_or(terms.max_active);
            terms.min_active = terms.min_active.map(|min| min.min(terms.max_active));
            (terms.requests, terms.tokens) = rates(terms.requests, terms.tokens);
        }
        (None, Some(tenant)) => {
            let limits = limits_of(policy, tenant);
            limits.max_active = max_active.or(limits.max_active);
            (limits.requests, limits.tokens) = rates(limits.requests, limits.tokens);
        }
        _ => return fail("limit", "name either a `pool` or a `tenant`"),
    }
    Ok(())
}

fn set_budget(policy: &mut Policy, written: written::NewBudget) -> Result<()> {
    check_prices(&policy.models, "budget")?;
    let new = |old: Option<Budget>| match (old.map(|old| old.per), written.per) {
        (Some(old), Some(new)) if old != new => {
            fail("budget.per", "what is spent is counted by the policy's own period; leave `per` out")
        }
        (old, new) => Ok(Some(Budget { amount: written.amount.0, per: old.or(new).unwrap_or(Period::Day) })),
    };
    match (written.class, written.tenant) {
        (Some(class), None) => {
            let class = class_named("budget.class", &class.0, &policy.classes)?;
            policy.classes[class].terms.budget = new(policy.classes[class].terms.budget)?;
        }
        (None, Some(tenant)) => {
            let budget = new(policy.tenant(&tenant.0).limits.and_then(|limits| limits.budget))?;
            limits_of(policy, tenant).budget = budget;
        }
        _ => return fail("budget", "name either a `class` or a `tenant`"),
    }
    Ok(())
}

/// A tenant that is not listed becomes so, on the terms that it had.
fn limits_of(policy: &mut Policy, Text(name): Text) -> &mut TenantLimits {
    let tenant = if name == "*" {
        &mut policy.unlisted_tenant
    } else {
        let id = Id::of(&name);
        policy.tenants.entry(name).or_insert_with(|| Tenant { id, ..policy.unlisted_tenant.clone() })
    };
    tenant.limits.get_or_insert_default()
}
