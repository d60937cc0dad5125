//! Checks that every key that a policy names can be read.

use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use weirgate_core::policy::Source;

use crate::policy_file::PolicyFile;

pub fn require(file: &PolicyFile) -> Result<()> {
    for secret in file.policy().secrets() {
        let key = &secret.key;
        match &secret.source {
            Source::Variable(name) => ensure!(
                env::var_os(name).is_some_and(|secret| !secret.is_empty()),
                "{key}: the environment variable {name} is unset or empty; export the key in it"
            ),
            // The path is not repeated, since it may be a key that was pasted there.
            Source::File(path) | Source::ServiceAccountFile(path) => {
                let bytes = fs::read(path).with_context(|| format!("{key}: cannot read the file"))?;
                secret.source.key_in(&bytes).map_err(|why| anyhow!("{key}: the file holds no key: {why}"))?;
            }
        }
    }
    Ok(())
}
