//! Keeps a running Envoy on the policy that its file holds.

use std::convert::Infallible;
use std::future::pending;
use std::net::SocketAddr;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Result, anyhow};
use tokio::signal::unix::Signal;
use weirgate_core::telemetry::Event as AuditEvent;

use super::credentials;
use super::filter::Filter;
use super::state::State;
use super::watch::Watch;
use crate::envoy::Reloadable;
use crate::policy_file::PolicyFile;
use crate::say::say;

pub struct Reloader<'a> {
    pub path: &'a Path,
    pub serving: PolicyFile,
    pub config: Reloadable,
    pub state: &'a State,
    pub filter: &'a Filter,
    pub admin: SocketAddr,
}

impl Reloader<'_> {
    pub async fn follow(&mut self, mut hangups: Signal) -> Infallible {
        // A pipe gives its text only once.
        if !self.path.is_file() {
            return pending().await;
        }
        let (mut watch, mut is_first_look, mut was_rejected) = (Watch::new(self.path), true, false);
        loop {
            let text = tokio::select! {
                text = watch.changed() => text,
                _ = hangups.recv() => {
                    (watch, is_first_look) = (Watch::new(self.path), false);
                    continue;
                }
            };
            let outcome = async { self.reload(&text.map_err(|cause| anyhow!(cause))?).await }.await;
            // The lines after the first quote the file.
            let why = outcome.as_ref().err().map(|error| format!("{error:#}").lines().take(1).collect::<String>());
            if std::mem::replace(&mut was_rejected, why.is_some()) || why.is_some() {
                self.filter.tell_rejection(why.as_deref().unwrap_or_default()).await;
            }
            match outcome {
                Ok(true) => say(&format!("Reloaded {}", self.path.display())),
                Ok(false) if is_first_look => {}
                Ok(false) => say(&format!("{} holds the policy that is already serving", self.path.display())),
                Err(error) => {
                    self.audit_rejection(why.as_deref());
                    say(&format!("error: {error:#}\nThe old policy keeps serving."));
                }
            }
            is_first_look = false;
        }
    }

    /// Returns whether the policy is a new one.
    async fn reload(&mut self, text: &[u8]) -> Result<bool> {
        let file = PolicyFile::parse_named(text, self.path)?;
        if file.document() == self.serving.document() {
            return Ok(false);
        }
        credentials::require(&file)?;
        self.state.open_for(&file)?;
        self.config.publish(&file, self.admin).await?;
        weirgate_config::warnings(file.policy()).iter().for_each(|warning| say(&format!("warning: {warning}")));
        self.serving = file;
        Ok(true)
    }

    /// The filter can audit only a policy that reaches it.
    fn audit_rejection(&self, why: Option<&str>) {
        let event = AuditEvent { event: "policy_rejected", who: Some("serve"), why, ..AuditEvent::default() };
        let name = self.serving.policy().name.as_deref().unwrap_or("weirgate");
        say(&event.line(name, UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64));
    }
}
