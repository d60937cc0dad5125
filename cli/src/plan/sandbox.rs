//! The changes that let a policy be played with simulated callers and providers.

use anyhow::Result;
use serde_json::{Map, Value, json};
use weirgate_core::policy::{Identity, Policy};

use super::entitlement::{Entitlement, cost};
use super::flows::Burn;
use crate::policy_file::PolicyFile;
use crate::traffic::{CALL_ID_HEADER, Call, OUTPUT_TOKENS_HEADER, POOL_HEADER};

/// The variable that stands for every key that deferred jobs need. What it holds does not matter.
pub const DUMMY_KEY: &str = "WEIRGATE_SIMULATED_KEY";

/// Takes out all that leads to a real provider or needs a real secret.
pub fn detach(document: &mut Value, policy: &Policy, notes: &mut Vec<String>) {
    let defers = detach_store(document, policy, notes);
    for pool in &policy.pools {
        if let Some(written) = document["pools"][&pool.name].as_object_mut() {
            let keeps_credential = defers && written.get("credential").is_some_and(Value::is_object);
            written.retain(|key, _| !["url", "cluster", "credential"].contains(&key.as_str()));
            // The URL may be all that says how the provider counts tokens.
            written.extend(pool.provider.map(|provider| ("provider".into(), json!(provider))));
            // The simulated provider speaks nothing else, so no call is translated.
            written.remove("protocols");
            written.extend(pool.provider.map(|_| ("protocols".into(), json!(["chat", "embeddings"]))));
            written.extend(keeps_credential.then(|| ("credential".into(), json!({"env": DUMMY_KEY}))));
        }
    }
    document.as_object_mut().map(|keys| keys.remove("fleet"));
    if matches!(policy.identity, Identity::Property { .. } | Identity::ApiKeys(_)) {
        document["identity"] = json!({"tenant": {"header": "x-weirgate-tenant"}});
        notes.push("Callers name their tenant in a header, in place of the policy's `identity`.".into());
    }
}

/// Returns whether any class defers. The store's address is then one that no name server knows.
fn detach_store(document: &mut Value, policy: &Policy, notes: &mut Vec<String>) -> bool {
    let deferring: Vec<_> = policy.classes.iter().filter_map(|it| Some((&it.name, it.defer.as_ref()?))).collect();
    if deferring.is_empty() {
        document.as_object_mut().and_then(|keys| keys.remove("store"));
        return false;
    }
    for (class, defer) in deferring {
        let headers = defer.headers.iter().map(String::as_str).chain([CALL_ID_HEADER, OUTPUT_TOKENS_HEADER]);
        document["classes"][class]["defer"]["headers"] = headers.collect();
    }
    let credential = json!({"id_env": DUMMY_KEY, "secret_env": DUMMY_KEY});
    document["store"]["s3"] = json!({"url": "http://store.invalid", "bucket": "jobs", "credential": credential});
    // Each job is read when the run has ended.
    document["store"]["keep_results"] = "24h".into();
    notes.push("Deferred jobs go to a store in memory, in place of the policy's.".into());
    true
}

/// Simulated prompts mean nothing, and the headers that steer the provider are no part of a question.
pub fn adapt_caches(document: &mut Value, policy: &Policy, notes: &mut Vec<String>) {
    for (name, cache) in policy.classes.iter().filter_map(|class| Some((&class.name, class.cache.as_ref()?))) {
        let Some(written) = document["classes"][name]["cache"].as_object_mut() else { continue };
        let ignored = cache.ignored_headers.iter().map(String::as_str);
        let ignored = ignored.chain([CALL_ID_HEADER, OUTPUT_TOKENS_HEADER, POOL_HEADER]);
        written.insert("ignored_headers".into(), ignored.collect());
        if written.remove("semantic").is_some() {
            notes.push(format!("The cache of `{name}` matches only exact repeats here, and calls no embedder."));
        }
    }
}

/// In observe mode the filter would change nothing, and there would be nothing to judge.
pub fn enforce(document: &mut Value, notes: &mut Vec<String>) {
    let observes = |section: &mut Value| {
        section.as_object_mut().and_then(|keys| keys.remove("mode")).is_some_and(|mode| mode == "observe")
    };
    let mut was_observing = observes(document);
    for class in document.get_mut("classes").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
        was_observing |= observes(class);
    }
    if was_observing {
        notes.push("What the policy only observes is enforced here, to show what it would do.".into());
    }
}

/// A budget for a day would outlast any run, so each one that is to be overspent starts nearly empty.
pub fn drain_budgets(
    file: &PolicyFile,
    policy: &Policy,
    burns: &[Burn],
    calls: &[Call],
    notes: &mut Vec<String>,
) -> Result<PolicyFile> {
    file.edit(|document| {
        for Burn { caller, times } in burns {
            let Ok(entitlement) = Entitlement::of(policy, caller) else { continue };
            let (section, name, budget) =
                match (policy.tenant(&entitlement.tenant).budget(), entitlement.class.terms.budget) {
                    (Some(budget), _) => ("tenants", &entitlement.tenant, budget),
                    (None, Some(budget)) => ("classes", &entitlement.class.name, budget),
                    (None, None) => {
                        notes.push(format!("No budget covers `{}`, so it has none to overspend.", caller.name));
                        continue;
                    }
                };
            let own = calls.iter().filter(|call| call.caller.name == caller.name);
            let spent: f64 =
                own.map(|call| cost(entitlement.primary.model.home(), call.input_tokens, 0, call.output_tokens)).sum();
            let left = (budget.amount.units().min(spent / times) * 1e6).round() / 1e6;
            if document[section][name].is_null() {
                document[section][name] = document[section]["*"].clone();
            }
            document[section][name]["budget"]["amount"] = left.into();
            notes.push(format!("The budget of `{name}` starts with {left:.4} of its {} left.", budget.amount.units()));
        }
    })
}
