//! Finds Envoy, starts it, and waits until it is ready.

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::child;

const START_LIMIT: Duration = Duration::from_secs(120);
const READY_POLL: Duration = Duration::from_millis(25);
const LAST_RECORDS_LIMIT: Duration = Duration::from_secs(2);
const HOW_TO_GET_ENVOY: &str = "set $ENVOY, or put envoy or func-e on PATH; `./build.sh tool envoy` installs one";

/// A running Envoy whose first listener takes the calls. Dropping it kills the process.
#[derive(Debug)]
pub struct Envoy {
    process: Child,
    output_ended: oneshot::Receiver<()>,
    pub address: SocketAddr,
    pub admin: SocketAddr,
}

impl Envoy {
    /// Starts Envoy on the text of an envoy.yaml. Its warnings and errors go to our stderr.
    pub async fn start(config: &str, workers: Option<NonZeroU16>) -> Result<Self> {
        Self::start_with(config, workers, "warn", &[]).await
    }

    /// The same, with more environment variables, and only what is at least as grave as Envoy's log `level`.
    pub async fn start_with(
        config: &str,
        workers: Option<NonZeroU16>,
        level: &str,
        variables: &[(&str, &str)],
    ) -> Result<Self> {
        let program = find().await?;
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let (config_file, admin_file) = (scratch.path().join("envoy.yaml"), scratch.path().join("admin"));
        fs::write(&config_file, config)?;

        let mut command = Command::new(&program);
        command.envs(variables.iter().copied());
        command.arg("--config-path").arg(config_file).arg("--admin-address-path").arg(&admin_file);
        // Hot restart takes a machine-wide lock, which would allow only one Envoy at a time.
        command.args(["--disable-hot-restart", "--log-level", level]).stdin(Stdio::null());
        // By default a record would take up to ten seconds to reach the access log.
        command.args(["--file-flush-interval-msec", "200"]);
        if let Some(workers) = workers {
            command.args(["--concurrency", &workers.to_string()]);
        }
        // Envoy opens /dev/stdout anew, which fails if that is a socket, as it is under systemd.
        let (output, writer) = io::pipe()?;
        command.stdout(writer);
        let output_ended = relay(output);
        let mut process = child::spawn(&mut command).with_context(|| format!("cannot run {}", program.display()))?;

        let (address, admin) = tokio::select! {
            status = process.wait() => bail!("Envoy did not start ({}); its own message is above", status?),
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
        _ = timeout(LAST_RECORDS_LIMIT, self.output_ended).await;
        Ok(())
    }
}

/// Copies whole lines to our stdout, and tells when there are no more.
fn relay(output: PipeReader) -> oneshot::Receiver<()> {
    let (done, ended) = oneshot::channel();
    thread::spawn(move || {
        for mut line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            line.push(b'\n');
            _ = io::stdout().write_all(&line);
        }
        done.send(())
    });
    ended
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
    let (_name, address) =
        listeners.lines().next().and_then(|line| line.split_once("::")).context("Envoy has no listener")?;
    Ok((address.parse()?, admin))
}

pub async fn admin_page(admin: SocketAddr, page: &str) -> Result<String> {
    let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let reply = client.get(format!("http://{admin}/{page}").parse()?).await?;
    ensure!(reply.status().is_success(), "/{page} answered {}", reply.status());
    Ok(String::from_utf8(reply.collect().await?.to_bytes().into())?)
}
