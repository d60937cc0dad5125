//! Finds the smallest pool with which the protected callers meet their target.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use weirgate_core::policy::Pool;

use super::demand::Demand;
use super::{play_ours, play_twin, simulate};
use crate::evaluation::{Capacity, Engine, Evaluation, Verdict};
use crate::plan::{Plan, unknown};
use crate::policy_file::PolicyFile;

const MOST_SLOTS: u32 = 100_000;
/// The search gives up at this multiple of the pool's size.
const MOST_GROWTH: u32 = 1024;

/// The run at the least capacity. With no `name`, the pool is the one that most calls ask for.
pub fn search(demand: &Demand, file: &PolicyFile, name: Option<&str>) -> Result<Evaluation> {
    let (policy, written) = (file.policy(), demand.plan(file, None)?);
    let pool = &policy.pools.raw[choose(&written, name)?];
    let slots = pool.terms.max_active;
    let plan_with = |slots| demand.plan(&file.edit(|document| resize(document, pool, slots))?, Some(file));
    let protection = |slots, is_twin| {
        let plan = plan_with(slots)?;
        let record = if is_twin { play_twin(&plan) } else { play_ours(&plan, demand.started)? };
        // The verdict's finding on the first record does not depend on the second.
        let mut result = Evaluation::judge(&plan, Engine::Simulator, demand.started, record.clone(), record)?;
        let is_asked = result.weirgate.figures.callers.iter().any(|caller| caller.is_protected);
        ensure!(is_asked, "no caller is protected, so any capacity would do; name some with --protect");
        Ok(result.verdicts.swap_remove(0))
    };
    // Not to fail is not enough, since a small sample may miss the target by one call.
    let is_met = |verdict: Verdict| verdict.figures.get("met") != Some(&0.0);

    let most = slots.saturating_mul(MOST_GROWTH).min(MOST_SLOTS).max(slots);
    let Some(max_active) = least(slots, most, |slots| protection(slots, false).map(is_met))? else {
        let answer = protection(most, false)?.answer;
        let shortfall = answer.split(" First come").next().unwrap_or_default();
        bail!("even with {most} slots, `{}` does not meet the target. {shortfall}", pool.name);
    };
    let twin_max_active = least(max_active, most, |slots| protection(slots, true).map(is_met))?;

    let plan = plan_with(max_active)?;
    let found = Capacity {
        pool: pool.name.clone(),
        target: plan.expect.useful,
        max_active,
        requests_per_minute: scaled(pool.terms.requests.map(|rate| rate.per_minute), pool, max_active),
        tokens_per_minute: scaled(pool.terms.tokens.map(|rate| rate.per_minute), pool, max_active),
        written_max_active: slots,
        twin_max_active,
    };
    Ok(Evaluation { least_capacity: Some(found), ..simulate(&plan, demand.started)? })
}

fn choose(plan: &Plan, name: Option<&str>) -> Result<usize> {
    let names: Vec<_> = plan.policy().pools.iter().map(|pool| pool.name.as_str()).collect();
    if let Some(name) = name {
        return names.iter().position(|own| *own == name).with_context(|| unknown("pool", name, names.clone()));
    }
    let mut calls = vec![0; names.len()];
    plan.calls
        .iter()
        .filter_map(|call| plan.policy().model_entry(&call.caller.model))
        .for_each(|model| calls[usize::from(model.home().pool)] += 1);
    Ok((0..names.len()).max_by_key(|pool| calls[*pool]).unwrap_or(0))
}

fn scaled(limit: Option<f64>, pool: &Pool, slots: u32) -> Option<f64> {
    let factor = f64::from(slots) / f64::from(pool.terms.max_active);
    limit.map(|limit| (limit * factor).ceil())
}

fn resize(document: &mut Value, pool: &Pool, slots: u32) {
    let written = &mut document["pools"][&pool.name];
    written["max_active"] = slots.into();
    let limits = [
        ("requests_per_minute", pool.terms.requests.map(|rate| rate.per_minute)),
        ("tokens_per_minute", pool.terms.tokens.map(|rate| rate.per_minute)),
        ("burst", pool.terms.requests.map(|rate| rate.burst.floor())),
    ];
    for (key, limit) in limits {
        if let Some(limit) = scaled(limit, pool, slots).filter(|_| !written[key].is_null()) {
            written[key] = (limit as u64).into();
        }
    }
    if let Some(least) = pool.terms.min_active {
        written["adaptive"] = json!({"min_active": least.min(slots)});
    }
}

/// A size that is enough while one less is not, by doubling from `first` and then halving the gap.
fn least(first: u32, most: u32, mut is_enough: impl FnMut(u32) -> Result<bool>) -> Result<Option<u32>> {
    let (mut too_few, mut enough) = (0, first);
    while !is_enough(enough)? {
        if enough == most {
            return Ok(None);
        }
        (too_few, enough) = (enough, most.min(enough * 2));
    }
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        *(if is_enough(middle)? { &mut enough } else { &mut too_few }) = middle;
    }
    Ok(Some(enough))
}
