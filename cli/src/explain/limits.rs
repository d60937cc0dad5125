//! The limits of classes, tenants and pools, as sentences and as JSON.

use serde_json::{Value, json};
use weirgate_core::Duration;
use weirgate_core::policy::{Budget, Class, TenantLimits};

use super::words::{list, word};

fn share(part: f64) -> String {
    format!("{}%", (part * 1e4).round() / 100.0)
}

fn spending(budget: Budget) -> String {
    format!("a budget of {} each {}", budget.amount.units(), word(budget.per))
}

pub fn of_class(class: &Class) -> Vec<String> {
    let wait = match class.terms.max_wait.is_zero() || class.terms.max_queue == 0 {
        true => "It never waits for a slot.".into(),
        false => format!("It waits up to {}, in a queue of {}.", class.terms.max_wait, class.terms.max_queue),
    };
    let silences = [(class.first_output_timeout, "before its first output"), (class.stall_timeout, "in mid-answer")];
    let silences = silences.map(|(limit, when)| limit.map(|limit| format!("{} {when}", limit)));
    let silences: Vec<_> = silences.into_iter().flatten().collect();
    let retry = class.retry.map_or("Weirgate does not retry it.".into(), |retry| {
        let (attempts, budget) = (retry.max_attempts, share(retry.budget.into()));
        format!("It gets up to {attempts} attempts, while retries stay within {budget} of first tries.")
    });
    let batch = class.batch.as_ref().map(|batch| {
        let only = batch.workloads.0.as_ref().map(|names| format!(" for {}", list(names))).unwrap_or_default();
        let (wait, inputs) = (batch.max_wait, batch.max_inputs);
        format!("Embeddings{only} that arrive within {wait} share a call of up to {inputs} inputs.")
    });
    let defer = class.defer.as_ref().map(|defer| {
        let only = defer.workloads.0.as_ref().map(|names| format!(" for {}", list(names))).unwrap_or_default();
        let age = defer.max_age;
        format!("With `Prefer: respond-async`, a request{only} that cannot start becomes a job for up to {age}.")
    });
    let sentences = [
        Some(format!("{wait} It must be done within {}.", class.deadline)),
        class.max_output_tokens.map(|cap| format!("Its answer is at most {cap} tokens.")),
        (!silences.is_empty()).then(|| format!("The provider may be silent for {}.", list(&silences))),
        Some(retry),
        batch,
        defer,
        (class.terms.reserve > 0.0)
            .then(|| format!("Up to {} of each pool is kept for its class.", share(class.terms.reserve))),
        (class.terms.min_share > 0.0)
            .then(|| format!("Its class always gets {} of each pool.", share(class.terms.min_share))),
        class.terms.preemptible.then(|| "It may be stopped for more urgent work.".into()),
        class.terms.budget.map(|budget| format!("Its class has {}.", spending(budget))),
    ];
    sentences.into_iter().flatten().collect()
}

pub fn class_as_json(class: &Class) -> Value {
    let ms = |span: Duration| span.as_millis();
    json!({
        "observed": class.terms.is_observed,
        "priority": class.terms.priority,
        "deadline_ms": ms(class.deadline),
        "max_wait_ms": ms(class.terms.max_wait),
        "max_queue": class.terms.max_queue,
        "max_output_tokens": class.max_output_tokens,
        "first_output_timeout_ms": class.first_output_timeout.map(ms),
        "stall_timeout_ms": class.stall_timeout.map(ms),
        "max_attempts": class.retry.map_or(1, |retry| retry.max_attempts),
        "batch": class.batch.as_ref().map(|batch| {
            json!({"max_wait_ms": ms(batch.max_wait), "max_inputs": batch.max_inputs, "workloads": batch.workloads})
        }),
        "defer": class.defer.as_ref().map(|defer| json!({"max_age_ms": ms(defer.max_age), "workloads": defer.workloads})),
        "reserve": class.terms.reserve,
        "min_share": class.terms.min_share,
        "preemptible": class.terms.preemptible,
        "budget": class.terms.budget.map(budget_as_json),
        "cache": class.cache.as_ref().map(super::cache::as_json),
    })
}

pub fn budget_as_json(budget: Budget) -> Value {
    json!({"amount": budget.amount.units(), "per": budget.per})
}

pub fn holder_as_json(limits: TenantLimits) -> Value {
    json!({
        "max_active": limits.max_active,
        "requests_per_minute": limits.requests.map(|rate| rate.per_minute),
        "burst": limits.requests.map(|rate| rate.burst as u32),
        "tokens_per_minute": limits.tokens.map(|rate| rate.per_minute),
    })
}

/// `None` if `holder`, a tenant or a pool, has no limit.
pub fn of_holder(holder: &str, limits: TenantLimits) -> Option<String> {
    let parts = [
        limits.max_active.map(|count| format!("{count} in flight at once")),
        limits.requests.map(|rate| format!("{} requests a minute", rate.per_minute)),
        limits.tokens.map(|rate| format!("{} tokens a minute", rate.per_minute)),
        limits.budget.map(spending),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| format!("{holder} is allowed {}.", list(&parts)))
}
