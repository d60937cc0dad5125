//! A policy as a user wrote it, in YAML or JSON.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use weirgate::Policy;

/// A valid policy, together with the document that the filter will be given.
#[derive(Debug)]
pub struct PolicyFile {
    document: Value,
    policy: Policy,
}

impl PolicyFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::read(file).with_context(|| path.display().to_string())
    }

    pub fn read(text: impl Read) -> Result<Self> {
        // YAML 1.1 would turn a workload called `no` or `on` into a boolean.
        let options = serde_saphyr::options! { strict_booleans: true };
        let document: Value = serde_saphyr::from_reader_with_options(text, options)?;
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
