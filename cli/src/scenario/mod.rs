//! A scenario: traffic, faults over time, and what is expected. It suits any policy, and its times are the policy's.

mod built_in;
mod document;
mod question;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use weirgate_core::policy::PolicyError;

pub use self::built_in::BUILT_IN;
pub use self::document::{Agents, Document, Expect, Fault, FaultKind, Flow, Provider};
pub use self::question::Question;
use crate::yaml;

pub const DEFAULT_SCENARIO: &str = "background-flood";
const MAX_BYTES: usize = 1 << 20;
const MAX_ENTRIES: usize = 100;

#[derive(Debug)]
pub struct Scenario {
    pub name: String,
    pub written: Document,
}

impl Scenario {
    /// For the command line: `name`, if it is that of a built-in scenario or of a file.
    pub fn locate(name: PathBuf) -> Result<PathBuf> {
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        ensure!(built_in(&name).is_some() || name.exists(), "it is neither a file nor one of {names}");
        Ok(name)
    }

    /// A built-in one by its name, or else a file.
    pub fn find(name: &Path) -> Result<Self> {
        if let Some((name, text)) = built_in(name) {
            return Self::parse(name, text.as_bytes());
        }
        yaml::open(name, |text| Self::parse(&name.file_stem().unwrap_or_default().to_string_lossy(), text))
    }

    pub fn built_in() -> Result<Vec<Self>> {
        BUILT_IN.iter().map(|(name, text)| Self::parse(name, text.as_bytes())).collect()
    }

    pub fn parse(name: &str, text: &[u8]) -> Result<Self> {
        ensure!(text.len() <= MAX_BYTES, "a scenario may be at most {} MiB", MAX_BYTES >> 20);
        let value = yaml::parse(text)?;
        ensure!(!value.is_null(), "the scenario is empty; it needs at least `length`, such as `length: 5m`");
        ensure!(value.get("pools").is_none(), "this is a policy, not a scenario; give the policy first");
        let written: Document = serde_path_to_error::deserialize(value).map_err(PolicyError::from)?;
        ensure!(written.traffic().len() <= MAX_ENTRIES, "traffic: give at most {MAX_ENTRIES} entries");
        ensure!(written.faults().len() <= MAX_ENTRIES, "faults: give at most {MAX_ENTRIES} entries");
        Ok(Self { name: name.to_owned(), written })
    }
}

fn built_in(name: &Path) -> Option<(&'static str, &'static str)> {
    let spelled = name.to_string_lossy().to_lowercase().replace([' ', '_'], "-");
    BUILT_IN.into_iter().find(|(name, _)| *name == spelled)
}
