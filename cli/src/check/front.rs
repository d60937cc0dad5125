//! The front hop, without which the filter cannot retry, and whose headers it believes.

use super::findings::Findings;
use super::layout::{self, Manager, Route};
use super::node::Node;
use super::{limits, routing};
use crate::policy_file::PolicyFile;

const USUAL_MAX_RETRIES: u64 = 3;
const COPY: &str = "`weirgate envoy --for listener` prints a front hop";

pub fn check(config: &Node, gate: &Manager, plugin: &Node, file: &PolicyFile, findings: &mut Findings) {
    let root_id = plugin.get("root_id");
    let believes_front = root_id.text() == "behind-front";
    if !believes_front && file.policy().has_retries() {
        findings.warn(&root_id, format!("the policy has `retry`, but without a front hop nothing is retried; {COPY}"));
    }
    if believes_front && !gate.listener.get("internal_listener").is_set() {
        let cause = "callers can reach this listener, and forge the front hop's headers, such as the verified tenant";
        findings.error(&root_id, format!("{cause}; remove it, or make this an `internal_listener`"));
    }
    for route in layout::managers(config).iter().flat_map(Manager::hosts).flatten() {
        let mut clusters = route.clusters().into_iter().filter_map(|name| layout::cluster(config, name.text()));
        let Some(cluster) = clusters.find(|cluster| leads_to(cluster, &gate.listener)) else { continue };
        limits::check_front_timeout(&route, file, findings);
        limits::check_stream_timeouts(&route, file, findings);
        limits::check_circuit_breakers(&cluster, routing::slots(file).values().sum(), findings);
        let retry_on = route.retry_policy().map(|policy| policy.get("retry_on"));
        if let Some(causes) = retry_on.filter(|causes| !matches!(causes.text(), "" | "retriable-headers")) {
            let cause = "the front hop also repeats calls that the filter meant to end";
            findings.warn(&causes, format!("{cause}; retry only on `retriable-headers`"));
        }
        if believes_front {
            check_stamps(&route, file, findings);
        }
        if believes_front && file.policy().has_retries() {
            check_retries(&route, &cluster, file, findings);
        }
    }
}

fn leads_to(cluster: &Node, listener: &Node) -> bool {
    let mut endpoints =
        cluster.list("load_assignment.endpoints").into_iter().flat_map(|group| group.list("lb_endpoints"));
    endpoints.any(|endpoint| {
        let name = endpoint.get("endpoint.address.envoy_internal_address.server_listener_name");
        name.is_set() && name.value == listener.get("name").value
    })
}

fn check_stamps(route: &Route, file: &PolicyFile, findings: &mut Findings) {
    let overwrites = |name: &str| {
        route.levels().iter().flat_map(|level| level.list("request_headers_to_add")).any(|added| {
            added.get("header.key").text().eq_ignore_ascii_case(name)
                && (added.get("append_action").text() == "OVERWRITE_IF_EXISTS_OR_ADD"
                    || *added.get("append").value == false)
        })
    };
    let caller = file.policy().identity_attribute().map(|_| "x-weirgate-caller");
    for name in caller.into_iter().chain(["x-weirgate-request"]).filter(|name| !overwrites(name)) {
        let cause = format!("the filter believes {name}, which this front hop does not overwrite");
        findings.error(&route.host.get("request_headers_to_add"), format!("{cause}; {COPY}"));
    }
    let counts = route.host.get("include_request_attempt_count");
    if !counts.is_true() {
        findings.error(&counts, "the filter cannot tell one attempt from the next; set it to true");
    }
}

fn check_retries(route: &Route, cluster: &Node, file: &PolicyFile, findings: &mut Findings) {
    let markers = route.retry_policy().map(|policy| policy.list("retriable_headers")).unwrap_or_default();
    if !markers.iter().any(|marker| marker.get("name").text() == "x-weirgate-again") {
        let at = route.action().get("retry_policy");
        findings.warn(&at, format!("replies marked x-weirgate-again are not repeated, so nothing is retried; {COPY}"));
    }
    limits::check_front_buffers(route, file, findings);
    let at_once = limits::threshold(cluster, "max_retries");
    let limit = at_once.number().unwrap_or(USUAL_MAX_RETRIES);
    if limit < routing::slots(file).values().sum() && !limits::threshold(cluster, "retry_budget").is_set() {
        findings.warn(&at_once, format!("only {limit} retries can be under way at once; raise it"));
    }
}
