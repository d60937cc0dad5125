//! Whether a pool's connections outlast a NAT or a load balancer that drops those that are silent.

use std::net::IpAddr;
use std::time::Duration;

use super::findings::Findings;
use super::node::Node;

/// Azure's NAT drops a connection after 4 minutes, and AWS's after 350 seconds.
const SHORTEST_NAT_TIMEOUT: Duration = Duration::from_secs(240);
pub const HTTP_OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";

pub fn check(cluster: &Node, findings: &mut Findings) {
    if is_local(cluster) {
        return;
    }
    let is_soon = |time: Option<Duration>| time.is_some_and(|time| !time.is_zero() && time < SHORTEST_NAT_TIMEOUT);
    let keepalive = cluster.get("upstream_connection_options.tcp_keepalive.keepalive_time");
    if !is_soon(keepalive.number().map(Duration::from_secs)) {
        findings.warn(&keepalive, "a NAT may drop a call whose reply is silent for some minutes; set it to 30");
    }
    let options = cluster.get("typed_extension_protocol_options").entry(HTTP_OPTIONS);
    let key = "common_http_protocol_options.idle_timeout";
    let idle = cluster.get(key).set().unwrap_or(options.get(key));
    if !is_soon(idle.duration()) {
        findings.warn(&idle, "a call on a connection that a NAT has dropped as idle gets 503; set it to 50s");
    }
}

fn is_local(cluster: &Node) -> bool {
    let groups = cluster.list("load_assignment.endpoints");
    let endpoints: Vec<_> = groups.iter().flat_map(|group| group.list("lb_endpoints")).collect();
    let is_local = |endpoint: &Node| match endpoint.get("endpoint.address.socket_address.address").text() {
        // A pipe or an internal listener has no socket address.
        "" | "localhost" => true,
        host => host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
    };
    !endpoints.is_empty() && endpoints.iter().all(is_local)
}
