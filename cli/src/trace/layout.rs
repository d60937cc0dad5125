//! Whether a file is a table or has one JSON object on each line.

use anyhow::{Result, ensure};

use super::cells::{BadLine, Visit};
use super::json_lines;
use super::table::Table;

pub enum Layout<'a> {
    Table(Table<'a>),
    JsonLines(&'a str),
}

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
