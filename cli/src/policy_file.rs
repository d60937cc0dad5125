//! A policy as a user wrote it, in YAML or JSON.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use weirgate_core::policy::Policy;

use crate::yaml;

/// A valid policy, together with the document that the filter will be given.
#[derive(Clone, Debug)]
pub struct PolicyFile {
    document: Value,
    policy: Policy,
}

impl PolicyFile {
    pub fn open(path: &Path) -> Result<Self> {
        yaml::open(path, Self::parse)
    }

    /// For text that has been read from `path` already.
    pub fn parse_named(text: &[u8], path: &Path) -> Result<Self> {
        Self::parse(text).map_err(|error| yaml::blame(path, text, &error))
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let document = yaml::parse(text)?;
        ensure!(!document.is_null(), "the policy is empty; it needs at least `version: 1` and `pools`");
        Self::new(document)
    }

    pub fn new(document: Value) -> Result<Self> {
        Ok(Self { policy: weirgate_config::from_value(document.clone())?, document })
    }

    /// The same policy after `change`, checked again.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) -> Result<Self> {
        let mut document = self.document.clone();
        change(&mut document);
        Self::new(document)
    }

    /// Each key that names an environment variable, with that name.
    pub fn variables(&self) -> BTreeMap<&str, &str> {
        self.policy.secrets().filter_map(|secret| Some((secret.key.as_str(), secret.variable()?))).collect()
    }

    pub fn document(&self) -> &Value {
        &self.document
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }
}
