//! Files from which Envoy takes parts of its configuration while it runs.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::admin::admin_total;

const VERDICT_LIMIT: Duration = Duration::from_secs(60);
const VERDICT_POLL: Duration = Duration::from_millis(10);
const WARMING: &str = r"^(cluster_manager\.warming_clusters|listener_manager\.total_listeners_warming)$";

#[derive(Clone, Copy)]
pub enum Kind {
    Clusters,
    Routes,
    Listeners,
    Filter,
}

impl Kind {
    /// How its statistics begin, and the type of its resources.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Kind::Clusters => (r"cluster_manager\.cds", "cluster.v3.Cluster"),
            Kind::Routes => (r"http\.weirgate\.rds\.[^.]+", "route.v3.RouteConfiguration"),
            Kind::Listeners => (r"listener_manager\.lds", "listener.v3.Listener"),
            Kind::Filter => (r"extension_config_discovery\..*", "core.v3.TypedExtensionConfig"),
        }
    }

    /// The text of a file with these resources.
    pub fn file_of(self, resources: impl IntoIterator<Item = Value>) -> String {
        let typed = |mut resource: Value| {
            resource["@type"] = format!("type.googleapis.com/envoy.config.{}", self.names().1).into();
            resource
        };
        weirgate_core::printable::json_line(&json!({"resources": resources.into_iter().map(typed).collect::<Value>()}))
    }

    /// How many files Envoy has accepted, and how many it has judged.
    pub async fn verdicts(self, admin: SocketAddr) -> Result<(u64, u64)> {
        let count = async |which| admin_total(admin, &format!(r"^{}\.update_({which})$", self.names().0)).await;
        let judged = count("success|rejected|failure").await.context("cannot ask Envoy")?;
        Ok((count("success").await?, judged))
    }
}

pub struct Discovery {
    folder: TempDir,
    written: BTreeMap<String, String>,
}

impl Discovery {
    pub fn new() -> Result<Discovery> {
        Ok(Discovery {
            folder: tempfile::tempdir().context("cannot make a temporary folder")?,
            written: BTreeMap::new(),
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn source(&self, name: &str) -> Value {
        json!({"path_config_source": {"path": self.path(name)}})
    }

    /// For a file that Envoy does not follow, or not yet.
    pub fn write(&mut self, name: &str, text: String) -> Result<()> {
        // Envoy watches for a move, not for a write.
        let draft = self.path("draft");
        fs::write(&draft, &text)
            .and_then(|()| fs::rename(&draft, self.path(name)))
            .with_context(|| format!("cannot write in {}", self.folder.path().display()))?;
        self.written.insert(name.into(), text);
        Ok(())
    }

    /// Returns once Envoy uses it.
    pub async fn offer(&mut self, kind: Kind, name: &str, text: String, admin: SocketAddr) -> Result<()> {
        if self.written.get(name) == Some(&text) {
            return Ok(());
        }
        let (accepted, judged) = kind.verdicts(admin).await?;
        self.write(name, text)?;
        let is_accepted = async {
            loop {
                if let Ok(after) = kind.verdicts(admin).await
                    && after.1 > judged
                    && admin_total(admin, WARMING).await.is_ok_and(|count| count == 0)
                {
                    return after.0 > accepted;
                }
                sleep(VERDICT_POLL).await;
            }
        };
        let text = self.written.remove(name).unwrap_or_default();
        let is_accepted = timeout(VERDICT_LIMIT, is_accepted).await.context("Envoy has not read the new policy")?;
        ensure!(is_accepted, "Envoy rejected the policy; its own message is above");
        self.written.insert(name.into(), text);
        Ok(())
    }
}
