//! Keeps a running Envoy on the policy that its file holds.

use std::convert::Infallible;
use std::future::pending;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use weirgate_core::telemetry::Event as AuditEvent;

use crate::envoy::{Reloadable, admin_page};
use crate::policy_file::PolicyFile;
use crate::watch::Watch;

const VERDICT_LIMIT: Duration = Duration::from_secs(60);
const VERDICT_POLL: Duration = Duration::from_millis(10);

/// Envoy starts also without a filter that it has rejected, and then fails every request.
pub async fn require_first_policy(admin: SocketAddr) -> Result<()> {
    ensure!(Verdicts::read(admin).await?.accepted > 0, "Envoy did not start the filter; its own message is above");
    Ok(())
}

pub async fn follow(path: &Path, first: &PolicyFile, config: &mut Reloadable, admin: SocketAddr) -> Infallible {
    // A pipe gives its text only once.
    if !path.is_file() {
        return pending().await;
    }
    let (mut watch, mut serving) = (Watch::new(path), first.document().clone());
    let mut is_first_look = true;
    loop {
        let text = watch.changed().await.map_err(|cause| anyhow!(cause));
        let outcome = async {
            let file = PolicyFile::parse_named(&text?, path)?;
            if *file.document() != serving {
                reload(&file, config, admin).await?;
                weirgate_config::warnings(file.policy()).iter().for_each(|warning| say(&format!("warning: {warning}")));
                say(&format!("Reloaded {}", path.display()));
                serving = file.document().clone();
            } else if !is_first_look {
                say(&format!("{} holds the policy that is already serving", path.display()));
            }
            anyhow::Ok(())
        };
        if let Err(error) = outcome.await {
            audit_rejection(first.policy().name.as_deref().unwrap_or("weirgate"), &error);
            say(&format!("error: {error:#}\nThe old policy keeps serving."));
        }
        is_first_look = false;
    }
}

/// Unlike `eprintln!`, this survives a reader that has gone.
fn say(message: &str) {
    _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}

/// The filter can audit only a policy that reaches it.
fn audit_rejection(policy: &str, error: &anyhow::Error) {
    // The lines after the first quote the file.
    let why = format!("{error:#}");
    let event =
        AuditEvent { event: "policy_rejected", who: Some("serve"), why: why.lines().next(), ..AuditEvent::default() };
    say(&event.line(policy, UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64));
}

async fn reload(file: &PolicyFile, config: &mut Reloadable, admin: SocketAddr) -> Result<()> {
    let before = Verdicts::read(admin).await?;
    config.publish(file)?;
    let judged = async {
        loop {
            match Verdicts::read(admin).await {
                Ok(after) if after != before => return after,
                _ => sleep(VERDICT_POLL).await,
            }
        }
    };
    let after = timeout(VERDICT_LIMIT, judged).await.context("Envoy has not read the new policy")?;
    ensure!(after.accepted > before.accepted, "Envoy rejected the policy; its own message is above");
    Ok(())
}

/// How many of the filter's configurations Envoy has judged.
#[derive(PartialEq)]
struct Verdicts {
    accepted: u64,
    refused: u64,
}

impl Verdicts {
    async fn read(admin: SocketAddr) -> Result<Self> {
        let page = admin_page(admin, "stats?format=json&type=Counters&filter=extension_config_discovery").await;
        let page: Value = serde_json::from_str(&page.context("cannot ask Envoy")?)?;
        let count = |ending: &str| -> u64 {
            let stats = page["stats"].as_array().into_iter().flatten();
            let named = stats.filter(|stat| stat["name"].as_str().is_some_and(|name| name.ends_with(ending)));
            named.filter_map(|stat| stat["value"].as_u64()).sum()
        };
        Ok(Self { accepted: count(".update_success"), refused: count(".update_rejected") + count(".update_failure") })
    }
}
