//! Operators and escalations.

use weirgate_core::policy::{Condition, Escalation, Operator, Payer, Policy};
use weirgate_core::{Duration, Id, Instant, SortedMap, Stage};

use super::common::{Result, class_named, each, fail, pool_named};
use crate::document as written;

const MAX_ESCALATIONS: usize = 64;

pub fn operators(written: SortedMap<String, written::Operator>) -> Result<Vec<Operator>> {
    let operators = each("operators", written, |_, name, written| {
        Ok(Operator { name, token_hash: written.token_sha256.0, may: written.may.unwrap_or_default().0 })
    })?;
    let mut owners = SortedMap::default();
    for operator in &operators {
        if let Some(other) = owners.insert(operator.token_hash, &operator.name) {
            return fail(
                format!("operators.{}", operator.name),
                format!("`{other}` has the same token; give each its own"),
            );
        }
    }
    Ok(operators)
}

pub fn escalations(written: Vec<written::Escalation>, policy: &Policy) -> Result<Vec<Escalation>> {
    if written.len() > MAX_ESCALATIONS {
        return fail("escalations", format!("there are too many; give at most {MAX_ESCALATIONS}"));
    }
    let mut trial = policy.clone();
    let escalation = |(at, written): (usize, written::Escalation)| {
        let name = format!("escalations[{at}]");
        let sustain = written.when.sustain.as_ref().map_or(Duration::ZERO, |span| span.0);
        let (when, description) = condition(&format!("{name}.when"), written.when, policy)?;
        let order =
            super::override_text::order(&name, written.action, written.reason.unwrap_or_else(|| description.clone()))?;
        super::overrides::apply_order(&mut trial, &order, Instant::NEVER).map_err(|error| error.within(&name))?;
        Ok(Escalation { id: Id::of(&format!("{description} {}", order.json)), name, when, sustain, order })
    };
    written.into_iter().enumerate().map(escalation).collect()
}

/// With the condition in words.
fn condition(path: &str, written: written::When, policy: &Policy) -> Result<(Condition, String)> {
    let pool = written.pool.map(|name| pool_named(&format!("{path}.pool"), &name.0, &policy.pools)).transpose()?;
    let class =
        written.class.map(|name| class_named(&format!("{path}.class"), &name.0, &policy.classes)).transpose()?;
    let (pool, class) = (pool.map(|at| &policy.pools[at]), class.map(|at| &policy.classes[at]));
    let budget_used = |payer, budget: Option<_>, name: &str, at_least: f64| match budget {
        Some(budget) => {
            let description = format!("{name} has used {:.0}% of its budget", at_least * 100.0);
            Ok((Condition::BudgetUsed { payer, budget, at_least }, description))
        }
        None => fail(path, format!("`{name}` has no budget of its own; add one")),
    };
    match (pool, class, written.tenant, written.stage, written.queued, written.budget_used) {
        (Some(_), None, None, Some(Stage::Normal | Stage::Probing | Stage::Ramping), None, None) => {
            fail(format!("{path}.stage"), "use one of `contain`, `reduce`, `reroute`, `open`")
        }
        (Some(pool), None, None, Some(at_least), None, None) => Ok((
            Condition::Stage { pool: pool.id, at_least },
            format!("{} is at {} or worse", pool.name, at_least.name()),
        )),
        (Some(pool), class, None, None, Some(at_least), None) => {
            let description = format!(
                "{} or more {} wait for {}",
                at_least.0,
                class.map_or("requests", |class| &class.name),
                pool.name
            );
            Ok((
                Condition::Queued { pool: pool.id, class: class.map(|class| class.id), at_least: at_least.0 },
                description,
            ))
        }
        (None, Some(class), None, None, None, Some(share)) => {
            budget_used(Payer::Class(class.id), class.terms.budget, &class.name, share.0)
        }
        (None, None, Some(tenant), None, None, Some(share)) => {
            let budget = policy.tenant(&tenant.0).limits.and_then(|limits| limits.budget).filter(|_| tenant.0 != "*");
            budget_used(Payer::Tenant(Id::of(&tenant.0)), budget, &tenant.0, share.0)
        }
        _ => fail(
            path,
            "give `pool` with `stage`, `pool` with `queued` (and `class` if you like), or `tenant` or `class` with `budget_used`",
        ),
    }
}
