//! Reads recorded traffic from a CSV file.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::civil::DateTime;
use serde::Deserialize;
use weirgate_cli::traffic::{Call, Caller};

const MAX_ROWS: usize = 1_000_000;
const MAX_TOKENS: u32 = 1_000_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Row {
    #[serde(rename = "TIMESTAMP")]
    at: DateTime,
    context_tokens: u32,
    generated_tokens: u32,
}

/// The file's calls, timed from its earliest and `speed` times as fast.
pub fn read(file: &Path, caller: Caller, speed: f64) -> Result<Vec<Call>> {
    let mut reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(file)?;
    let rows: Vec<Row> = reader.deserialize().take(MAX_ROWS + 1).collect::<Result<_, _>>()?;
    ensure!(rows.len() <= MAX_ROWS, "it has more than {MAX_ROWS} rows");
    let first = rows.iter().map(|row| row.at).min().context("it has no rows")?;
    let caller = Arc::new(caller);
    let call = |Row { at, context_tokens, generated_tokens }| {
        ensure!(context_tokens.max(generated_tokens) <= MAX_TOKENS, "the row at {at} has over {MAX_TOKENS} tokens");
        let at = at.duration_since(first).unsigned_abs().div_f64(speed);
        Ok(Call { at, input_tokens: context_tokens, ..Call::new(caller.clone(), generated_tokens.max(1)) })
    };
    rows.into_iter().map(call).collect()
}
