//! The cells of one line, whatever the file's format.

use std::borrow::Cow;
use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};

use super::column::{Column, ROLES, Role};
use super::json_lines;
use super::table::Table;

/// Exports and Envoy's access log write these where there is no value.
const BLANKS: [&str; 4] = ["", "-", "null", "n/a"];

pub enum Layout<'a> {
    Table(Table<'a>),
    JsonLines(&'a str),
}

pub type Visit<'a> = dyn FnMut(&Cells) -> Result<ControlFlow<()>> + 'a;

impl<'a> Layout<'a> {
    pub fn of(text: &'a str) -> Result<Self> {
        let start = text.trim_start();
        ensure!(!start.is_empty(), "it is empty");
        let is_array = start.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
        ensure!(!is_array, "it is one JSON array; write one object on each line, as `jq -c '.[]'` does");
        if text.lines().find(|line| !json_lines::is_remark(line)).is_some_and(|it| it.trim_start().starts_with('{')) {
            return Ok(Self::JsonLines(text));
        }
        Table::find(text).map(Self::Table)
    }

    /// Visits the lines that hold a request, in the file's order.
    pub fn each(&self, visit: &mut Visit) -> Result<(), BadLine> {
        match self {
            Self::Table(table) => table.each(visit),
            Self::JsonLines(text) => json_lines::each(text, visit),
        }
    }
}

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
