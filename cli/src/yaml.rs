//! The YAML and JSON files that users write.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use serde_saphyr::UserMessageFormatter;

/// Errors start with the file's name.
pub fn open<T>(path: &Path, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    read(&text).map_err(|error| blame(path, &text, &error))
}

pub fn blame(path: &Path, text: &[u8], error: &anyhow::Error) -> anyhow::Error {
    anyhow!("{}: {error:#}{}", path.display(), no_break_space_hint(text))
}

pub fn parse(text: &[u8]) -> Result<Value> {
    // YAML 1.1 would turn a workload called `no` or `on` into a boolean.
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_reader_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&UserMessageFormatter);
        anyhow!("{}", message.trim_start_matches("error: "))
    })
}

/// Text copied from a web page often has these, and the errors that they cause point elsewhere.
fn no_break_space_hint(text: &[u8]) -> String {
    let line = String::from_utf8_lossy(text).lines().position(|line| line.contains('\u{a0}'));
    line.map(|line| format!("\nhint: line {} has a no-break space; type an ordinary one", line + 1)).unwrap_or_default()
}
