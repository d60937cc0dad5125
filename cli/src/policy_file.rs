//! A policy as a user wrote it, in YAML or JSON.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;
use weirgate::Policy;

/// A valid policy, together with the document that the filter will be given.
#[derive(Debug)]
pub struct PolicyFile {
    document: Value,
    policy: Policy,
}

impl PolicyFile {
    pub fn open(path: &Path) -> Result<Self> {
        let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text).map_err(|error| anyhow!("{}: {error:#}{}", path.display(), no_break_space_hint(&text)))
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        // YAML 1.1 would turn a workload called `no` or `on` into a boolean.
        let options = serde_saphyr::options! { strict_booleans: true };
        let document: Value = serde_saphyr::from_reader_with_options(text, options).map_err(|error| {
            let message = error.render_with_formatter(&UserMessageFormatter);
            anyhow!("{}", message.trim_start_matches("error: "))
        })?;
        ensure!(!document.is_null(), "the policy is empty; it needs at least `version: 1` and `pools`");
        Self::new(document)
    }

    fn new(document: Value) -> Result<Self> {
        Ok(Self { policy: Policy::from_value(document.clone())?, document })
    }

    /// The same policy after `change`, checked again.
    pub fn edit(mut self, change: impl FnOnce(&mut Value)) -> Result<Self> {
        change(&mut self.document);
        Self::new(self.document)
    }

    pub fn document(&self) -> &Value {
        &self.document
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }
}

/// Text copied from a web page often has these, and the errors that they cause point elsewhere.
fn no_break_space_hint(text: &[u8]) -> String {
    let line = String::from_utf8_lossy(text).lines().position(|line| line.contains('\u{a0}'));
    line.map(|line| format!("\nhint: line {} has a no-break space; type an ordinary one", line + 1)).unwrap_or_default()
}
