//! The YAML and JSON files that users write.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, UserMessageFormatter};

use crate::text;

const MAX_BYTES: usize = 64 << 20;
/// Keys, values, lists and maps. An alias counts as all that it stands for.
const MAX_NODES: usize = 2_000_000;
/// A list or a map has an event at each end.
const MAX_EVENTS: usize = 4 * MAX_NODES;
const MAX_DEPTH: usize = 64;

/// Errors start with the file's name.
pub fn open<T>(path: &Path, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    read(&text).map_err(|error| blame(path, &text, &error))
}

pub fn blame(path: &Path, text: &[u8], error: &anyhow::Error) -> anyhow::Error {
    anyhow!("{}: {error:#}{}", path.display(), no_break_space_hint(text))
}

pub fn parse(bytes: &[u8]) -> Result<Value> {
    // YAML 1.1 would turn a workload called `no` or `on` into a boolean.
    read(bytes, true)
}

/// Envoy takes `no` and `on` for booleans, also in an inline policy.
pub fn parse_as_envoy_does(bytes: &[u8]) -> Result<Value> {
    read(bytes, false)
}

fn read(bytes: &[u8], strict_booleans: bool) -> Result<Value> {
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB, which is the most that is read", MAX_BYTES >> 20);
    // Thousands of tenants may share one anchor, so only what the aliases add up to is limited.
    let options = serde_saphyr::options! {
        strict_booleans: strict_booleans,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_NODES,
            max_events: MAX_EVENTS,
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_BYTES,
            max_aliases: MAX_NODES,
            max_anchors: MAX_NODES,
            max_merge_keys: MAX_NODES,
            max_recorded_anchor_events: MAX_EVENTS,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_EVENTS },
    };
    serde_saphyr::from_str_with_options(&text::decode(bytes)?, options).map_err(|error| {
        let message = broken_limit(&error).unwrap_or_else(|| error.render_with_formatter(&UserMessageFormatter));
        anyhow!("{}", message.trim_start_matches("error: "))
    })
}

fn broken_limit(error: &Error) -> Option<String> {
    match error.without_snippet() {
        Error::AliasError { error, .. } => broken_limit(error),
        Error::Budget { breach: BudgetBreach::Depth { .. }, location } => {
            Some(format!("line {}: it is nested over {MAX_DEPTH} levels deep", location.line()))
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => Some(format!(
            "it is too large: with its aliases written out, a file may have {MAX_NODES} keys and values, and {} MiB \
             of text",
            MAX_BYTES >> 20
        )),
        _ => None,
    }
}

/// Text copied from a web page often has these, and the errors that they cause point elsewhere.
fn no_break_space_hint(text: &[u8]) -> String {
    let line = String::from_utf8_lossy(text).lines().position(|line| line.contains('\u{a0}'));
    line.map(|line| format!("\nhint: line {} has a no-break space; type an ordinary one", line + 1)).unwrap_or_default()
}
