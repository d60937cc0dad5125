//! The ways in which a trace may spell its times.

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use super::column::{Column, Unit};
use super::number::Mark;

/// `None` marks a date whose order is never in doubt.
const DATES: [(&str, Option<TimeHint>); 15] = [
    ("%Y-%m-%d ", None),
    ("%Y/%m/%d ", None),
    ("%Y.%m.%d ", None),
    ("%d.%m.%Y ", None),
    ("%d %b %Y ", None),
    ("%d-%b-%Y ", None),
    ("%d/%b/%Y:", None),
    ("%b %d, %Y ", None),
    ("%a, %d %b %Y ", None),
    ("%d/%m/%Y ", Some(TimeHint::DayFirst)),
    ("%d/%m/%y ", Some(TimeHint::DayFirst)),
    ("%d-%m-%Y ", Some(TimeHint::DayFirst)),
    ("%m/%d/%Y ", Some(TimeHint::MonthFirst)),
    ("%m/%d/%y ", Some(TimeHint::MonthFirst)),
    ("%m-%d-%Y ", Some(TimeHint::MonthFirst)),
];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p", "%H:%M", "%I:%M %p"];
const ZONES: [&str; 5] = ["", " UTC", " GMT", " %z", " %:z"];
/// In seconds since 1970: from 2001 to 2096. A number in this range, in some unit, is taken for a Unix time.
const UNIX_TIMES: std::ops::Range<f64> = 1e9..4e9;

/// The value of `time=`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum TimeHint {
    S,
    Ms,
    Us,
    Ns,
    /// As spreadsheets count dates.
    Days,
    DayFirst,
    MonthFirst,
}

impl TimeHint {
    fn unit(self) -> Option<Unit> {
        match self {
            Self::S => Some(Unit::Seconds),
            Self::Ms => Some(Unit::Millis),
            Self::Us => Some(Unit::Micros),
            Self::Ns => Some(Unit::Nanos),
            Self::Days => Some(Unit::Days),
            Self::DayFirst | Self::MonthFirst => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Spelling {
    Iso,
    Pattern(String),
    /// `is_assumed` if only the format's custom says so, and a fraction would show the custom to be broken.
    Count {
        unit: Unit,
        is_unix: bool,
        is_assumed: bool,
    },
}

const UNKNOWN_UNIT: &str = "its unit is unknown; end the column's name in `_s` or `_ms`, or write `,time=s` or \
                            `,time=ms` after the file's name (`,time=days` for a spreadsheet's dates)";

impl Spelling {
    /// Those that fit a trace's first time. `input` is its column of input tokens, whose name shows the format.
    pub fn fitting(
        text: &str,
        column: &Column,
        input: Option<&Column>,
        hint: Option<TimeHint>,
        mark: Mark,
    ) -> Result<Vec<Self>> {
        if let Ok(number) = mark.read(text) {
            return Self::counting(number, hint.and_then(TimeHint::unit).or(column.unit), input).map(|it| vec![it]);
        }
        if Self::Iso.nanos(text, mark).is_ok() {
            return Ok(vec![Self::Iso]);
        }
        let dates = DATES.iter().filter(|(_, order)| order.is_none() || hint.is_none() || *order == hint);
        let patterns = dates.flat_map(|(date, _)| CLOCKS.map(|clock| ZONES.map(|zone| [date, clock, zone].concat())));
        let fitting: Vec<_> = patterns.flatten().map(Self::Pattern).filter(|it| it.nanos(text, mark).is_ok()).collect();
        ensure!(!fitting.is_empty(), "that is not a time; write it as 2026-03-10T12:00:00.250Z, or as a number");
        Ok(fitting)
    }

    fn counting(number: f64, stated: Option<Unit>, input: Option<&Column>) -> Result<Self> {
        let is_unix = |unit: &Unit| UNIX_TIMES.contains(&(number * unit.nanos() / 1e9));
        let unix = [Unit::Seconds, Unit::Millis, Unit::Micros, Unit::Nanos].into_iter().find(is_unix);
        let (unit, is_assumed) = match (stated.or(unix), input.map(|column| column.name)) {
            (Some(unit), _) => (unit, false),
            // BurstGPT and Vidur.
            (None, Some("requesttokens" | "numprefilltokens")) => (Unit::Seconds, false),
            // Mooncake, which others imitate with fractions of a second.
            (None, Some("inputlength")) => (Unit::Millis, true),
            _ => bail!(UNKNOWN_UNIT),
        };
        Ok(Self::Count { unit, is_unix: is_unix(&unit), is_assumed })
    }

    pub fn is_dated(&self) -> bool {
        !matches!(self, Self::Count { is_unix: false, .. })
    }

    /// Rounded to a microsecond, which is all that a Unix time keeps as a float. With no zone, a time is in UTC.
    pub fn nanos(&self, text: &str, mark: Mark) -> Result<i128> {
        let (civil, offset) = match self {
            Self::Count { unit, is_assumed, .. } => {
                let number = mark.read(text)?;
                ensure!(!is_assumed || number.fract() == 0.0, UNKNOWN_UNIT);
                // Spreadsheets keep ten decimals of a day, which is about 10 µs.
                let step = if *unit == Unit::Days { 1e6 } else { 1e3 };
                return Ok(i128::from((number * (unit.nanos() / step)).round() as i64) * step as i128);
            }
            Self::Iso => {
                let pieces = Pieces::parse(text).ok().context("that is not a time like those above it")?;
                let time = pieces.time().context("it has no time of day")?;
                (pieces.date().to_datetime(time), pieces.to_numeric_offset())
            }
            Self::Pattern(pattern) => {
                let parts = strtime::parse(pattern, text).and_then(|it| Ok((it.to_datetime()?, it.offset())));
                // `%Y` would also take a year of two digits.
                parts
                    .ok()
                    .filter(|(civil, _)| civil.year() >= 1000)
                    .context("that is not a time like those above it")?
            }
        };
        Ok((offset.unwrap_or(Offset::UTC).to_timestamp(civil)?.as_nanosecond() + 500).div_euclid(1000) * 1000)
    }
}
