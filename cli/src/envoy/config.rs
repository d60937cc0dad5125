//! Renders a whole envoy.yaml for a policy.

use std::env;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{self, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use weirgate_core::policy::Pool;

use super::access_log::AccessLog;
use super::requirements::{Frame, policy_text};
use super::template::fill;
use crate::module::Module;
use crate::policy_file::PolicyFile;

pub(super) const WHOLE: &str = include_str!("templates/envoy.yaml.j2");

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

/// With no access log and no spend to keep, as drills and benchmarks need it.
pub fn render(file: &PolicyFile, ports: Ports, module: &Module) -> Result<String> {
    let forgetful = file.policy().check_spend_is_kept().is_err().then(|| file.edit(|it| it["spend"] = "memory".into()));
    render_logging(forgetful.transpose()?.as_ref().unwrap_or(file), ports, module, &AccessLog::NONE)
}

pub fn render_logging(file: &PolicyFile, ports: Ports, module: &Module, log: &AccessLog) -> Result<String> {
    file.policy().check_spend_is_kept()?;
    fill(WHOLE, &whole_values(file, &Frame::of(file)?, ports, module, log)?)
}

pub(super) fn whole_values(
    file: &PolicyFile,
    frame: &Frame,
    ports: Ports,
    module: &Module,
    log: &AccessLog,
) -> Result<Value> {
    require_urls(file)?;
    let mut values = frame.values(log)?;
    values["address"] = json!(ports.address);
    values["port"] = ports.port.into();
    values["admin_port"] = ports.admin_port.into();
    values["module"] = module_path(module)?.into();
    values["policy"] = policy_text(file)?.into();
    values["trusted_roots"] = frame.needs_roots().then(trusted_roots).transpose()?.into();
    Ok(values)
}

fn require_urls(file: &PolicyFile) -> Result<()> {
    if let Some(service) = file.policy().services().find(|service| service.url.is_none()) {
        bail!("{}: Envoy needs its address; give a `url` in place of `cluster`", service.key);
    }
    match file.policy().pools.iter().find(|upstream| upstream.url.is_none()) {
        Some(Pool { name: pool, .. }) => {
            bail!("pools.{pool}: Envoy needs this pool's address; add one, such as `url: http://127.0.0.1:8000`")
        }
        None => Ok(()),
    }
}

pub(super) fn module_path(module: &Module) -> Result<String> {
    Ok(module.path()?.to_str().context("the module's path is not UTF-8")?.into())
}

pub(super) fn trusted_roots() -> Result<String> {
    // The probe would quietly replace a mistyped SSL_CERT_FILE with the system's roots.
    let chosen = env::var_os(openssl_probe::ENV_CERT_FILE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let path = chosen.or_else(|| openssl_probe::probe().cert_file);
    let path = path.context("an https:// URL needs root certificates; set SSL_CERT_FILE to a PEM file of them")?;
    ensure!(path.is_file(), "SSL_CERT_FILE names {}, which is not a file", path.display());
    Ok(path::absolute(path)?.display().to_string())
}
