//! The request headers that cannot change an answer. The cache and batches take two requests for alike without them.

use super::keys;

/// They say how a request travelled, who wrote its client, or how long it will wait.
const NAMES: [&str; 34] = [
    ":scheme",
    "accept-encoding",
    "b3",
    "baggage",
    "cache-control",
    "cdn-loop",
    "cf-connecting-ip",
    "cf-ipcountry",
    "cf-ray",
    "cf-visitor",
    "connection",
    "content-length",
    "date",
    "expect",
    "forwarded",
    "grpc-trace-bin",
    "idempotency-key",
    "keep-alive",
    "newrelic",
    "pragma",
    "prefer",
    "priority",
    "request-context",
    "sw8",
    "te",
    "transfer-encoding",
    "true-client-ip",
    "user-agent",
    "via",
    "x-amz-cf-id",
    "x-azure-ref",
    "x-goog-api-client",
    "x-real-ip",
    "x-server-timeout",
];
const STARTS: [&str; 10] = [
    "ot-tracer-",
    "trace",
    "x-b3-",
    "x-datadog-",
    "x-envoy-",
    "x-forwarded-",
    "x-instana-",
    "x-ot-",
    "x-stainless-",
    "x-weirgate-",
];
const ENDINGS: [&str; 7] =
    ["request-id", "request-start", "correlation-id", "-trace", "trace-id", "-trace-context", "-traceparent"];
/// It names the caller to the provider.
const CLIENT_CERTIFICATE: &str = "x-forwarded-client-cert";

pub fn is_incidental(name: &str) -> bool {
    let is_listed = NAMES.contains(&name)
        || STARTS.iter().any(|start| name.starts_with(start))
        || ENDINGS.iter().any(|ending| name.ends_with(ending));
    is_listed && !names_caller(name)
}

pub fn names_caller(name: &str) -> bool {
    keys::is_carrier(name) || name == CLIENT_CERTIFICATE
}
