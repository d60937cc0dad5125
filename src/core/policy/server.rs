//! The servers, other than pools, that the filter calls for itself.

use serde::Serialize;

use super::base_url::BaseUrl;
use super::error::PolicyError;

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

#[derive(Clone, Debug)]
pub struct Secret {
    /// Where the policy names the variable.
    pub key: &'static str,
    pub variable: String,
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

impl Secret {
    pub fn read(&self, variable: impl Fn(&str) -> Option<String>) -> Result<String, PolicyError> {
        read_secret(self.key, &self.variable, variable)
    }
}

/// The value of the variable `name`, which the policy names at `path`.
pub fn read_secret(path: &str, name: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, PolicyError> {
    let secret = variable(name).map(|secret| secret.trim().to_owned());
    secret.filter(|secret| !secret.is_empty() && !secret.contains(char::is_control)).ok_or_else(|| {
        let fix = "set it for Envoy, and list it under `vm_config.environment_variables.host_env_keys`";
        // Some keys pass for the name of a variable, but none is in capitals.
        let name = if name.contains(char::is_lowercase) { "the variable".into() } else { format!("`{name}`") };
        PolicyError::new(path, format!("{name} holds no key; {fix}"))
    })
}
