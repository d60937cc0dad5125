//! Renders the pieces that add Weirgate to an Envoy that somebody else configures.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::access_log::AccessLog;
use super::config::{module_path, trusted_roots};
use super::requirements::{Frame, policy_text};
use super::template::fill;
use crate::module::Module;
use crate::policy_file::PolicyFile;

/// In the images of both meshes.
const ROOTS_IN_POD: &str = "/etc/ssl/certs/ca-certificates.crt";
/// A DNS label's 63, less `weirgate-` and `-module`.
const LONGEST_NAME: usize = 47;
const USUAL_CIRCUIT_BREAKER: u32 = 1024;
const MESHES: [(&str, &str); 2] = [("target", "istio"), ("target", "envoy-gateway")];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Target {
    /// A listener in an envoy.yaml of your own
    Listener,
    /// An Istio gateway
    Istio,
    /// A Gateway of Envoy Gateway
    EnvoyGateway,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Pieces")]
pub struct Pieces {
    /// Print only the pieces to add to this
    #[arg(long = "for", requires = "host", conflicts_with_all = ["address", "port", "admin_port"])]
    target: Option<Target>,
    /// The host name that callers use; other hosts are left alone
    #[arg(long, value_name = "NAME", requires = "target", value_parser = dns_name)]
    host: Option<String>,
    /// The Gateway's name; for Istio also a label of its pods, such as istio=ingressgateway
    #[arg(long, value_name = "NAME", requires = "target", required_if_eq_any = MESHES)]
    gateway: Option<String>,
    /// The Gateway's namespace
    #[arg(long, value_name = "NAME", default_value = "default", requires = "gateway", value_parser = dns_name)]
    namespace: String,
    /// The Gateway's listener: for Istio its port, such as 443; for Envoy Gateway its name, or the port of a plain HTTP one under XDSNameSchemeV2
    #[arg(long, value_name = "PORT|NAME", requires = "gateway", required_if_eq_any = MESHES)]
    listener: Option<String>,
    /// The module's OCI image
    #[arg(long, value_name = "REFERENCE", requires = "gateway", required_if_eq_any = MESHES, conflicts_with = "path")]
    image: Option<String>,
    /// Where Envoy Gateway runs its Envoys
    #[arg(long, value_name = "NAME", default_value = "envoy-gateway-system", requires = "gateway", value_parser = dns_name)]
    proxy_namespace: String,
}

fn is_dns_label(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}

fn dns_name(text: &str) -> Result<String, String> {
    let rule = "expected lower-case letters, digits, hyphens and dots, with no scheme, port or `*`";
    text.split('.').all(is_dns_label).then(|| text.to_owned()).ok_or(rule.into())
}

impl Pieces {
    pub fn are_wanted(&self) -> bool {
        self.target.is_some()
    }

    /// Whether the result names the module by its path on this machine.
    pub fn use_local_module(&self) -> bool {
        self.image.is_none()
    }

    /// What is wrong with the flags, beyond what the parser can tell.
    pub fn misuse(&self) -> Option<String> {
        let (gateway, listener) = (self.gateway.as_deref()?, self.listener.as_deref().unwrap_or_default());
        let named = |flag: &str, text: &str| dns_name(text).err().map(|rule| format!("{flag}: {rule}"));
        match self.target? {
            Target::Listener => Some("--gateway is for a mesh; leave it out with --for listener".into()),
            Target::Istio if !listener.parse::<u16>().is_ok_and(|port| port > 0) => {
                Some("--listener: for Istio, give the port that the Gateway names, such as 80 or 443".into())
            }
            Target::Istio if gateway.contains('=') => None,
            Target::Istio => named("--gateway", gateway),
            Target::EnvoyGateway => named("--gateway", gateway).or(named("--listener", listener)),
        }
    }

    pub fn render(&self, file: &PolicyFile, module: &Module, log: &AccessLog) -> Result<String> {
        file.policy().check_spend_is_kept()?;
        let mut frame = Frame::of(file)?;
        // A mesh's listener is shared, so there the filter always gets one of its own.
        frame.has_front |= self.target != Some(Target::Listener);
        let stem = stem(frame.name.as_deref())?;
        let image = self.image.as_deref().map(|image| image.trim_start_matches("oci://")).unwrap_or_default();
        let (gateway, listener) = (self.gateway.as_deref().unwrap_or_default(), self.listener.as_deref());

        let (template, own) = match self.target {
            None | Some(Target::Listener) => {
                let roots = frame.needs_roots().then(trusted_roots).transpose()?;
                (
                    include_str!("templates/listener.yaml.j2"),
                    json!({"module": module_path(module)?, "trusted_roots": roots}),
                )
            }
            Some(Target::Istio) => {
                let (label, value) =
                    gateway.split_once('=').unwrap_or(("gateway.networking.k8s.io/gateway-name", gateway));
                let own = json!({
                    "module": format!("oci://{image}"),
                    "discovery": {"ads": {}},
                    "selector": {label: value},
                    "listener": listener.map(str::parse::<u16>).transpose()?,
                });
                (include_str!("templates/istio.yaml.j2"), own)
            }
            Some(Target::EnvoyGateway) => {
                let [filter, module] = ["filter", "module"].map(|part| format!("/etc/{stem}/{part}"));
                // Kubernetes updates the file by swapping a link beside it.
                let source = json!({"path": format!("{filter}/filter.yaml"), "watched_directory": {"path": filter}});
                let own = json!({
                    "module": format!("{module}/plugin.wasm"),
                    "discovery": {"path_config_source": source},
                    "filter_folder": filter,
                    "module_folder": module,
                    "image": image,
                    "gateway": gateway,
                    "listener": listener,
                    "port": listener.and_then(|it| it.parse::<u16>().ok()),
                    "proxy_namespace": self.proxy_namespace,
                });
                (include_str!("templates/envoy-gateway.yaml.j2"), own)
            }
        };
        let common = json!({
            "policy": policy_text(file)?,
            "host": self.host,
            "namespace": self.namespace,
            "trusted_roots": ROOTS_IN_POD,
            "is_guest": true,
            "gate": format!("{stem}-gate"),
            "cluster_prefix": format!("{stem}-pool-"),
            "stem": stem,
        });
        let layers = [frame.values(log)?, common, own];
        fill(template, &layers.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect())
    }

    /// What the pieces cannot see to.
    pub fn warnings(&self, file: &PolicyFile) -> Vec<String> {
        let mut warnings = Vec::new();
        for pool in file.policy().pools.iter().filter(|pool| pool.url.is_none()) {
            let (name, cluster) = (&pool.name, &pool.cluster);
            let example = match self.target {
                Some(Target::Istio) if !cluster.contains('|') => "outbound|8000||vllm.default.svc.cluster.local",
                Some(Target::EnvoyGateway) if !cluster.contains('/') => "httproute/default/vllm/rule/0",
                _ => "",
            };
            if !example.is_empty() {
                warnings.push(format!(
                    "pools.{name}: the mesh is unlikely to have a cluster `{cluster}`; \
                     give a `url`, or a `cluster` such as {example}"
                ));
            }
            if self.target != Some(Target::Istio) && pool.terms.max_active > USUAL_CIRCUIT_BREAKER {
                warnings.push(format!(
                    "pools.{name}: raise the circuit breakers of `{cluster}`; by default they stop at {USUAL_CIRCUIT_BREAKER}"
                ));
            }
        }
        let pods_port = self.listener.as_deref().filter(|port| ["8080", "8443"].contains(port));
        if let Some(port) = pods_port.filter(|_| self.gateway.as_deref().is_some_and(|it| it.contains('='))) {
            warnings.push(format!(
                "--listener: Istio matches the Gateway's port, such as 80 or 443, and {port} is likely the pod's"
            ));
        }
        let tenant = &file.document()["identity"]["tenant"];
        let key = match self.target {
            Some(Target::Istio) => "`payload`",
            Some(Target::EnvoyGateway) => "the name of the SecurityPolicy's JWT provider",
            _ => return warnings,
        };
        if !tenant["jwt_claim"].is_null() && tenant["jwt_payload"].is_null() {
            warnings.push(format!("identity.tenant: every caller is refused until you set `jwt_payload` to {key}"));
        }
        warnings
    }
}

/// What the pieces are called, so that those of two policies do not meet.
fn stem(name: Option<&str>) -> Result<String> {
    let Some(name) = name else { return Ok("weirgate".into()) };
    ensure!(
        is_dns_label(name) && name.len() <= LONGEST_NAME,
        "name: the pieces are named after it, so use at most {LONGEST_NAME} lower-case letters, digits and hyphens"
    );
    Ok(format!("weirgate-{name}"))
}
