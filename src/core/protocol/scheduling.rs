//! How a request's class and its service tier are told to a server.

use super::provider::Provider;

const VLLM: &str = "x-vllm-priority";
const SGLANG: &str = "x-override-priority";
/// llm-d's router reads the first of each pair, and its older releases the second.
const OBJECTIVE: [&str; 2] = ["x-llm-d-inference-objective", "x-gateway-inference-objective"];
const FAIRNESS: [&str; 2] = ["x-llm-d-inference-fairness-id", "x-gateway-inference-fairness-id"];
const SMG: &str = "x-smg-priority";
const ALL: [&str; 7] = [VLLM, SGLANG, OBJECTIVE[0], OBJECTIVE[1], FAIRNESS[0], FAIRNESS[1], SMG];

/// With any of these headers a caller could choose its own place at the server.
pub fn is_priority_header(name: &[u8]) -> bool {
    ALL.iter().any(|own| own.as_bytes() == name)
}

/// The `priority` in a body. SGLang serves a higher number first, and vLLM a lower one. Another server's order is
/// not known, so all get the same.
pub fn body_priority(provider: Option<Provider>, priority: u32) -> i64 {
    match provider {
        Some(Provider::Vllm) => priority.into(),
        Some(Provider::Sglang) => -i64::from(priority),
        _ => 0,
    }
}

/// The headers for a server that schedules, or for llm-d in front of it.
pub fn headers(provider: Option<Provider>, class: &str, priority: u32, tenant: &str) -> Vec<(&'static str, String)> {
    if !matches!(provider, Some(Provider::Vllm | Provider::Sglang)) {
        return Vec::new();
    }
    let own = (provider == Some(Provider::Vllm)).then(|| (VLLM, priority.to_string()));
    let (objective, fairness) = (OBJECTIVE.map(|it| (it, class.into())), FAIRNESS.map(|it| (it, tenant.into())));
    own.into_iter().chain(objective).chain(fairness).collect()
}

/// The header in which this provider is asked for a service tier. `None` if it reads the body.
pub fn tier_header(provider: Option<Provider>, tier: &str) -> Option<&'static str> {
    match (provider?, tier) {
        (Provider::Bedrock, _) => Some("x-amzn-bedrock-service-tier"),
        (Provider::Vertex, "dedicated" | "shared") => Some("x-vertex-ai-llm-request-type"),
        (Provider::Vertex, _) => Some("x-vertex-ai-llm-shared-request-type"),
        _ => None,
    }
}
