//! `weirgate serve`: runs Envoy with the filter, and follows the policy's file, until a signal ends it.

use std::env;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::path::Path;
use std::pin::pin;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::envoy::{AccessLog, Envoy, Ports, Reloadable};
use crate::module::Module;
use crate::policy_file::PolicyFile;
use crate::reload;

pub async fn serve(
    path: &Path,
    file: &PolicyFile,
    ports: Ports,
    module: &Module,
    log: &AccessLog,
    workers: Option<NonZeroU16>,
) -> Result<()> {
    require_credentials(file)?;
    let mut config = Reloadable::new(file, ports, &module.on_disk()?, log)?;
    let bootstrap = config.bootstrap()?;
    require_free(ports)?;

    let mut stop_signal = pin!(stop_signal()?);
    let mut envoy = tokio::select! {
        biased;
        () = &mut stop_signal => return Ok(()),
        envoy = Envoy::start(&bootstrap, workers) => envoy?,
    };
    reload::require_first_policy(envoy.admin).await?;
    println!("Weirgate is ready at http://{}", envoy.address);
    println!("Metrics are at http://{}/stats/prometheus", envoy.admin);

    let reloading = reload::follow(path, file, &mut config, envoy.admin);
    let status = tokio::select! {
        biased;
        () = stop_signal => return Ok(envoy.stop().await?),
        status = envoy.exited() => status?,
        never = reloading => match never {},
    };
    ensure!(status.success(), "Envoy stopped unexpectedly ({status})");
    Ok(())
}

fn require_credentials(file: &PolicyFile) -> Result<()> {
    for (key, name) in file.secrets() {
        ensure!(
            env::var_os(name).is_some_and(|secret| !secret.is_empty()),
            "{key}: the environment variable {name} is unset or empty; export the key in it"
        );
    }
    Ok(())
}

/// Envoy binds with SO_REUSEPORT, so it would silently share a port that another Envoy has.
fn require_free(ports: Ports) -> Result<()> {
    let bind = |address: SocketAddr, flag: &str| {
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (change it with {flag})"))
    };
    let _held = bind((ports.address, ports.port).into(), "--port or --address")?;
    bind((Ipv4Addr::LOCALHOST, ports.admin_port).into(), "--admin-port")?;
    Ok(())
}

/// Listens from this call on, not from the first poll.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
