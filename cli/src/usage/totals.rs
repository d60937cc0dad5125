//! The sums, one row for each value of the chosen fields.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use jiff::tz::Offset;
use weirgate_core::Money;

use super::record::Record;

const MAX_ROWS: usize = 2_000_000;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Field {
    Tenant,
    Key,
    /// The one that answered
    Model,
    Class,
    /// In UTC
    Day,
}

impl Field {
    pub fn name(self) -> String {
        self.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
    }

    fn of(self, record: &Record) -> Option<String> {
        match self {
            Field::Tenant => Some(record.tenant.clone()),
            Field::Key => record.key.clone(),
            Field::Model => record.served_by.as_ref().or(record.model.as_ref()).cloned(),
            Field::Class => record.class.clone(),
            Field::Day => Some(Offset::UTC.to_datetime(record.start_time).date().to_string()),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Sums {
    /// As `Sums::NAMES`.
    pub counts: [u64; 7],
    pub cost: Money,
}

impl Sums {
    pub const NAMES: [&str; 7] = [
        "requests",
        "refused",
        "estimated",
        "input_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "output_tokens",
    ];

    fn of(record: &Record) -> Sums {
        let Record { input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, cost, .. } = *record;
        // The record of a request that never ran gives the size of its prompt, for replays.
        let has_run =
            !record.tokens_estimated || cost > 0.0 || [cache_read_tokens, cache_write_tokens, output_tokens] != [0; 3];
        let has = |action| record.action.split(',').any(|it| it == action);
        let [requests, refused, estimated] =
            [!has("internal"), has("refused"), has_run && record.tokens_estimated].map(u64::from);
        let input = if has_run { input_tokens } else { 0 };
        let counts = [requests, refused, estimated, input, cache_read_tokens, cache_write_tokens, output_tokens];
        Sums { counts, cost: Money::nearest(cost) }
    }

    fn add(&mut self, other: Sums) {
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, count)| *sum = sum.saturating_add(count));
        self.cost += other.cost;
    }
}

pub struct Totals {
    pub fields: Vec<Field>,
    pub rows: BTreeMap<Vec<Option<String>>, Sums>,
    pub all: Sums,
}

impl Totals {
    pub fn by(asked: &[Field]) -> Totals {
        let fields = asked.iter().enumerate().filter(|(at, field)| !asked[..*at].contains(field));
        Totals { fields: fields.map(|(_, field)| *field).collect(), rows: BTreeMap::new(), all: Sums::default() }
    }

    /// The gate's own routes are nobody's usage.
    pub fn add(&mut self, record: &Record) -> Result<()> {
        if record.action != "answered" {
            let sums = Sums::of(record);
            self.rows.entry(self.fields.iter().map(|field| field.of(record)).collect()).or_default().add(sums);
            self.all.add(sums);
        }
        ensure!(
            self.rows.len() <= MAX_ROWS,
            "the answer has over {MAX_ROWS} rows; ask for fewer fields or a shorter period"
        );
        Ok(())
    }
}
