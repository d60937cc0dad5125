//! A configuration whose filter Envoy reads from a file of its own (ECDS), so that the policy can change.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::access_log::AccessLog;
use super::config::{Ports, WHOLE, whole_values};
use super::requirements::{Frame, policy_text};
use super::template::fill;
use crate::module::Module;
use crate::policy_file::PolicyFile;

const FILTER_FILE: &str = "filter.yaml";

pub struct Reloadable {
    frame: Frame,
    values: Value,
    folder: TempDir,
}

impl Reloadable {
    pub fn new(file: &PolicyFile, ports: Ports, module: &Module, log: &AccessLog) -> Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        // Envoy reads the module again with each policy, and the original may have been rebuilt or removed by then.
        let (original, copy) = (module.path()?, folder.path().join("weirgate.wasm"));
        fs::copy(&original, &copy).with_context(|| format!("cannot copy {}", original.display()))?;

        let frame = Frame::of(file)?;
        let mut values = whole_values(file, &frame, ports, &Module::at(copy), log)?;
        values["discovery"] = json!({"path_config_source": {"path": folder.path().join(FILTER_FILE)}});
        let mut config = Self { frame, values, folder };
        config.publish(file)?;
        Ok(config)
    }

    /// The envoy.yaml to start with.
    pub fn bootstrap(&self) -> Result<String> {
        fill(WHOLE, &self.values)
    }

    /// Hands Envoy a policy, unless that needs more than the filter's configuration can give.
    pub fn publish(&mut self, file: &PolicyFile) -> Result<()> {
        self.frame.require_room_for(file)?;
        self.values["policy"] = policy_text(file)?.into();
        let text = fill(include_str!("templates/filter.yaml.j2"), &self.values)?;
        // Envoy watches for a move, not for a write.
        let draft = self.folder.path().join("draft");
        fs::write(&draft, text)
            .and_then(|()| fs::rename(&draft, self.folder.path().join(FILTER_FILE)))
            .with_context(|| format!("cannot write in {}", self.folder.path().display()))
    }
}
