//! What a policy asks of the Envoy around the filter.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use weirgate_core::printable::escaped;

use super::access_log::AccessLog;
use super::cluster::{Cluster, clusters};
use crate::policy_file::PolicyFile;

/// Envoy buffers each read before the filter sees it, so its limit is a few large reads above the filter's.
const BUFFER_HEADROOM_BYTES: u64 = 16 << 20;
const LARGEST_HTTP2_WINDOW_BYTES: u64 = i32::MAX as u64;
const IDLE_HEADROOM_SECONDS: u64 = 10;

#[derive(Debug, Serialize)]
pub struct Frame {
    /// The policy's own, under which its state is kept.
    pub name: Option<String>,
    /// `None` for a cluster that the policy only names.
    clusters: BTreeMap<String, Option<Cluster>>,
    credentials: BTreeSet<String>,
    buffer_bytes: u64,
    idle_seconds: u64,
    pub has_front: bool,
    verified_caller: Option<String>,
}

impl Frame {
    pub fn of(file: &PolicyFile) -> Result<Self> {
        let policy = file.policy();
        Ok(Self {
            name: policy.name.as_deref().map(str::to_owned),
            clusters: clusters(policy)?,
            credentials: file.secrets().map(|(_, variable)| variable.to_owned()).collect(),
            buffer_bytes: policy.max_body_bytes.saturating_add(BUFFER_HEADROOM_BYTES).min(LARGEST_HTTP2_WINDOW_BYTES),
            idle_seconds: policy.longest_deadline().as_secs() + IDLE_HEADROOM_SECONDS,
            has_front: policy.has_retries(),
            verified_caller: policy.identity_attribute().map(header_format),
        })
    }

    pub fn needs_roots(&self) -> bool {
        self.clusters.values().flatten().any(|cluster| cluster.is_tls && cluster.certificates.ca.is_none())
    }

    /// Fails unless an Envoy that was set up for this frame can give another policy its whole effect.
    pub fn require_room_for(&self, file: &PolicyFile) -> Result<()> {
        let next = Self::of(file)?;
        let mut causes = Vec::new();
        let pools = file.policy().pools.iter().map(|pool| (format!("pools.{}", pool.name), &*pool.cluster));
        for (key, cluster) in pools.chain(file.policy().services().map(|it| (it.key.into(), it.cluster.as_str()))) {
            if self.clusters.get(cluster) != next.clusters.get(cluster) {
                causes.push(format!("{key} has a new `url` or `cluster`"));
            }
        }
        let new_secrets = file.secrets().filter(|(_, variable)| !self.credentials.contains(*variable));
        causes.extend(new_secrets.map(|(key, _)| format!("{key} is a new variable")));
        causes.dedup();
        let has_new_identity = next.verified_caller.is_some() && next.verified_caller != self.verified_caller;
        let others = [
            (next.name != self.name, "`name` has changed, so slots and spend would be forgotten"),
            (next.buffer_bytes > self.buffer_bytes, "`max_body_bytes` is larger than at the start"),
            (next.idle_seconds > self.idle_seconds, "a `deadline` is longer than any at the start"),
            (next.has_front && !self.has_front, "a first `retry` takes a front hop"),
            (self.has_front && has_new_identity, "`identity` has a source that the front hop does not pass on"),
        ];
        causes.extend(others.into_iter().filter(|(holds, _)| *holds).map(|(_, cause)| cause.to_owned()));
        ensure!(causes.is_empty(), "the change needs a restart: {}", causes.join("; "));
        Ok(())
    }

    /// What the templates need to know, for an Envoy that has nothing else in it.
    pub fn values(&self, log: &AccessLog) -> Result<Value> {
        Ok(json!({
            "frame": self,
            "log": log.values()?,
            "labels": weirgate_core::telemetry::metrics::METRIC_LABELS,
            "stem": "weirgate",
            "gate": "weirgate-gate",
            "cluster_prefix": "",
            "is_guest": false,
            "discovery": null,
        }))
    }
}

/// The policy as JSON that a YAML block can hold. YAML would break its lines at some characters, and refuses others.
pub fn policy_text(file: &PolicyFile) -> Result<String> {
    Ok(escaped(serde_json::to_string_pretty(file.document())?))
}

/// An attribute of Envoy's as a header's value. The steps after the first two are keys of maps, and may hold any text.
fn header_format(attribute: &[String]) -> String {
    let (fields, keys) = attribute.split_at(attribute.len().min(2));
    let escaped = |key: &String| key.chars().map(|letter| format!("\\U{:08x}", u32::from(letter))).collect::<String>();
    let is_plain = |key: &String| key.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-:/".contains(letter));
    let keys: String =
        keys.iter().map(|key| format!("['{}']", if is_plain(key) { key.clone() } else { escaped(key) })).collect();
    format!("%CEL({}{keys})%", fields.join("."))
}
