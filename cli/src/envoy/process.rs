//! Finds Envoy, starts it, and waits until it is ready.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::access_log::AccessLog;
use super::admin::admin_page;
use super::output::{relay, sort_log_line};
use crate::child;

const START_LIMIT: Duration = Duration::from_secs(120);
const READY_POLL: Duration = Duration::from_millis(25);
const LAST_RECORDS_LIMIT: Duration = Duration::from_secs(2);
const HOW_TO_GET_ENVOY: &str = "set $ENVOY, or put envoy or func-e on PATH; `./build.sh tool envoy` installs one";

/// A running Envoy whose first listener takes the calls. Dropping it kills the process.
#[derive(Debug)]
pub struct Envoy {
    process: Child,
    output_ended: Vec<oneshot::Receiver<()>>,
    pub address: SocketAddr,
    pub admin: SocketAddr,
}

/// What Envoy is started with, beyond its configuration.
#[derive(Default)]
pub struct Launch<'a> {
    /// Only what is at least this grave is logged. Default: `warn`.
    pub level: Option<&'a str>,
    pub variables: Vec<(String, String)>,
    pub flags: &'a [&'a str],
    /// Where the records in its own log should go instead.
    pub records: Option<AccessLog>,
}

impl Envoy {
    /// Starts Envoy on the text of an envoy.yaml. Its warnings and errors go to our stderr.
    pub async fn start(config: &str, workers: Option<NonZeroU16>) -> Result<Self> {
        Self::start_with(config, workers, Launch::default()).await
    }

    pub async fn start_with(config: &str, workers: Option<NonZeroU16>, launch: Launch<'_>) -> Result<Self> {
        let level = launch.level.unwrap_or("warn");
        let program = find().await?;
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let (config_file, admin_file) = (scratch.path().join("envoy.yaml"), scratch.path().join("admin"));
        fs::write(&config_file, config)?;

        let mut command = Command::new(&program);
        // In a group of its own, so that Ctrl-C reaches only this process.
        command.envs(launch.variables).args(launch.flags).process_group(0);
        command.arg("--config-path").arg(config_file).arg("--admin-address-path").arg(&admin_file);
        // Hot restart takes a machine-wide lock, which would allow only one Envoy at a time.
        command.args(["--disable-hot-restart", "--log-level", level]).stdin(Stdio::null());
        // By default a record would take up to ten seconds to reach the access log.
        command.args(["--file-flush-interval-msec", "200"]);
        if let Some(workers) = workers {
            command.args(["--concurrency", &workers.to_string()]);
        }
        // Envoy opens /dev/stdout anew, which fails if that is a socket, as it is under systemd.
        let (writer, ended) = relay(|line| _ = io::stdout().write_all(line))?;
        let mut output_ended = vec![ended];
        command.stdout(writer);
        if let Some(records) = launch.records {
            let (writer, ended) = relay(move |line| sort_log_line(line, &records))?;
            command.stderr(writer);
            output_ended.push(ended);
        }
        let mut process = child::spawn(&mut command).with_context(|| format!("cannot run {}", program.display()))?;

        drop(command);
        let (address, admin) = tokio::select! {
            status = process.wait() => {
                _ = timeout(LAST_RECORDS_LIMIT, join_all(output_ended)).await;
                bail!("Envoy did not start ({}); its own message is above", status?)
            }
            ready = timeout(START_LIMIT, until_ready(&admin_file)) => {
                ready.with_context(|| format!("Envoy was not ready after {START_LIMIT:?}"))?
            }
        };
        Ok(Self { process, output_ended, address, admin })
    }

    /// `None` once the process has ended.
    pub fn pid(&self) -> Option<u32> {
        self.process.id()
    }

    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    pub async fn stop(mut self) -> io::Result<()> {
        child::stop(&mut self.process).await?;
        _ = timeout(LAST_RECORDS_LIMIT, join_all(self.output_ended)).await;
        Ok(())
    }
}

async fn find() -> Result<PathBuf> {
    if let Some(name) = env::var_os("ENVOY").filter(|name| !name.is_empty()) {
        return which::which(&name).with_context(|| format!("$ENVOY is {}, which is not a program", name.display()));
    }
    if let Ok(path) = which::which("envoy") {
        return Ok(path);
    }
    let func_e = which::which("func-e").ok().with_context(|| format!("cannot find Envoy; {HOW_TO_GET_ENVOY}"))?;
    eprintln!("Asking func-e for Envoy, which it may have to download.");
    // `which` rather than `run`, so that Envoy is our own child and gets our signals.
    let asking = child::spawn(Command::new(func_e).arg("which").stdout(Stdio::piped()))?;
    let answer = asking.wait_with_output().await?;
    ensure!(answer.status.success(), "func-e could not get Envoy; {HOW_TO_GET_ENVOY}");
    Ok(String::from_utf8(answer.stdout)?.trim_end().into())
}

async fn until_ready(admin_file: &Path) -> (SocketAddr, SocketAddr) {
    loop {
        match addresses(admin_file).await {
            Ok(addresses) => return addresses,
            Err(_) => sleep(READY_POLL).await,
        }
    }
}

/// The addresses of the listener and of the admin pages, as Envoy itself reports them once it is ready.
async fn addresses(admin_file: &Path) -> Result<(SocketAddr, SocketAddr)> {
    let admin = fs::read_to_string(admin_file)?.parse()?;
    admin_page(admin, "ready").await?;
    let listeners = admin_page(admin, "listeners").await?;
    let address = listeners.lines().find_map(|line| line.split_once("::")?.1.parse().ok());
    Ok((address.context("Envoy has no listener")?, admin))
}
