//! Finds the header and the cells of a CSV file.

use anyhow::{Result, anyhow, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord};

use super::cells::{BadLine, Cells, Visit, quoted};
use super::column::{Column, Role};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// Titles and export details may stand above the header.
const HEADER_WITHIN_LINES: usize = 30;

pub struct Table<'a> {
    pub separator: u8,
    header_line: usize,
    header: StringRecord,
    /// With their places in a row.
    columns: Vec<(usize, Column)>,
    /// What follows the header.
    body: &'a str,
}

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

impl<'a> Table<'a> {
    /// The header is the line that names the most columns, under any separator.
    pub fn find(text: &'a str) -> Result<Self> {
        let (mut best, mut body) = (None::<Self>, text);
        for (line, header_line) in text.split_inclusive('\n').zip(1..=HEADER_WITHIN_LINES) {
            body = &body[line.len()..];
            for separator in SEPARATORS {
                let Some(Ok(header)) = reader(line, separator).records().next() else { continue };
                let columns = header.iter().enumerate().filter_map(|(at, title)| Some((at, Column::titled(title)?)));
                let table = Self { separator, header_line, columns: columns.collect(), header, body };
                if table.columns.len() > best.as_ref().map_or(0, |best| best.columns.len()) {
                    best = Some(table);
                }
            }
        }
        let Some(table) = best else {
            bail!(
                "line 1: no header is here or in the next lines; name the columns, as in \
                 `timestamp,input_tokens,output_tokens`, or write one JSON object on each line"
            );
        };
        table.check_header().map_err(|cause| BadLine { line: table.header_line, cause }.into_error())?;
        Ok(table)
    }

    fn check_header(&self) -> Result<()> {
        let has = |role| self.columns.iter().any(|(_, column)| column.role == role);
        for (role, usual) in Role::REQUIRED {
            if !(has(role) || role == Role::Time && has(Role::Date)) {
                let titles: Vec<_> = self.header.iter().take(12).map(quoted).collect();
                bail!("no column is called `{usual}` or the like; there are {}", titles.join(", "));
            }
        }
        for (index, (_, column)) in self.columns.iter().enumerate() {
            let is_twin = |other: &Column| (other.name, other.unit) == (column.name, column.unit);
            ensure!(
                !self.columns[..index].iter().any(|(_, other)| is_twin(other)),
                "two columns are called {}; remove one",
                quoted(&column.title)
            );
        }
        Ok(())
    }

    pub fn each(&self, visit: &mut Visit) -> Result<(), BadLine> {
        let (mut reader, mut record) = (reader(self.body, self.separator), StringRecord::new());
        loop {
            let from = reader.position().clone();
            // The reader passes over empty lines, and counts from before them.
            let rest = &self.body[from.byte() as usize..];
            let line = self.header_line + from.line() as usize + rest.bytes().take_while(|it| *it == b'\n').count();
            let bad = |cause| BadLine { line, cause };
            if !reader.read_record(&mut record).map_err(|error| bad(error.into()))? {
                return Ok(());
            }
            let raw = rest[..(reader.position().byte() - from.byte()) as usize].trim();
            if raw.contains('\n') && raw.matches('"').count() % 2 == 1 {
                return Err(bad(anyhow!("a quote opens here and is never closed")));
            }
            if self.is_filler(&record, raw) {
                continue;
            }
            self.check_width(&record).map_err(bad)?;
            let mut cells = Cells::of_line(line);
            self.columns.iter().for_each(|(at, column)| cells.offer(column, record[*at].into()));
            if visit(&cells).map_err(bad)?.is_break() {
                return Ok(());
            }
        }
    }

    /// A header comes again where files were joined.
    fn is_filler(&self, record: &StringRecord, raw: &str) -> bool {
        let is_header = record.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&self.header);
        is_header || record.iter().all(|cell| cell.trim().is_empty()) || raw.starts_with("# ") || raw == "```"
    }

    fn check_width(&self, record: &StringRecord) -> Result<()> {
        let needed = self.columns.last().map_or(0, |(at, _)| at + 1);
        let has_extra = record.iter().skip(self.header.len()).any(|cell| !cell.trim().is_empty());
        ensure!(
            record.len() >= needed && !has_extra,
            "the header has {} cells, and this line has {}",
            self.header.len(),
            record.len()
        );
        Ok(())
    }
}
