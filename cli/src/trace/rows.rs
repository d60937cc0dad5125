//! Gives cells their meaning, under the one way of spelling times and numbers that fits the whole file.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::cells::{BadLine, Cells, flag, name, quoted};
use super::column::{Column, Role, Unit};
use super::conversations::{self, Clues};
use super::layout::Layout;
use super::number::Mark;
use super::row::{DAY, MAX_PERIOD, MAX_ROWS, MAX_TOKENS, Sender};
use super::source::Source;
use super::time::Spelling;
use super::totals::Total;
use crate::traffic::hash;

const MINUTE_NS: i128 = 60_000_000_000;

#[derive(Debug, PartialEq)]
pub struct ParsedRow {
    pub line: usize,
    pub at_ns: i128,
    pub sender: Arc<Sender>,
    pub input_tokens: u32,
    /// `None` if it got no answer.
    pub output_tokens: Option<u32>,
    pub question: Option<u64>,
    pub clues: Clues,
    pub first_output: Option<Duration>,
    pub duration: Option<Duration>,
    pub was_unanswered: bool,
    /// Set if the row gives a number of requests. Its tokens are then those of each.
    pub total: Option<Total>,
}

impl ParsedRow {
    pub fn order(&self) -> impl Ord + '_ {
        (
            self.at_ns,
            self.input_tokens,
            self.output_tokens,
            &self.sender,
            self.first_output,
            self.duration,
            self.question,
            &self.clues,
            self.total,
        )
    }
}

#[derive(Default)]
pub struct Sheet {
    pub entries: Vec<ParsedRow>,
    pub is_dated: bool,
    /// Lines that are no model calls.
    pub skipped: Vec<usize>,
}

struct Reading<'a> {
    source: &'a Source,
    mark: Mark,
    spelling: Spelling,
}

pub fn read(layout: &Layout, source: &Source) -> Result<Sheet> {
    let marks = match (source.decimal, layout) {
        (Some(mark), _) => vec![mark],
        (None, Layout::Table(table)) if table.separator != b',' => vec![Mark::Point, Mark::Comma],
        (None, _) => vec![Mark::Point],
    };
    let (mut chosen, mut failures) = (None::<(Reading, Sheet)>, Vec::new());
    for mark in marks {
        let spellings = spellings(layout, source, mark).map_err(|failure| failures.push(failure)).unwrap_or_default();
        for reading in spellings.into_iter().map(|spelling| Reading { source, mark, spelling }) {
            match (reading.sheet(layout), &chosen) {
                (Err(failure), _) => failures.push(failure),
                (Ok(sheet), None) => chosen = Some((reading, sheet)),
                (Ok(sheet), Some((first, kept))) => require_same(layout, kept, &sheet, first.mark == mark)?,
            }
        }
    }
    // The reading that came furthest is the likeliest to be the one meant.
    match (chosen, failures.into_iter().rev().max_by_key(|failure| failure.line)) {
        (Some((_, sheet)), _) => Ok(sheet),
        (None, Some(failure)) => Err(failure.into_error()),
        (None, None) => bail!("it has no requests: no line has `input_tokens`, `output_tokens` or the like"),
    }
}

/// Those that fit the first request.
fn spellings(layout: &Layout, source: &Source, mark: Mark) -> Result<Vec<Spelling>, BadLine> {
    let mut fitting = Vec::new();
    layout.each(&mut |cells| {
        if !is_request(cells) {
            return Ok(ControlFlow::Continue(()));
        }
        let input = cells.column(Role::Input);
        fitting = time(cells, |text, column| Spelling::fitting(text, column, input, source.time, mark))?;
        Ok(ControlFlow::Break(()))
    })?;
    Ok(fitting)
}

/// Within one day, the order of day and month changes no gap between requests.
fn require_same(layout: &Layout, one: &Sheet, other: &Sheet, has_same_mark: bool) -> Result<()> {
    let meaning = |sheet: &Sheet, index: usize| {
        let it = &sheet.entries[index];
        (it.at_ns - sheet.entries[0].at_ns, it.input_tokens, it.output_tokens, it.first_output, it.duration, it.total)
    };
    let Some(index) = (0..one.entries.len()).find(|index| meaning(one, *index) != meaning(other, *index)) else {
        return Ok(());
    };
    let doubt = |cells: &Cells| {
        if has_same_mark {
            return time(cells, |_, _| {
                bail!(
                    "day or month could come first; write `,time=day-first` or `,time=month-first` after the file's name"
                )
            });
        }
        let roles = [Role::Time, Role::Requests, Role::Input, Role::Output, Role::FirstOutput, Role::Duration];
        let is_doubtful = |text: &&str| Mark::Point.plain(text) != Mark::Comma.plain(text);
        let cell = roles.into_iter().filter_map(|role| cells.text(role)).find(is_doubtful);
        bail!(
            "{} could have decimals or thousands; write `,decimal=point` or `,decimal=comma` after the file's name",
            cell.map_or("a number in this file".into(), quoted)
        )
    };
    let line = one.entries[index].line;
    let mut visit = |cells: &Cells| if cells.line == line { doubt(cells) } else { Ok(ControlFlow::Continue(())) };
    layout.each(&mut visit).map_err(BadLine::into_error)
}

fn is_request(cells: &Cells) -> bool {
    let is_nothing = |role| cells.text(role).is_none_or(|text| text.chars().all(|it| "0.,".contains(it)));
    let is_empty_period = cells.column(Role::Requests).is_some()
        && [Role::Requests, Role::Input, Role::Output].into_iter().all(is_nothing);
    cells.text(Role::Input).or(cells.text(Role::Output)).is_some()
        && !is_empty_period
        && !has_action(cells, &["passed", "answered", "internal"])
}

/// By a decision record. Other logs have words of their own for an outcome.
fn has_failed(cells: &Cells) -> bool {
    cells.text(Role::Action).and(cells.text(Role::Outcome)).is_some_and(|it| !it.eq_ignore_ascii_case("success"))
}

fn has_action(cells: &Cells, actions: &[&str]) -> bool {
    cells.text(Role::Action).is_some_and(|own| actions.iter().any(|action| own.eq_ignore_ascii_case(action)))
}

fn time_role(cells: &Cells) -> Role {
    if cells.column(Role::Time).is_some() { Role::Time } else { Role::Date }
}

/// Whether it is written as a date with no time of day.
fn is_day(text: &str) -> bool {
    let is_number = [Mark::Point, Mark::Comma].iter().any(|mark| mark.read(text).is_ok());
    !is_number && !text.contains(':') && text.matches(['-', '/', '.', ' ']).count() == 2
}

fn from_midnight(text: &str) -> Cow<'_, str> {
    if is_day(text) { format!("{text} 00:00:00").into() } else { text.into() }
}

/// The date may have a column of its own.
fn time<T>(cells: &Cells, read: impl FnOnce(&str, &Column) -> Result<T>) -> Result<T> {
    let role = time_role(cells);
    let whole = |text: &str, column: &Column| {
        if is_day(text) {
            ensure!(
                cells.column(Role::Requests).is_some(),
                "it has no time of day; if the row is a day's total, add a column `requests` with their number"
            );
            return read(&from_midnight(text), column);
        }
        let is_clock = role == Role::Time && text.find(':').is_some_and(|at| at <= 2);
        let date = cells.text(Role::Date).filter(|_| is_clock);
        read(&date.map_or(Cow::Borrowed(text), |date| format!("{date} {text}").into()), column)
    };
    cells.read(role, whole)?.context("it has no `timestamp` or the like")
}

impl Reading<'_> {
    fn sheet(&self, layout: &Layout) -> Result<Sheet, BadLine> {
        let mut sheet = Sheet { is_dated: self.spelling.is_dated(), ..Sheet::default() };
        let (mut senders, mut calls, mut are_periods) = (HashSet::new(), 0, true);
        layout.each(&mut |cells| {
            ensure!(sheet.entries.len() + sheet.skipped.len() < MAX_ROWS, "a trace may have {MAX_ROWS} rows; split it");
            if is_request(cells) {
                let entry = self.entry(cells, &mut senders)?;
                calls += entry.total.map_or(1, |total| total.requests as usize);
                ensure!(calls <= MAX_ROWS, "the totals up to here are over {MAX_ROWS} requests; export a shorter time");
                are_periods = are_periods && entry.total.is_none() && self.is_whole_minutes(cells, entry.at_ns);
                sheet.entries.push(entry);
            } else {
                sheet.skipped.push(cells.line);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        match sheet.entries.first().filter(|_| are_periods) {
            Some(first) => Err(BadLine {
                line: first.line,
                cause: anyhow!(
                    "each row starts and ends on a whole minute, so it is a total; add a column `requests` with \
                     their number"
                ),
            }),
            None => Ok(sheet),
        }
    }

    fn is_whole_minutes(&self, cells: &Cells, at_ns: i128) -> bool {
        let is_later_minute = |end| end > at_ns && end % MINUTE_NS == 0;
        self.spelling.is_dated()
            && at_ns % MINUTE_NS == 0
            && self.end(cells).ok().flatten().is_some_and(is_later_minute)
    }

    fn end(&self, cells: &Cells) -> Result<Option<i128>> {
        cells.read(Role::End, |text, _| self.spelling.nanos(&from_midnight(text), self.mark))
    }

    /// `None` if the file has no column for it.
    fn requests(&self, cells: &Cells) -> Result<Option<u32>> {
        let Some(column) = cells.column(Role::Requests) else { return Ok(None) };
        let requests = cells.read(Role::Requests, |text, _| self.count(text, MAX_ROWS as u64))?;
        let requests = requests.filter(|requests| *requests > 0);
        Ok(Some(requests.with_context(|| format!("it has tokens, but no {}", quoted(&column.title)))? as u32))
    }

    /// The time that a row of totals covers.
    fn period(&self, cells: &Cells, at_ns: i128, requests: u32) -> Result<Duration> {
        if let Some(period) = self.source.period {
            return Ok(period);
        }
        match self.end(cells)? {
            Some(end) => (u64::try_from(end - at_ns).ok().map(Duration::from_nanos))
                .filter(|period| *period <= MAX_PERIOD)
                .context("its end must be within 31 days after its start"),
            None if cells.text(time_role(cells)).is_some_and(is_day) => Ok(DAY),
            None if requests == 1 => Ok(Duration::ZERO),
            None => bail!(
                "it is a total of {requests} requests, but does not say over what time; write `,period=1h` or the \
                 like after the file's name"
            ),
        }
    }

    fn entry(&self, cells: &Cells, senders: &mut HashSet<Arc<Sender>>) -> Result<ParsedRow> {
        let at_ns = time(cells, |text, _| self.spelling.nanos(text, self.mark))?;
        let requests = self.requests(cells)?;
        let calls = u64::from(requests.unwrap_or(1));
        let tokens = |role| cells.read(role, |text, _| self.count(text, calls * u64::from(MAX_TOKENS)));
        let uncached = tokens(Role::Input)?.context("it has no `input_tokens` or the like")?;
        let input_tokens = uncached + tokens(Role::CacheRead)?.unwrap_or(0) + tokens(Role::CacheWrite)?.unwrap_or(0);
        // What such a request shows of output and time is not a provider's.
        let was_unanswered = has_action(cells, &["refused", "abandoned"]) || has_failed(cells);
        let sender = self.sender(cells)?;
        let was_relieved = has_action(
            cells,
            &["cached", "capped,cached", "translated,cached", "capped,translated,cached", "deferred"],
        );
        let output_tokens =
            if sender.embeds == Some(true) { Some(0) } else { tokens(Role::Output)?.filter(|_| !was_relieved) };
        let output_tokens = output_tokens.filter(|_| !was_unanswered);
        // The times in a row of totals could be sums or averages.
        let is_timed = output_tokens.is_some() && !was_relieved && calls == 1;
        let (first_output, duration) = if is_timed { self.timing(cells)? } else { (None, None) };
        let total = requests.map(|requests| {
            let [spare_input, spare_output] =
                [input_tokens, output_tokens.unwrap_or(0)].map(|all| (all % calls) as u32);
            self.period(cells, at_ns, requests).map(|period| Total { requests, period, spare_input, spare_output })
        });

        let sender = senders.get(&sender).cloned().unwrap_or_else(|| {
            let sender = Arc::new(sender);
            senders.insert(sender.clone());
            sender
        });
        Ok(ParsedRow {
            line: cells.line,
            at_ns,
            sender,
            input_tokens: (input_tokens / calls) as u32,
            output_tokens: output_tokens.map(|all| (all / calls) as u32),
            question: cells.text(Role::Question).map(hash),
            clues: Clues {
                conversation: cells.text(Role::Conversation).map(hash),
                blocks: cells.text(Role::Blocks).map(conversations::blocks).unwrap_or_default(),
                cached: tokens(Role::CacheRead)?.or(tokens(Role::Cached)?).map(|all| (all / calls) as u32),
            },
            first_output,
            duration,
            was_unanswered,
            total: total.transpose()?,
        })
    }

    /// The provider's times to the first output and to the end.
    fn timing(&self, cells: &Cells) -> Result<(Option<Duration>, Option<Duration>)> {
        let span = |role| cells.read(role, |text, column| self.span(text, column));
        let (first, mut end) = (span(Role::FirstOutput)?, span(Role::Duration)?);
        if let Some((first, early)) = first.zip(end).filter(|(first, end)| first > end) {
            // Some count a generation's time from its first output.
            let is_generation = cells.column(Role::Duration).is_some_and(|column| column.name == "generationtime");
            ensure!(is_generation, "its first output, at {first:?}, is after its end, at {early:?}");
            end = Some(first + early);
        }
        let waited = span(Role::Dispatch)?.unwrap_or_default();
        Ok((first, end.map(|end| end.saturating_sub(waited).max(first.unwrap_or_default()))))
    }

    fn sender(&self, cells: &Cells) -> Result<Sender> {
        let given = &self.source.sender;
        let named = |role, given: &Option<String>| match given {
            Some(_) => Ok(given.clone()),
            None => cells.read(role, |text, _| name(text)),
        };
        let flagged = |role, given: Option<bool>| match given {
            Some(_) => Ok(given),
            None => cells.read(role, |text, _| flag(text)),
        };
        Ok(Sender {
            class: named(Role::Class, &given.class)?,
            tenant: named(Role::Tenant, &given.tenant)?,
            workload: named(Role::Workload, &given.workload)?,
            model: named(Role::Model, &given.model)?,
            streams: flagged(Role::Streams, None)?,
            respond_async: flagged(Role::RespondAsync, given.respond_async)?,
            embeds: flagged(Role::Embeds, given.embeds)?,
        })
    }

    fn count(&self, text: &str, most: u64) -> Result<u64> {
        let count = self.mark.read(text)?;
        ensure!(count.fract() == 0.0, "that is not a whole number");
        ensure!((0.0..=most as f64).contains(&count), "it must be from 0 to {most}");
        Ok(count as u64)
    }

    fn span(&self, text: &str, column: &Column) -> Result<Duration> {
        // BurstGPT's.
        let unit = column.unit.or((column.name == "elapsedtime").then_some(Unit::Seconds));
        let span = match (self.mark.read(text), unit) {
            (Ok(number), Some(unit)) => Duration::try_from_secs_f64((number * unit.nanos() / 1e3).round() / 1e6).ok(),
            (Ok(_), None) => bail!("its unit is unknown; end the column's name in `_ms` or `_s`"),
            (Err(_), _) => Some(
                humantime::parse_duration(&text.replace(',', "."))
                    .map_err(|_| anyhow!("that is neither a number nor a time such as 250ms"))?,
            ),
        };
        span.filter(|span| *span <= DAY).context("it must be from 0 to 24 hours")
    }
}
