//! Renders a whole envoy.yaml for a policy.

use std::collections::BTreeSet;
use std::env;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{self, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde_json::{Value, json};

use super::access_log::AccessLog;
use super::cluster::clusters;
use crate::module::Module;
use crate::policy_file::PolicyFile;

/// Envoy buffers each read before the filter sees it, so its limit is a few large reads above the filter's.
const BUFFER_HEADROOM_BYTES: u64 = 16 << 20;
const LARGEST_HTTP2_WINDOW_BYTES: u64 = i32::MAX as u64;
const IDLE_HEADROOM_SECONDS: u64 = 10;

#[derive(Args, Clone, Copy, Debug)]
pub struct Ports {
    /// The IP address that callers connect to
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub address: IpAddr,
    /// The port that callers connect to; 0 takes any free one
    #[arg(long, value_name = "N", default_value_t = 10000)]
    pub port: u16,
    /// The port of Envoy's admin pages and metrics, always on loopback; 0 takes any free one
    #[arg(long, value_name = "N", default_value_t = 9901)]
    pub admin_port: u16,
}

impl Ports {
    pub const ANY_ON_LOOPBACK: Self = Self { address: IpAddr::V4(Ipv4Addr::LOCALHOST), port: 0, admin_port: 0 };
}

/// With no access log, as drills and benchmarks need it.
pub fn render(file: &PolicyFile, ports: Ports, module: &Module) -> Result<String> {
    render_logging(file, ports, module, &AccessLog::NONE)
}

pub fn render_logging(file: &PolicyFile, ports: Ports, module: &Module, log: &AccessLog) -> Result<String> {
    let policy = file.policy();
    let clusters = clusters(policy)?;
    let needs_roots = clusters.values().any(|cluster| cluster.is_tls);
    let values = json!({
        "address": ports.address,
        "port": ports.port,
        "admin_port": ports.admin_port,
        "module": module.path()?.to_str().context("the module's path is not UTF-8")?,
        "policy": serde_json::to_string_pretty(file.document())?,
        "clusters": clusters,
        "trusted_roots": needs_roots.then(trusted_roots).transpose()?,
        "credentials": policy.upstreams().filter_map(|pool| pool.credential_env).collect::<BTreeSet<_>>(),
        "buffer_bytes": policy.max_body_bytes().saturating_add(BUFFER_HEADROOM_BYTES).min(LARGEST_HTTP2_WINDOW_BYTES),
        "idle_seconds": policy.longest_deadline().as_secs() + IDLE_HEADROOM_SECONDS,
        "log": log.values()?,
        "labels": weirgate::METRIC_LABELS,
        "has_front": policy.has_retries(),
        "verified_caller": policy.identity_attribute().map(header_format),
    });
    fill(include_str!("envoy.yaml.j2"), &values)
}

/// An attribute of Envoy's as a header's value. The steps after the first two are keys of maps, and may hold any text.
fn header_format(attribute: &[String]) -> String {
    let (fields, keys) = attribute.split_at(attribute.len().min(2));
    let escaped = |key: &String| key.chars().map(|letter| format!("\\U{:08x}", u32::from(letter))).collect::<String>();
    let is_plain = |key: &String| key.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-:/".contains(letter));
    let keys: String =
        keys.iter().map(|key| format!("['{}']", if is_plain(key) { key.clone() } else { escaped(key) })).collect();
    format!("%CEL({}{keys})%", fields.join("."))
}

/// Fills in a template. Every value is written as JSON, so no text can change the document's structure.
pub fn fill(template: &str, values: &Value) -> Result<String> {
    let mut jinja = Environment::new();
    jinja.set_auto_escape_callback(|_| AutoEscape::Json);
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    Ok(jinja.render_str(template, Serde(values))?)
}

fn trusted_roots() -> Result<String> {
    // The probe would quietly replace a mistyped SSL_CERT_FILE with the system's roots.
    let chosen = env::var_os(openssl_probe::ENV_CERT_FILE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let path = chosen.or_else(|| openssl_probe::probe().cert_file);
    let path = path.context("an https:// pool needs root certificates; set SSL_CERT_FILE to a PEM file of them")?;
    ensure!(path.is_file(), "SSL_CERT_FILE names {}, which is not a file", path.display());
    Ok(path::absolute(path)?.display().to_string())
}
