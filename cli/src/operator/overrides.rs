//! `weirgate override`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use http::Method;
use jiff::Timestamp;
use weirgate_core::printable::json_line;

use super::action::Action;
use super::answers::{self, Granted, Overrides};
use super::client::Connection;
use super::{printable, tables};

#[derive(Args, Debug)]
pub struct Override {
    #[command(subcommand)]
    order: Order,
    /// Print the gate's answer as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, Subcommand)]
enum Order {
    #[command(flatten)]
    Make(Action),
    /// Show the overrides and escalations that are in force
    List,
    /// End an override now
    Lift {
        /// As `weirgate override list` shows it
        #[arg(value_parser = id)]
        id: String,
    },
}

/// It becomes part of a path.
fn id(text: &str) -> Result<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    ensure!(is_plain && !text.is_empty(), "take it from `weirgate override list`");
    Ok(text.into())
}

impl Override {
    pub async fn run(&self) -> Result<()> {
        let client = self.connection.open()?;
        let answer = match &self.order {
            Order::Make(action) => client.call(Method::POST, "overrides", Some(&action.body())).await?,
            Order::List => client.call(Method::GET, "overrides", None).await?,
            Order::Lift { id } => client.call(Method::DELETE, &format!("overrides/{id}"), None).await?,
        };
        let text = match self.order {
            _ if self.json => json_line(&answer),
            Order::Make(_) => tables::overrides(&[answers::read(&answer)?], Timestamp::now()),
            Order::List => tables::overrides(&answers::read::<Overrides>(&answer)?.overrides, Timestamp::now()),
            Order::Lift { .. } => {
                let lifted: Granted = answers::read(&answer)?;
                printable::line(&format!("Lifted: {}", tables::action(&lifted)))
            }
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}
