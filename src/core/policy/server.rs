//! The servers, other than pools, that the filter calls for itself.

use serde::Serialize;

use super::base_url::BaseUrl;
use super::secret::Secret;

/// The variable in which a configuration gives the start that it has added to the names of the clusters that it defines.
pub const CLUSTER_PREFIX: &str = "WEIRGATE_CLUSTER_PREFIX";

/// What Envoy must know to reach one endpoint.
#[derive(Clone, Debug)]
pub struct Service {
    /// Where the policy describes it, such as `fleet.etcd`.
    pub key: &'static str,
    pub cluster: String,
    pub url: Option<http::Uri>,
    pub secrets: Vec<Secret>,
    pub certificates: Certificates,
}

/// PEM files on Envoy's machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Certificates {
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

impl Service {
    /// A cluster that was made from a `url` has `prefix` before its name.
    pub fn cluster_in_envoy(&self, prefix: &str) -> String {
        format!("{}{}", if self.url.is_some() { prefix } else { "" }, self.cluster)
    }

    pub fn authority(&self) -> String {
        self.url.as_ref().map_or_else(|| "localhost".into(), |url| BaseUrl::of(url).host_header)
    }
}
