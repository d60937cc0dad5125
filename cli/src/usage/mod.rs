//! `weirgate usage`: who spent what, from decision records.

mod log;
mod output;
mod record;
mod totals;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::civil::Date;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};

use self::output::Format;
use self::totals::{Field, Totals};

#[derive(Args)]
pub struct Usage {
    /// Files with decision records in them, plain or gzipped; `-` is standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// What gets a row of its own; several may be given, as in tenant,model
    #[arg(long, value_delimiter = ',', default_value = "tenant", ignore_case = true)]
    by: Vec<Field>,
    /// Only this month, in UTC, such as 2026-11
    #[arg(long, value_name = "YYYY-MM", value_parser = month, conflicts_with_all = ["since", "until"])]
    month: Option<Date>,
    /// Only requests that came at or after this date or time, in UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only requests that came before it
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

fn month(text: &str) -> Result<Date> {
    format!("{text}-01").parse().ok().context("write it as 2026-11")
}

fn time(text: &str) -> Result<Timestamp> {
    let pieces = Pieces::parse(text).ok().context("write it as 2026-11-01 or 2026-11-01T08:00:00Z")?;
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Ok(pieces.to_numeric_offset().unwrap_or(Offset::UTC).to_timestamp(civil)?)
}

impl Usage {
    fn period(&self) -> Result<std::ops::Range<Timestamp>> {
        let Some(first) = self.month else {
            let period = self.since.unwrap_or(Timestamp::MIN)..self.until.unwrap_or(Timestamp::MAX);
            ensure!(!period.is_empty(), "--until must be later than --since; its own day is not included");
            return Ok(period);
        };
        Ok(Offset::UTC.to_timestamp(first.into())?..Offset::UTC.to_timestamp(first.checked_add(1.month())?.into())?)
    }

    /// Returns whether every record could be read.
    pub fn run(&self) -> Result<bool> {
        let (period, mut totals) = (self.period()?, Totals::by(&self.by));
        let (mut seen, mut has_records, mut has_text, mut is_whole) = (HashSet::new(), false, false, true);
        // Two patterns of a shell may match one file.
        for path in self.logs.iter().filter(|path| seen.insert(path.canonicalize().unwrap_or(path.to_path_buf()))) {
            let read = log::read(path, &mut |record| {
                has_records = true;
                if period.contains(&record.start_time) { totals.add(&record) } else { Ok(()) }
            });
            let read = read.with_context(|| format!("cannot read {}", path.display()))?;
            has_text |= read.has_text;
            if let Some((line, cause)) = read.first_damaged {
                let count = read.damaged;
                eprintln!("error: {}: line {line}: {cause}; {count} such left out of the totals", path.display());
                is_whole = false;
            }
        }
        ensure!(
            has_records || !has_text,
            "no line holds a decision record; give the access log, with one JSON record on each line"
        );
        io::stdout().write_all(&output::render(&totals, self.format)?)?;
        Ok(is_whole)
    }
}
