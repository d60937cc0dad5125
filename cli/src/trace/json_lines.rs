//! Finds the cells of a file with one JSON object on each line.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use anyhow::{Result, anyhow};
use serde_json::value::RawValue;

use super::cells::{BadLine, Cells, Visit};
use super::column::{Column, Role};

/// In an access log, the filter's decision record may stand under this key.
const RECORD: &str = "weirgate";
/// Logs of providers' replies keep their token counts under this one.
const USAGE: &str = "usage";
const MAX_REMEMBERED_KEYS: usize = 10_000;

type Object<'a> = BTreeMap<String, &'a RawValue>;

pub fn is_remark(line: &str) -> bool {
    let line = line.trim();
    // Envoy logs a dash for a request that has no record.
    ["", "-"].contains(&line) || ["#", "//", "```"].iter().any(|sign| line.starts_with(sign))
}

pub fn each(text: &str, visit: &mut Visit) -> Result<(), BadLine> {
    let mut columns = HashMap::new();
    for (text, line) in text.lines().zip(1..).filter(|(text, _)| !is_remark(text)) {
        if visit_line(text, line, &mut columns, visit).map_err(|cause| BadLine { line, cause })?.is_break() {
            break;
        }
    }
    Ok(())
}

fn visit_line(
    text: &str,
    line: usize,
    columns: &mut HashMap<String, Option<Column>>,
    visit: &mut Visit,
) -> Result<ControlFlow<()>> {
    let outer = object(text.trim_start_matches('\u{feff}'))?;
    // A mesh's log holds the record as a string.
    let [record, usage] = [RECORD, USAGE].map(|key| scalar(outer.get(key)?).filter(|text| text.starts_with('{')));
    let (record, usage) = (record.as_deref().map(object).transpose()?, usage.as_deref().map(object).transpose()?);
    let inner = record.iter().chain(&usage).flatten();

    if columns.len() > MAX_REMEMBERED_KEYS {
        columns.clear();
    }
    for (key, _) in inner.clone().chain(&outer) {
        if !columns.contains_key(key) {
            columns.insert(key.clone(), Column::titled(key));
        }
    }
    let known = |(key, value): (&String, &&'_ RawValue)| Some((columns[key].as_ref()?, scalar(value)?.into_owned()));
    // Beside a decision record, the other fields are Envoy's own, and only the time means the same.
    let beside = outer.iter().filter_map(known).filter(|(column, _)| record.is_none() || column.role == Role::Time);
    let mut cells = Cells::of_line(line);
    inner.filter_map(known).chain(beside).for_each(|(column, text)| cells.offer(column, text.into()));
    visit(&cells)
}

fn object(text: &str) -> Result<Object<'_>> {
    serde_json::from_str(text).map_err(|error| {
        // The library's message could quote the line, which may hold a prompt.
        let cause = match error.classify() {
            serde_json::error::Category::Eof => "it ends too soon".into(),
            serde_json::error::Category::Data => "it is another kind of value".into(),
            _ => format!("see column {}", error.column()),
        };
        anyhow!("it is not one whole JSON object: {cause}")
    })
}

fn scalar(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str::<String>(value.get()).ok().map(Cow::Owned),
        b'n' => None,
        _ => Some(value.get().into()),
    }
}
