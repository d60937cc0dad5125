//! The subcommands, and what each one runs. Their comments are the help, and docs/commands.md is made from them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser};
use clap_complete::Shell;

use crate::check::check;
use crate::drill::{Demo, Drill};
use crate::envoy::{self, AccessLog, Module, Pieces, Ports};
use crate::explain::Explain;
use crate::key::Key;
use crate::module;
use crate::operator::{Override, Status};
use crate::policy_file::PolicyFile;
use crate::serve::Serve;
use crate::simulate::Simulate;
use crate::usage::Usage;

/// Keeps LLM traffic useful when model capacity is scarce.
#[derive(Parser)]
#[command(name = "weirgate", version)]
pub enum Command {
    /// Validate a policy or an envoy.yaml, and warn of what is legal but unwise
    Check {
        /// A YAML or JSON file: a policy, or an Envoy configuration with the filter in it
        policy: PathBuf,
    },
    /// Print a whole envoy.yaml for a policy, or the pieces for a listener or a mesh
    Envoy {
        #[command(flatten)]
        gateway: Gateway,
        #[command(flatten)]
        pieces: Pieces,
    },
    /// Run Envoy with the filter until Ctrl-C, and reload the policy when it changes. Envoy comes from $ENVOY, then PATH, then func-e
    Serve {
        #[command(flatten)]
        gateway: Gateway,
        #[command(flatten)]
        serve: Serve,
    },
    /// Say what would happen to one request on arrival, and why. With no flags, show a table for each class
    Explain(Box<Explain>),
    /// Rehearse an incident: the policy in real Envoy, against simulated providers
    Drill(Drill),
    /// Replay traces or a scenario through the filter's own code, on a fake clock
    Simulate(Simulate),
    /// Play a short drill with chat and agents, and compare Weirgate with no gate
    Demo(Demo),
    /// Show a running gate's pools, queues, overrides, budgets and recent scarcity
    Status(Status),
    /// Change what a running gate does, for a time
    Override(Override),
    /// Sum requests, tokens and cost from decision records
    Usage(Usage),
    /// Make keys
    #[command(subcommand)]
    Key(Key),
    /// Write the filter's module, which this program carries, to a file
    Module {
        #[arg(value_name = "FILE.wasm")]
        file: PathBuf,
    },
    /// Print the policy's JSON Schema, for editors
    Schema,
    /// Print the script that completes this command in a shell
    Completions { shell: Shell },
}

#[derive(Args)]
pub struct Gateway {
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
    /// For a listener of Weirgate's own, which verifies nobody.
    fn load_for_plain_listener(&self) -> Result<PolicyFile> {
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

    fn render(&self, pieces: &Pieces) -> Result<String> {
        if let Some(misuse) = pieces.misuse() {
            clap::Error::raw(ErrorKind::InvalidValue, misuse + "\n").exit();
        }
        let text = if pieces.are_wanted() {
            let file = load(&self.policy)?;
            warn(pieces.warnings(&file));
            pieces.render(&file, &self.module, &self.log)?
        } else {
            envoy::render_logging(&self.load_for_plain_listener()?, self.ports, &self.module, &self.log)?
        };
        if pieces.use_local_module() {
            warn(self.module.advice()?);
        }
        Ok(text)
    }
}

fn load(path: &Path) -> Result<PolicyFile> {
    let file = PolicyFile::open(path)?;
    warn(weirgate_config::warnings(file.policy()));
    Ok(file)
}

fn warn(warnings: impl IntoIterator<Item = String>) {
    warnings.into_iter().for_each(|warning| eprintln!("warning: {warning}"));
}

/// Whether every expectation held.
pub async fn run(command: Command) -> Result<bool> {
    match command {
        Command::Check { policy } => return check(&policy),
        Command::Envoy { gateway, pieces } => io::stdout().write_all(gateway.render(&pieces)?.as_bytes())?,
        Command::Usage(usage) => return usage.run(),
        Command::Key(key) => key.run()?,
        Command::Serve { gateway, serve } => {
            let file = gateway.load_for_plain_listener()?;
            serve.run(&gateway.policy, file, gateway.ports, &gateway.module, &gateway.log).await?;
        }
        Command::Schema => writeln!(io::stdout(), "{:#}", weirgate_config::schema())?,
        Command::Completions { shell } => {
            // The generator panics if its reader goes away.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "weirgate", &mut script);
            io::stdout().write_all(&script)?;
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
