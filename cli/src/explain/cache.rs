//! A class's cache, as sentences and as JSON.

use serde_json::{Value, json};
use weirgate_cache::CacheUse;
use weirgate_core::policy::{Cache, Semantic};

/// `scope` names the workloads that may use it.
pub fn of_class(cache: &Cache, scope: &str) -> String {
    let when = if cache.only_when_scarce { " that could not start at once" } else { "" };
    let ttl = cache.ttl;
    format!("For {scope}, a reply is kept for {ttl}, and given to a repeat{when}.{}", semantic(cache))
}

pub fn of_request(cache: &Cache, CacheUse { reuses, stores, why_not, .. }: &CacheUse) -> Vec<String> {
    let ttl = cache.ttl;
    let reuse = match why_not {
        _ if *reuses => format!(
            "If the same request has a reply that is kept or under way, it gets that, and takes no slot.{}",
            semantic(cache)
        ),
        why => format!("It is not answered from the cache: {}.", why.unwrap_or_default()),
    };
    let store = match stores {
        true => format!("Its own reply is kept for {ttl}, unless it fails, is reduced or is rerouted."),
        false => "Its own reply is not kept.".into(),
    };
    vec![reuse, store]
}

fn semantic(cache: &Cache) -> String {
    let sentence = cache.semantic.as_ref().map(|Semantic { model, similarity, .. }| {
        format!(" A short last question may be reworded, if {model} finds it at least {similarity} similar.")
    });
    sentence.unwrap_or_default()
}

pub fn as_json(cache: &Cache) -> Value {
    json!({
        "ttl_ms": cache.ttl.as_millis(),
        "max_bytes": cache.max_bytes,
        "only_when_scarce": cache.only_when_scarce,
        "workloads": cache.workloads,
        "semantic": cache.semantic.as_ref().map(|it| json!({"model": it.model, "similarity": it.similarity})),
    })
}
