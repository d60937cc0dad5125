//! Where Envoy writes the decision records.

use std::fs::File;
use std::io::{self, Write};
use std::path::{self, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};

#[derive(Args, Clone, Debug)]
pub struct AccessLog {
    /// Append each request's decision record to this file [default: stdout]
    #[arg(long = "access-log", id = "access_log", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Write no decision records
    #[arg(long = "no-access-log", id = "no_access_log", conflicts_with = "access_log")]
    is_off: bool,
}

impl AccessLog {
    pub const NONE: Self = Self { file: None, is_off: true };

    pub fn to(file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), is_off: false }
    }

    /// For a record that has not come through Envoy's access log. `line` has its end.
    pub(super) fn append(&self, line: &[u8]) -> io::Result<()> {
        match &self.file {
            _ if self.is_off => Ok(()),
            Some(file) => File::options().append(true).create(true).open(file)?.write_all(line),
            None => io::stdout().write_all(line),
        }
    }

    /// What the templates need to know.
    pub(super) fn values(&self) -> Result<Value> {
        let file = self.file.as_ref().map(path::absolute).transpose()?;
        let file = file.as_ref().map(|file| file.to_str().context("the access log's path is not UTF-8")).transpose()?;
        Ok(json!({"is_on": !self.is_off, "file": file}))
    }
}
