//! Did what providers billed stay within the policy's budgets and the scenario's limit?

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::Offset;
use weirgate_core::policy::{Budget, Period, Policy};

use super::list;
use crate::evaluation::evidence::{Case, Evidence};
use crate::evaluation::verdict::Verdict;
use crate::humanize::money;
use crate::scenario::Question;

/// A guardrail was put to the test if, with or without Weirgate, spending came to this share of it.
const NEAR: f64 = 0.5;

struct Guardrail {
    spent: f64,
    limit: f64,
}

pub fn judge(seen: &Evidence, twin: &Evidence, started: Timestamp) -> Result<Verdict> {
    let last = seen.record.attempts.iter().map(|attempt| attempt.until.unwrap_or(attempt.from)).max();
    let span = [started, started.checked_add(last.unwrap_or_default())?];
    let (ours, theirs) = (guardrails(seen, span), guardrails(twin, span));
    let is_near = |rail: &Guardrail| rail.spent > 0.0 && rail.spent >= NEAR * rail.limit;
    let tested = ours.iter().filter(|(name, rail)| is_near(rail) || theirs.get(*name).is_some_and(is_near));
    let tested: Vec<_> = tested.collect();
    let broken: Vec<_> = tested.iter().copied().filter(|(_, rail)| rail.spent > rail.limit + 1e-9).collect();

    let names = |rails: &[(&String, &Guardrail)]| {
        list(rails.iter().map(|(name, rail)| format!("{name} spent {} of {}", money(rail.spent), money(rail.limit))))
    };
    let totals = format!("In all: {}. First come, first served: {}.", money(total(seen)), money(total(twin)));
    let answer = if seen.plan.policy().models.iter().flat_map(|model| &model.deployments).all(|it| it.price.is_none()) {
        "The policy gives no prices.".to_owned()
    } else if ours.is_empty() {
        format!("No budget covers this traffic. {totals}")
    } else if tested.is_empty() {
        format!("Spending came near no limit. {totals}")
    } else if broken.is_empty() {
        format!("Within: {}. {totals}", names(&tested))
    } else {
        format!("Over: {}. {totals}", names(&broken))
    };
    let figures = ours.iter().flat_map(|(name, rail)| {
        let name = name.replace('`', "");
        [(format!("spent.{name}"), rail.spent), (format!("limit.{name}"), rail.limit)]
    });
    Ok(Verdict::new(Question::Cost, !tested.is_empty(), !broken.is_empty(), answer)
        .with(figures)
        .with([("cost", total(seen)), ("twin_cost", total(twin))]))
}

fn total(seen: &Evidence) -> f64 {
    seen.cases().map(Case::cost).fold(0.0, |sum, cost| sum + cost)
}

fn guardrails(seen: &Evidence, span: [Timestamp; 2]) -> BTreeMap<String, Guardrail> {
    let mut rails = BTreeMap::new();
    for party in &seen.parties {
        let (tenant, class) = (&party.entitlement.tenant, &party.entitlement.class.name);
        let policy = seen.plan.policy();
        // An escalation may have raised it.
        let limit = |of: &dyn Fn(&Policy) -> Option<Budget>| {
            let raised = seen.plan.escalated.as_ref().and_then(of).map_or(0.0, |budget| budget.amount.units());
            of(policy).map(|budget| budget.amount.units().max(raised) * periods(budget.per, span))
        };
        let limits = [
            (format!("tenant `{tenant}`"), limit(&|policy| policy.tenant(tenant).budget())),
            (format!("class `{class}`"), limit(&|policy| policy.classes[policy.class(class)?].terms.budget)),
            ("all callers".to_owned(), seen.plan.expect.max_cost),
        ];
        for (name, limit) in limits.into_iter().filter_map(|(name, limit)| Some((name, limit?))) {
            let rail = rails.entry(name).or_insert(Guardrail { spent: 0.0, limit });
            rail.spent += party.cases.iter().map(Case::cost).sum::<f64>();
        }
    }
    rails
}

/// How many of a budget's periods the run touched. Each brings the whole amount anew.
fn periods(period: Period, span: [Timestamp; 2]) -> f64 {
    let [first, last] = span.map(|time| match period {
        Period::Hour => time.as_second() / 3600,
        Period::Day => time.as_second() / 86_400,
        Period::Month => {
            let date = Offset::UTC.to_datetime(time);
            i64::from(date.year()) * 12 + i64::from(date.month())
        }
    });
    (last - first + 1) as f64
}
