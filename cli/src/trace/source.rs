//! The value of `--trace`: a file, and what it does not say itself.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use clap::ValueEnum;

use super::cells::{flag, name};
use super::number::Mark;
use super::row::{MAX_PERIOD, Sender};
use super::time::TimeHint;

/// As in `chat.csv,class=interactive,tenant=acme`.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub path: PathBuf,
    /// These take the place of the file's own columns.
    pub sender: Sender,
    pub(super) time: Option<TimeHint>,
    pub(super) decimal: Option<Mark>,
    /// The time that each row of totals covers.
    pub(super) period: Option<Duration>,
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(mut text: &str) -> Result<Self> {
        let mut source = Self::default();
        // From the right, so that the file's name may hold commas.
        while let Some((rest, last)) = text.rsplit_once(',')
            && let Some((key, value)) = last.split_once('=')
        {
            source.set(key.trim(), value.trim())?;
            text = rest;
        }
        Ok(Self { path: text.into(), ..source })
    }
}

impl Source {
    pub fn of(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        ensure!(!value.is_empty(), "`{key}=` needs a value");
        let was_set = match key {
            "class" => self.sender.class.replace(name(value)?).is_some(),
            "tenant" => self.sender.tenant.replace(name(value)?).is_some(),
            "workload" => self.sender.workload.replace(name(value)?).is_some(),
            "model" => self.sender.model.replace(name(value)?).is_some(),
            "embeds" => self.sender.embeds.replace(flag(value)?).is_some(),
            "respond_async" => self.sender.respond_async.replace(flag(value)?).is_some(),
            "time" => self.time.replace(choice(key, value)?).is_some(),
            "decimal" => self.decimal.replace(choice(key, value)?).is_some(),
            "period" => self.period.replace(period(value)?).is_some(),
            _ => bail!(
                "`{key}` is not one of class, tenant, workload, model, embeds, respond_async, time, decimal and period"
            ),
        };
        ensure!(!was_set, "`{key}` is given twice");
        Ok(())
    }
}

fn period(value: &str) -> Result<Duration> {
    let period = humantime::parse_duration(value).ok().filter(|period| !period.is_zero() && *period <= MAX_PERIOD);
    period.context("`period` must be a time of at most 31 days, such as 1m, 1h or 1d")
}

fn choice<T: ValueEnum>(key: &str, value: &str) -> Result<T> {
    T::from_str(value, true).map_err(|_| {
        let names = T::value_variants().iter().filter_map(|it| Some(it.to_possible_value()?.get_name().to_owned()));
        anyhow!("`{key}` must be one of {}", names.collect::<Vec<_>>().join(", "))
    })
}
