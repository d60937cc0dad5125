//! Recorded traffic, from CSV or JSON Lines.
//!
//! `table` and `json_lines` find each line's cells, and `rows` gives them a meaning. Where dates or numbers can
//! be spelled in several ways, the whole file is read in each, and it is ambiguous only if two readings differ.

mod cells;
mod column;
mod conversations;
mod json_lines;
mod layout;
mod number;
mod row;
mod rows;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod time;
mod totals;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use self::conversations::Conversations;
pub use self::row::{DAY, MAX_PERIOD, MAX_ROWS, MAX_TOKENS, Row, Sender};
use self::rows::ParsedRow;
pub use self::source::Source;

const MAX_BYTES: u64 = 1 << 30;
const MAX_LINE_BYTES: usize = 1 << 20;
const MAX_SPAN_DAYS: u64 = 400;

#[derive(Debug, PartialEq)]
pub struct Trace {
    pub path: PathBuf,
    /// When the first request came, as the time since 1970. `None` if times count from some other moment.
    pub start: Option<Duration>,
    /// In order of arrival, and never empty.
    pub rows: Vec<Row>,
    /// What was left out or filled in.
    pub notes: Vec<String>,
}

impl Trace {
    pub fn open(source: &Source) -> Result<Self> {
        let (path, mut bytes) = (source.path.display(), Vec::new());
        File::open(&source.path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {path}"))?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{path}: it is larger than 1 GiB; split it");
        Self::parse(&bytes, source).with_context(|| path.to_string())
    }

    fn parse(bytes: &[u8], source: &Source) -> Result<Self> {
        let text = crate::text::decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        if let Some(index) = text.lines().position(|line| line.len() > MAX_LINE_BYTES) {
            bail!("line {}: it is longer than 1 MiB; a trace has one request on each line", index + 1);
        }
        let rows::Sheet { mut entries, is_dated, skipped } = rows::read(&layout::Layout::of(&text)?, source)?;
        // The whole row decides, so that the order of a file's lines does not.
        entries.sort_by(|one, other| one.order().cmp(&other.order()));
        let first = entries.first().context("it has no requests")?.at_ns;
        check_span(&entries)?;

        let mut notes = Vec::new();
        if let Some(line) = skipped.first() {
            notes.push(format!("{} with no token counts, from line {line} on: left out", rows_of(skipped.len())));
        }
        let unanswered = entries.iter().filter(|entry| entry.output_tokens.is_none()).count();
        if unanswered > 0 {
            notes.push(format!(
                "{} with no whole answer: given the median output of the same class",
                rows_of(unanswered)
            ));
        }
        let totals = || entries.iter().filter_map(|entry| entry.total).filter(|total| total.requests > 1);
        if let Some(period) = totals().map(|total| total.period).max() {
            notes.push(format!(
                "{} with totals: played as {} calls of average size, at random times within {}. Real traffic has \
                 higher peaks",
                rows_of(totals().count()),
                totals().map(|total| total.requests).sum::<u32>(),
                humantime::format_duration(period)
            ));
        }
        let usual = UsualOutput::of(&entries)?;
        let mut conversations = Conversations::default();
        let mut row = |entry: &ParsedRow| Row {
            turn: conversations.place(&entry.sender, &entry.clues, entry.input_tokens, entry.output_tokens),
            line: entry.line,
            at: Duration::from_nanos((entry.at_ns - first) as u64),
            output_tokens: entry.output_tokens.unwrap_or_else(|| usual.of_class(&entry.sender.class)),
            sender: entry.sender.clone(),
            input_tokens: entry.input_tokens,
            question: entry.question,
            first_output: entry.first_output,
            duration: entry.duration,
            was_unanswered: entry.was_unanswered,
        };
        let mut rows = totals::spread(entries.into_iter().map(|entry| (row(&entry), entry.total)));
        let lead = rows.first().map_or(Duration::ZERO, |row| row.at);
        rows.iter_mut().for_each(|row| row.at -= lead);
        let start = u64::try_from(first).ok().filter(|_| is_dated).map(|first| Duration::from_nanos(first) + lead);
        Ok(Self { path: source.path.clone(), start, rows, notes })
    }

    /// From the first request to the last.
    pub fn span(&self) -> Duration {
        self.rows.last().map_or(Duration::ZERO, |row| row.at)
    }
}

fn rows_of(count: usize) -> String {
    if count == 1 { "1 row".into() } else { format!("{count} rows") }
}

/// Blames whichever end lies further from the middle.
fn check_span(sorted: &[ParsedRow]) -> Result<()> {
    let [first, .., last] = sorted else { return Ok(()) };
    let middle = sorted[sorted.len() / 2].at_ns;
    let (odd, other) = if middle - first.at_ns > last.at_ns - middle { (first, last) } else { (last, first) };
    let days = (last.at_ns - first.at_ns) as u128 / DAY.as_nanos();
    ensure!(
        days < MAX_SPAN_DAYS.into(),
        "line {}: its time is {days} days from that of line {}, and a trace must span under {MAX_SPAN_DAYS}",
        odd.line,
        other.line
    );
    Ok(())
}

/// Median lengths, for requests that got no answer when they were recorded.
struct UsualOutput {
    by_class: BTreeMap<Option<String>, u32>,
    overall: u32,
}

impl UsualOutput {
    fn of(entries: &[ParsedRow]) -> Result<Self> {
        let median = |mut lengths: Vec<u32>| {
            lengths.sort_unstable();
            lengths.get(lengths.len() / 2).copied().unwrap_or(0)
        };
        let mut lengths = BTreeMap::<_, Vec<u32>>::new();
        for entry in entries.iter().filter(|entry| entry.sender.embeds != Some(true)) {
            if let Some(tokens) = entry.output_tokens {
                lengths.entry(&entry.sender.class).or_default().push(tokens);
            }
        }
        ensure!(
            !lengths.is_empty() || entries.iter().all(|entry| entry.output_tokens.is_some()),
            "no request has output tokens, so the length of answers is unknown"
        );
        Ok(Self {
            overall: median(lengths.values().flatten().copied().collect()),
            by_class: lengths.into_iter().map(|(class, lengths)| (class.clone(), median(lengths))).collect(),
        })
    }

    fn of_class(&self, class: &Option<String>) -> u32 {
        self.by_class.get(class).copied().unwrap_or(self.overall)
    }
}
