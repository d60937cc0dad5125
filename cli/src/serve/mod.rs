//! `weirgate serve`: runs Envoy with the filter, keeps its spend, and follows the policy's file until a signal ends it.

mod credentials;
mod filter;
mod reload;
mod signals;
pub mod state;
mod stop;
mod watch;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use self::filter::Filter;
use self::reload::Reloader;
use self::signals::Signals;
use self::state::State;
use crate::envoy::{AccessLog, Envoy, Launch, OLD_LISTENERS_LAST, Ports, Reloadable};
use crate::module::Module;
use crate::policy_file::PolicyFile;

#[derive(Args)]
#[group(skip)]
pub struct Serve {
    /// Envoy's worker threads [default: one per CPU]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroU16>,
    /// Where spend is kept [default: a folder of your own for this policy file]
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// The longest wait for running requests at a stop [default: the policy's longest deadline]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    drain: Option<Duration>,
}

impl Serve {
    pub async fn run(
        &self,
        path: &Path,
        file: PolicyFile,
        ports: Ports,
        module: &Module,
        log: &AccessLog,
    ) -> Result<()> {
        credentials::require(&file)?;
        let state = State::start(self.state.as_deref(), path, &file, ports.port)?;
        let variables = state.variables();
        let config = Reloadable::new(&file, ports, &module.on_disk()?, log, state.address, &variables)?;
        require_free(ports)?;
        let (mut signals, hangups) = Signals::listen()?;
        let (bootstrap, drain_time) = (config.bootstrap(), OLD_LISTENERS_LAST.as_secs().to_string());
        let flags = &["--drain-time-s", &drain_time, "--drain-strategy", "immediate"];
        let launch = Launch { variables, flags, records: Some(log.clone()), ..Launch::default() };
        let mut envoy = tokio::select! {
            biased;
            () = signals.stop() => return Ok(()),
            envoy = Envoy::start_with(&bootstrap, self.workers, launch) => envoy?,
        };
        config.require_first_policy(envoy.admin).await?;
        println!("Weirgate is ready at http://{}", envoy.address);
        println!("Metrics are at http://{}/stats/prometheus", envoy.admin);

        let filter = Filter::new(envoy.address, &state.token);
        let mut reloader = Reloader { path, serving: file, config, state: &state, filter: &filter, admin: envoy.admin };
        tokio::select! {
            biased;
            () = signals.stop() => {}
            status = envoy.exited() => {
                let status = status?;
                ensure!(status.success(), "Envoy stopped unexpectedly ({status})");
                return state.save();
            }
            never = reloader.follow(hangups) => match never {},
        }
        let limit = self.drain.unwrap_or_else(|| reloader.serving.policy().longest_deadline().into());
        stop::drain(&mut envoy, &filter, limit, &mut signals).await;
        envoy.stop().await?;
        state.save()
    }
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
