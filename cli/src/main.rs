//! The `weirgate` command. Exit status: 0 good, 1 failed, 2 bad usage.

use std::io::{self, Write};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};
use weirgate_cli::drill::{Demo, Drill};
use weirgate_cli::envoy::{self, AccessLog, Module, Ports};
use weirgate_cli::explain::Explain;
use weirgate_cli::module;
use weirgate_cli::operator::{Override, Status};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::serve::serve;
use weirgate_cli::simulate::Simulate;

/// Keeps LLM traffic useful when model capacity is scarce.
#[derive(Parser)]
#[command(name = "weirgate", version)]
enum Command {
    /// Validate a policy, and warn of what is legal but unwise
    Check {
        /// A YAML or JSON file
        policy: PathBuf,
    },
    /// Print a whole envoy.yaml for a policy
    Envoy(Gateway),
    /// Run Envoy with the filter until Ctrl-C. Envoy comes from $ENVOY, then PATH, then func-e
    Serve {
        #[command(flatten)]
        gateway: Gateway,
        /// Envoy's worker threads [default: one per CPU]
        #[arg(long, value_name = "N")]
        workers: Option<NonZeroU16>,
    },
    /// Say what would happen to one request and why, or with no request to each class
    Explain(Box<Explain>),
    /// Rehearse an incident: the policy in real Envoy, against simulated providers
    Drill(Drill),
    /// Replay traces or a scenario through the filter's own code, on a fake clock
    Simulate(Simulate),
    /// Play a short drill of the example policy
    Demo(Demo),
    /// Show a running gate's pools, queues, overrides, budgets and recent scarcity
    Status(Status),
    /// Change what a running gate does, for a time
    Override(Override),
    /// Write the filter's module, which this program carries, to a file
    Module {
        #[arg(value_name = "FILE.wasm")]
        file: PathBuf,
    },
}

#[derive(Args)]
struct Gateway {
    /// A YAML or JSON file
    policy: PathBuf,
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    module: Module,
    #[command(flatten)]
    log: AccessLog,
}

impl Gateway {
    fn load_policy(&self) -> Result<PolicyFile> {
        let file = load(&self.policy)?;
        for (key, needs) in [("jwt_claim", "Envoy's jwt_authn filter"), ("mtls", "a TLS listener")] {
            if !file.document()["identity"]["tenant"][key].is_null() {
                eprintln!(
                    "warning: identity.tenant.{key}: every caller is refused until you add {needs} \
                     to the output of `weirgate envoy`"
                );
            }
        }
        Ok(file)
    }
}

fn load(path: &Path) -> Result<PolicyFile> {
    let file = PolicyFile::open(path)?;
    for warning in file.policy().warnings() {
        eprintln!("warning: {warning}");
    }
    Ok(file)
}

/// Whether every expectation held.
async fn run(command: Command) -> Result<bool> {
    match command {
        Command::Check { policy } => {
            load(&policy)?;
            writeln!(io::stdout(), "{} is valid", policy.display())?;
        }
        Command::Envoy(gateway) => {
            let config = envoy::render_logging(&gateway.load_policy()?, gateway.ports, &gateway.module, &gateway.log)?;
            if let Some(advice) = gateway.module.advice()? {
                eprintln!("warning: {advice}");
            }
            io::stdout().write_all(config.as_bytes())?;
        }
        Command::Serve { gateway, workers } => {
            serve(&gateway.load_policy()?, gateway.ports, &gateway.module, &gateway.log, workers).await?;
        }
        Command::Explain(explain) => write!(io::stdout(), "{}", explain.run(&load(&explain.policy)?)?)?,
        Command::Drill(drill) => return drill.run().await,
        Command::Simulate(simulate) => return simulate.run(),
        Command::Demo(demo) => return demo.run().await,
        Command::Status(status) => status.run().await?,
        Command::Override(order) => order.run().await?,
        Command::Module { file } => module::write(&file)?,
    }
    Ok(true)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
