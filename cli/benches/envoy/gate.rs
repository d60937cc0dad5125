//! The gates that are compared, each started in front of a provider.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::FutureExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use weirgate_cli::child;
use weirgate_cli::drill::{Lane, stock_envoy, stock_envoy_on};
use weirgate_cli::envoy::{self, AccessLog, Envoy, Module, Ports};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::traffic::Provider;

pub const MODULE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../dist/weirgate.wasm");
pub const WEIRGATE_WORKERS: u16 = 4;
/// Queue lengths, here and in policy.yaml, are for this many slots.
const USUAL_SLOTS: usize = 16;
const LONG_QUEUE: usize = 1000;
const UNLIMITED: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Gate {
    /// Bare Envoy: only the provider's 429s
    None,
    /// Envoy's circuit breaker, as one queue
    OneQueue,
    /// Envoy's circuit breakers: a quarter of the slots for background, the others for the rest
    FixedSplit,
    /// HAProxy from PATH, tuned for these incidents
    Haproxy,
    Weirgate,
    /// Weirgate with `preemptible: true` on background, in the flood only
    Preemptible,
}

pub enum Running {
    Envoy(Envoy),
    Other { process: Child, address: SocketAddr, _folder: TempDir },
}

impl Gate {
    pub async fn start(self, provider: &Provider, slots: usize) -> Result<Running> {
        let long_queue = long_queue(slots);
        let envoy = match self {
            Self::None => bare_envoy(provider).await,
            Self::OneQueue => one_queue(provider, slots, long_queue).await,
            Self::FixedSplit => {
                // A short foreground queue, so that what waits in it can still be on time.
                let header = Some(("x-weirgate-class", "background".into()));
                let background = Lane { header, ..lane(provider, slots / 4, long_queue) };
                stock_envoy(&[background, lane(provider, slots - slots / 4, slots / 4)]).await
            }
            Self::Haproxy => return haproxy(provider, slots),
            Self::Weirgate => weirgate(policy(provider, slots)?, WEIRGATE_WORKERS).await,
            Self::Preemptible => {
                let allow = |policy: &mut Value| policy["classes"]["background"]["preemptible"] = true.into();
                weirgate(policy(provider, slots)?.edit(allow)?, WEIRGATE_WORKERS).await
            }
        };
        envoy.map(Running::Envoy)
    }
}

impl From<Envoy> for Running {
    fn from(envoy: Envoy) -> Self {
        Self::Envoy(envoy)
    }
}

impl Running {
    pub fn pid(&self) -> Option<u32> {
        match self {
            Self::Envoy(envoy) => envoy.pid(),
            Self::Other { process, .. } => process.id(),
        }
    }

    pub fn address(&self) -> SocketAddr {
        match self {
            Self::Envoy(Envoy { address, .. }) | Self::Other { address, .. } => *address,
        }
    }

    /// A gate that died would otherwise just score badly.
    pub fn require_alive(&mut self) -> Result<()> {
        let status = match self {
            Self::Envoy(envoy) => envoy.exited().now_or_never().transpose()?,
            Self::Other { process, .. } => process.try_wait()?,
        };
        ensure!(status.is_none(), "the gate stopped during the run; its own message is above");
        Ok(())
    }
}

pub fn long_queue(slots: usize) -> usize {
    LONG_QUEUE * slots / USUAL_SLOTS
}

pub fn policy(provider: &Provider, slots: usize) -> Result<PolicyFile> {
    sized_policy(slots)?.edit(|policy| policy["pools"]["main"]["url"] = provider.url().into())
}

pub fn sized_policy(slots: usize) -> Result<PolicyFile> {
    PolicyFile::parse(include_bytes!("policy.yaml"))?.edit(|policy| {
        policy["pools"]["main"]["max_active"] = slots.into();
        for class in ["critical", "interactive", "background"] {
            let queue = &mut policy["classes"][class]["max_queue"];
            *queue = queue.as_u64().map(|length| length as usize * slots / USUAL_SLOTS).into();
        }
    })
}

pub async fn weirgate(policy: PolicyFile, workers: u16) -> Result<Envoy> {
    weirgate_from(Path::new(MODULE), &policy, workers).await
}

pub async fn weirgate_from(module: &Path, policy: &PolicyFile, workers: u16) -> Result<Envoy> {
    let module = Module::at(module).on_disk()?;
    Envoy::start(&envoy::render(policy, Ports::ANY_ON_LOOPBACK, &module)?, NonZeroU16::new(workers)).await
}

/// With one worker, and an access log that is thrown away.
pub async fn weirgate_logging(policy: &PolicyFile) -> Result<Envoy> {
    let (module, policy) = (Module::at(MODULE).on_disk()?, policy.edit(|it| it["spend"] = "memory".into())?);
    let config = envoy::render_logging(&policy, Ports::ANY_ON_LOOPBACK, &module, &AccessLog::to("/dev/null"))?;
    Envoy::start(&config, NonZeroU16::new(1)).await
}

pub async fn bare_envoy(provider: &Provider) -> Result<Envoy> {
    bare_envoy_on(provider, 1).await
}

pub async fn bare_envoy_on(provider: &Provider, workers: u16) -> Result<Envoy> {
    stock_envoy_on(&[lane(provider, UNLIMITED, UNLIMITED)], workers).await
}

pub async fn one_queue(provider: &Provider, slots: usize, queue: usize) -> Result<Envoy> {
    stock_envoy(&[lane(provider, slots, queue)]).await
}

fn lane(provider: &Provider, slots: usize, queue: usize) -> Lane {
    Lane { header: None, port: provider.address.port(), slots, queue }
}

fn haproxy(provider: &Provider, slots: usize) -> Result<Running> {
    let folder = tempfile::tempdir()?;
    let values = json!({"slots": slots, "background_slots": slots * 7 / 16, "port": provider.address.port()});
    fs::write(folder.path().join("haproxy.cfg"), envoy::fill(include_str!("haproxy.cfg.j2"), &values)?)?;

    // HAProxy gets its listener as stdin, so the port is known and open from the start.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let mut command = Command::new("haproxy");
    command.args(["-db", "-f", "haproxy.cfg"]).current_dir(&folder).stdin(OwnedFd::from(listener));
    let process = child::spawn(&mut command).context("cannot run haproxy; install it, or leave it out of --gates")?;
    Ok(Running::Other { process, address, _folder: folder })
}
