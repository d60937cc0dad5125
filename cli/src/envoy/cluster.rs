//! What a pool's URL means for Envoy's cluster and routes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use http::Uri;
use serde::Serialize;
use weirgate_core::policy::spend::STATE_CLUSTER;
use weirgate_core::policy::{AwsScope, BaseUrl, Certificates, FILES_CLUSTER, Policy, Pool, Service, token_cluster};

use super::token_servers::token_servers;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cluster {
    /// A DNS name, or an IP address without brackets.
    host: String,
    port: u16,
    is_ip: bool,
    pub is_tls: bool,
    /// Only a pool has routes.
    pub is_pool: bool,
    pub certificates: Certificates,
    /// Set if it signs each request.
    aws: Option<AwsScope>,
    #[serde(flatten)]
    base_url: BaseUrl,
}

impl Cluster {
    pub fn of_service(url: &Uri, certificates: Certificates) -> Self {
        Cluster { is_pool: false, certificates, ..Cluster::new(url) }
    }

    /// `None` for one that has no `url`.
    pub fn of_pool(pool: &Pool) -> Option<Self> {
        Some(Cluster { aws: pool.aws_scope().cloned(), ..Cluster::new(pool.url.as_ref()?) })
    }

    pub fn new(url: &Uri) -> Self {
        let is_tls = url.scheme_str() == Some("https");
        let usual_port = if is_tls { 443 } else { 80 };
        let port = url.port_u16().unwrap_or(usual_port);
        let host = url.host().unwrap_or_default().to_ascii_lowercase();
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        Self {
            host: ip.map_or(host, |ip| ip.to_string()),
            port,
            is_ip: ip.is_some(),
            is_tls,
            is_pool: true,
            certificates: Certificates::default(),
            aws: None,
            base_url: BaseUrl::of(url),
        }
    }
}

/// The clusters that the policy needs, by name. `None` for a pool's that has no `url`.
pub fn clusters(policy: &Policy) -> Result<BTreeMap<String, Option<Cluster>>> {
    let mut clusters = BTreeMap::new();
    for terms @ Pool { name: pool, cluster: name, .. } in &policy.pools {
        ensure!(
            !["weirgate-gate", FILES_CLUSTER, STATE_CLUSTER].contains(&name.as_str()),
            "pools.{pool}: the cluster `{name}` is the front hop's or the filter's own; give this pool another `cluster`"
        );
        let earlier = clusters.insert(name.to_owned(), Cluster::of_pool(terms));
        ensure!(
            earlier.is_none_or(|earlier| earlier == clusters[name]),
            "pools.{pool}: another pool uses the cluster `{name}` with a different `url`; give each its own `cluster`"
        );
    }
    for Service { key, cluster: name, url, certificates, .. } in policy.services() {
        let Some(url) = url else { continue };
        let cluster = Cluster::of_service(url, certificates.clone());
        ensure!(
            clusters.insert(name.clone(), Some(cluster)).is_none(),
            "{key}: a pool uses its cluster `{name}`; give that pool another `cluster`"
        );
    }
    for (pool, url) in token_servers(policy) {
        let name = token_cluster(&url);
        ensure!(
            policy.pools.iter().all(|it| it.cluster != name),
            "pools.{pool}.credential: a pool uses its token server's cluster `{name}`; give that pool another `cluster`"
        );
        clusters.insert(name, Some(Cluster::of_service(&url, Certificates::default())));
    }
    Ok(clusters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_address_and_the_host_header() {
        for (url, host, port, host_header) in [
            ("https://API.example.com/v1", "api.example.com", 443, "api.example.com"),
            ("https://example.com:443", "example.com", 443, "example.com"),
            ("http://example.com:443", "example.com", 443, "example.com:443"),
            ("http://127.0.0.1", "127.0.0.1", 80, "127.0.0.1"),
            ("http://[0:0::1]:8000", "::1", 8000, "[0:0::1]:8000"),
        ] {
            let cluster = Cluster::new(&url.parse().unwrap());
            assert_eq!(
                (&*cluster.host, cluster.port, &*cluster.base_url.host_header),
                (host, port, host_header),
                "{url}"
            );
        }
    }
}
