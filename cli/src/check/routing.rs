//! Whether each pool's calls reach its cluster, once, and without the header that steered them.

use std::collections::BTreeMap;

use super::findings::Findings;
use super::layout::{self, CLUSTER_HEADER, Manager, Route, candidates};
use super::node::Node;
use super::{connections, limits, signing};
use crate::policy_file::PolicyFile;

/// For each value that the filter gives the header, how many calls may be in flight.
pub fn slots(file: &PolicyFile) -> BTreeMap<&str, u64> {
    let mut slots = BTreeMap::new();
    for pool in &file.policy().pools {
        *slots.entry(&*pool.cluster).or_default() += u64::from(pool.terms.max_active);
    }
    slots
}

pub fn check(config: &Node, manager: &Manager, filter: &Node, file: &PolicyFile, findings: &mut Findings) {
    if !manager.settings.get("route_config").is_set() {
        return findings
            .warn(&manager.settings, "its routes come by discovery, so they and their limits are not checked");
    }
    let mut is_used = false;
    for host in manager.hosts() {
        let host: Vec<_> = host.into_iter().filter(|route| route.runs(filter)).collect();
        if !host.iter().any(|route| route.action().is_set()) {
            continue;
        }
        is_used = true;
        // Envoy picks a route before the filter has named a cluster, and that one's limits hold during the wait.
        let mut waiting = candidates(&host, None);
        waiting.retain(|route| route.action().is_set() || route.takes_all());
        if waiting.is_empty() {
            waiting.push(host[0].unmatched());
        }
        for route in &waiting {
            limits::check_pool_buffers(route, file, findings);
            limits::check_stream_timeouts(route, file, findings);
        }
        for (cluster, in_flight) in slots(file) {
            check_pool(config, &host, cluster, in_flight, file, findings);
        }
    }
    if !is_used {
        findings.error(
            filter,
            format!("no route on which it runs leads to a cluster; add one with `cluster_header: {CLUSTER_HEADER}`"),
        );
    }
}

fn check_pool(config: &Node, host: &[Route], name: &str, in_flight: u64, file: &PolicyFile, findings: &mut Findings) {
    let is_only_cluster = slots(file).len() == 1;
    let leads_there = |route: &Route| {
        let is_named = route.clusters().iter().any(|cluster| cluster.text() == name);
        route.action().is_set() && (route.follows_header() || route.matches_on_header() || is_named || is_only_cluster)
    };
    let routes: Vec<_> = candidates(host, Some(name)).into_iter().filter(leads_there).collect();
    if routes.is_empty() {
        findings.error(
            &host[0].host.get("routes"),
            format!(
                "none follows `{CLUSTER_HEADER}: {name}`, so those calls fail or reach another cluster, with their key; \
                 put first a route with `cluster_header: {CLUSTER_HEADER}`, or disable the filter on this host"
            ),
        );
    }
    let aws_scope = file.policy().pools.iter().filter(|pool| pool.cluster == name).find_map(|pool| pool.aws_scope());
    for route in &routes {
        let by_header = route.follows_header().then(|| (route.action().get("cluster_header"), name));
        for (at, name) in route.clusters().into_iter().map(|at| (at.clone(), at.text())).chain(by_header) {
            match layout::cluster(config, name) {
                Some(cluster) => {
                    limits::check_circuit_breakers(&cluster, in_flight, findings);
                    connections::check(&cluster, findings);
                    aws_scope.into_iter().for_each(|scope| signing::check(&cluster, scope, findings));
                }
                None if config.get("dynamic_resources.cds_config").is_set() => {
                    findings.warn(&at, format!("the cluster `{name}` must come by discovery, so it is not checked"));
                }
                None => findings
                    .error(&at, format!("there is no cluster `{name}`; add it, or correct the pool's `cluster`")),
            }
        }
        limits::check_pool_timeout(route, file, findings);
        limits::check_stream_timeouts(route, file, findings);
        if let Some(retries) = route.retry_policy().filter(|policy| policy.get("num_retries").number() != Some(0)) {
            let cause = "Envoy's retries pass no rate limit, budget or breaker, and multiply the callers' own";
            findings.warn(&retries, format!("{cause}; remove it, and give a class `retry`"));
        }
        if !route.levels().iter().any(|level| level.get("request_headers_to_remove").has_header(CLUSTER_HEADER)) {
            let at = route.manager.settings.get("route_config.request_headers_to_remove");
            findings.warn(&at, format!("providers see the cluster's name; add {CLUSTER_HEADER}"));
        }
    }
}
