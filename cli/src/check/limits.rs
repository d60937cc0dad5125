//! Envoy's own timeouts, buffers and circuit breakers, where they are tighter than the policy.

use std::time::Duration;

use humantime::format_duration;
use serde_json::Value;

use super::findings::Findings;
use super::layout::{Manager, Route};
use super::node::Node;
use crate::policy_file::PolicyFile;

const USUAL_TIMEOUT: Duration = Duration::from_secs(15);
const USUAL_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const USUAL_BUFFER_BYTES: u64 = 1 << 20;
const USUAL_HTTP2_WINDOW_BYTES: u64 = 16 << 20;
const USUAL_CIRCUIT_BREAKER: u64 = 1024;

/// The limit in words, if it would end a call before its deadline. Zero is no limit.
fn too_short(setting: &Node, usual: Duration, file: &PolicyFile) -> Option<String> {
    let limit = setting.duration().unwrap_or(usual);
    let note = if setting.is_set() { "" } else { " (the default)" };
    (!limit.is_zero() && limit < Duration::from(file.policy().longest_deadline()))
        .then(|| format!("{}{note}", format_duration(limit)))
}

/// On the filter's own listener. It replaces this timeout for each call that it enforces.
pub fn check_pool_timeout(route: &Route, file: &PolicyFile, findings: &mut Findings) {
    let timeout = route.action().get("timeout");
    let Some(limit) = too_short(&timeout, USUAL_TIMEOUT, file) else { return };
    let policy = file.document();
    let classes = policy["classes"].as_object().into_iter().flat_map(|classes| classes.values());
    let victims = if classes.chain([policy]).any(|part: &Value| part["mode"] == "observe") {
        "observed calls, streams too, are"
    } else if policy["other_requests"] != "deny" {
        "the filter replaces it for inference calls, but other requests, such as uploads, are"
    } else {
        return;
    };
    findings.warn(&timeout, format!("{victims} cut after {limit}; set it to 0s"));
}

/// On a front hop, where the filter cannot replace it.
pub fn check_front_timeout(route: &Route, file: &PolicyFile, findings: &mut Findings) {
    let timeout = route.action().get("timeout");
    if let Some(limit) = too_short(&timeout, USUAL_TIMEOUT, file) {
        findings.error(&timeout, format!("the front hop cuts every call, streams too, after {limit}; set it to 0s"));
    }
}

pub fn check_stream_timeouts(route: &Route, file: &PolicyFile, findings: &mut Findings) {
    let nearest =
        |own: &str, inherited: &str| route.action().get(own).set().unwrap_or(route.manager.settings.get(inherited));
    let fix = format!("set it above {}s, the longest deadline", file.policy().longest_deadline().as_secs());
    let idle = nearest("idle_timeout", "stream_idle_timeout");
    if let Some(limit) = too_short(&idle, USUAL_IDLE_TIMEOUT, file) {
        findings.warn(&idle, format!("a call that waits, or whose reply is silent, for {limit} is cut; {fix}"));
    }
    let whole = nearest("max_stream_duration.max_stream_duration", "common_http_protocol_options.max_stream_duration");
    if let Some(limit) = too_short(&whole, Duration::ZERO, file) {
        findings.warn(&whole, format!("every call, streams too, is cut after {limit}; {fix}"));
    }
}

/// On the filter's own listener. A route can only raise the limits there, and not in every version.
pub fn check_pool_buffers(route: &Route, file: &PolicyFile, findings: &mut Findings) {
    let is_raised = route_buffer(route).and_then(|own| own.number()) >= Some(file.policy().max_body_bytes);
    let version = if is_raised { " from Envoy 1.36, whatever the route's limit" } else { "" };
    check_buffers(connection_buffers(route), file, &format!("gets a plain-text 413{version}"), findings);
}

pub fn check_front_buffers(route: &Route, file: &PolicyFile, findings: &mut Findings) {
    let buffers = route_buffer(route).map_or_else(|| connection_buffers(route), |own| vec![(own, 0, "a")]);
    check_buffers(buffers, file, "is never retried", findings);
}

/// A setting, its default, and the kind of body that it limits.
type Buffer<'a> = (Node<'a>, u64, &'static str);

fn route_buffer<'a>(route: &Route<'a>) -> Option<Node<'a>> {
    let keys = ["request_body_buffer_limit", "per_request_buffer_limit_bytes"];
    keys.iter().flat_map(|key| [route.entry.get(key), route.host.get(key)]).find(Node::is_set)
}

fn connection_buffers<'a>(route: &Route<'a>) -> Vec<Buffer<'a>> {
    let Manager { listener, settings } = &route.manager;
    let mut buffers = vec![(listener.get("per_connection_buffer_limit_bytes"), USUAL_BUFFER_BYTES, "an HTTP/1.1")];
    if listener.get("address").is_set() && settings.get("codec_type").text() != "HTTP1" {
        let window = settings.get("http2_protocol_options.initial_stream_window_size");
        buffers.push((window, USUAL_HTTP2_WINDOW_BYTES, "an HTTP/2"));
    }
    buffers
}

fn check_buffers(buffers: Vec<Buffer>, file: &PolicyFile, harm: &str, findings: &mut Findings) {
    let needed = file.policy().max_body_bytes;
    for (setting, usual, kind) in buffers {
        let limit = setting.number().unwrap_or(usual);
        if limit < needed {
            let fix = format!("set it above {needed}, the policy's max_body_bytes");
            findings.warn(&setting, format!("{kind} body over {limit} bytes {harm}; {fix}"));
        }
    }
}

/// One of a cluster's circuit breakers, whether written or not.
pub fn threshold<'a>(cluster: &Node<'a>, key: &str) -> Node<'a> {
    let all = cluster.get("circuit_breakers.thresholds");
    let usual_priority = all.items().into_iter().find(|set| set.get("priority").text() != "HIGH");
    usual_priority.unwrap_or(all).get(key)
}

pub fn check_circuit_breakers(cluster: &Node, in_flight: u64, findings: &mut Findings) {
    let speaks_http2 =
        ["http2_protocol_options", "http2ProtocolOptions"].iter().any(|key| cluster.value.to_string().contains(key));
    for (key, harm) in [
        ("max_requests", "the rest get 503"),
        ("max_pending_requests", "a larger burst gets 503"),
        ("max_connections", "the rest wait unseen"),
    ] {
        let setting = threshold(cluster, key);
        let limit = setting.number().unwrap_or(USUAL_CIRCUIT_BREAKER);
        if limit < in_flight && !(speaks_http2 && key == "max_connections") {
            let cause =
                format!("Envoy takes {limit} of the {in_flight} calls that the policy allows at once, and {harm}");
            findings.warn(&setting, format!("{cause}; raise it"));
        }
    }
}
