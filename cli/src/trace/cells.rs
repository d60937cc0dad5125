//! The cells of one line, whatever the file's format.

use std::borrow::Cow;
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail, ensure};
use unicode_normalization::UnicodeNormalization;

use super::column::{Column, ROLES, Role};

/// As the filter takes, and records.
pub const MAX_NAME_BYTES: usize = 512;

pub fn flag(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" => Ok(false),
        _ => bail!("that is neither true nor false"),
    }
}

/// A name travels in a header.
pub fn name(text: &str) -> Result<String> {
    ensure!(!text.contains(char::is_control), "a name cannot hold a line break or another control character");
    ensure!(text.len() <= MAX_NAME_BYTES, "a name may have {MAX_NAME_BYTES} bytes");
    Ok(if text.is_ascii() { text.to_owned() } else { text.nfc().collect() })
}

/// Exports and Envoy's access log write these where there is no value.
const BLANKS: [&str; 4] = ["", "-", "null", "n/a"];

pub type Visit<'a> = dyn FnMut(&Cells) -> Result<ControlFlow<()>> + 'a;

#[derive(Debug)]
pub struct BadLine {
    pub line: usize,
    pub cause: anyhow::Error,
}

impl BadLine {
    pub fn into_error(self) -> anyhow::Error {
        self.cause.context(format!("line {}", self.line))
    }
}

#[derive(Default)]
pub struct Cells<'a> {
    pub line: usize,
    by_role: [Option<(&'a Column, Cow<'a, str>)>; ROLES],
}

impl<'a> Cells<'a> {
    pub fn of_line(line: usize) -> Self {
        Self { line, ..Self::default() }
    }

    /// Keeps the cell unless a column with a better name has its role.
    pub fn offer(&mut self, column: &'a Column, text: Cow<'a, str>) {
        let place = &mut self.by_role[column.role as usize];
        if place.as_ref().is_none_or(|(held, _)| column.precedence() < held.precedence()) {
            *place = Some((column, text));
        }
    }

    pub fn column(&self, role: Role) -> Option<&Column> {
        self.by_role[role as usize].as_ref().map(|(column, _)| *column)
    }

    pub fn text(&self, role: Role) -> Option<&str> {
        let text = self.by_role[role as usize].as_ref()?.1.trim();
        (!BLANKS.iter().any(|blank| text.eq_ignore_ascii_case(blank))).then_some(text)
    }

    /// An error names the column and shows the cell.
    pub fn read<T>(&self, role: Role, read: impl FnOnce(&str, &Column) -> Result<T>) -> Result<Option<T>> {
        let Some((text, column)) = self.text(role).zip(self.column(role)) else { return Ok(None) };
        read(text, column).map(Some).with_context(|| format!("{} is {}", quoted(&column.title), quoted(text)))
    }
}

/// Short, and with nothing that a terminal would obey.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    let start: String = text.chars().take(SHOWN).collect();
    format!("`{}{}`", start.escape_debug(), if start.len() < text.len() { "…" } else { "" })
}
