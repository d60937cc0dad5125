//! What a policy asks of the Envoy around the filter.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use weirgate_core::policy::Secret;
use weirgate_core::printable::escaped;
use weirgate_core::secrets::route_of;

use super::access_log::AccessLog;
use super::cluster::{Cluster, clusters};
use crate::policy_file::PolicyFile;

/// Envoy buffers each read before the filter sees it, so its limit is a few large reads above the filter's.
const BUFFER_HEADROOM_BYTES: u64 = 16 << 20;
const LARGEST_HTTP2_WINDOW_BYTES: u64 = i32::MAX as u64;
const IDLE_HEADROOM_SECONDS: u64 = 10;

/// What Envoy takes for each queued byte behind two hops, and for all else.
const MEMORY_PER_QUEUED_BYTE: f64 = 2.5;
const OTHER_MEMORY_MIB: u64 = 384;

#[derive(Clone, Debug, Serialize)]
pub struct Frame {
    /// The policy's own, under which its state is kept.
    pub name: Option<String>,
    /// `None` for a cluster that the policy only names.
    pub clusters: BTreeMap<String, Option<Cluster>>,
    /// Environment variables.
    pub credentials: BTreeSet<String>,
    /// By the path under which the filter asks for each.
    pub key_files: BTreeMap<String, String>,
    pub buffer_bytes: u64,
    pub idle_seconds: u64,
    /// With every queue full.
    pub memory_mib: u64,
    pub has_front: bool,
    pub verified_caller: Option<String>,
}

impl Frame {
    pub fn of(file: &PolicyFile) -> Result<Self> {
        let policy = file.policy();
        Ok(Self {
            name: policy.name.as_deref().map(str::to_owned),
            clusters: clusters(policy)?,
            credentials: file.variables().into_values().map(str::to_owned).collect(),
            key_files: policy.secrets().filter_map(Secret::file).map(|path| (route_of(path), path.into())).collect(),
            memory_mib: (((policy.max_queued_bytes() as f64 * MEMORY_PER_QUEUED_BYTE) as u64) >> 20) + OTHER_MEMORY_MIB,
            buffer_bytes: policy.max_body_bytes.saturating_add(BUFFER_HEADROOM_BYTES).min(LARGEST_HTTP2_WINDOW_BYTES),
            idle_seconds: policy.longest_deadline().as_secs() + IDLE_HEADROOM_SECONDS,
            has_front: policy.has_retries(),
            verified_caller: policy.identity_attribute().map(header_format),
        })
    }

    pub fn needs_roots(&self) -> bool {
        self.clusters.values().flatten().any(|cluster| cluster.is_tls && cluster.certificates.ca.is_none())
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
