//! One run, as its callers and its providers saw it. Times count from the run's start.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::workload::Call;
use crate::seconds;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Record {
    /// Of each provider, when it is healthy.
    pub slots: Vec<usize>,
    /// By their ids.
    pub calls: Vec<(Call, Outcome)>,
    /// In order of arrival.
    pub attempts: Vec<Attempt>,
}

impl Record {
    pub fn attempts_by_call(&self) -> HashMap<u64, Vec<&Attempt>> {
        let mut attempts = HashMap::<_, Vec<_>>::new();
        self.attempts.iter().for_each(|attempt| attempts.entry(attempt.call_id).or_default().push(attempt));
        attempts
    }

    /// Takes each provider's slots and attempts, in the order of their pools.
    pub fn new(mut calls: Vec<(Call, Outcome)>, providers: impl IntoIterator<Item = (usize, Vec<Attempt>)>) -> Self {
        calls.sort_by_key(|(call, _)| call.id);
        let mut record = Self { calls, ..Self::default() };
        for (pool, (slots, attempts)) in providers.into_iter().enumerate() {
            record.slots.push(slots);
            record.attempts.extend(attempts.into_iter().map(|attempt| Attempt { pool, ..attempt }));
        }
        record.attempts.sort_by_key(|attempt| attempt.from);
        record
    }
}

/// What one caller saw of one call.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// At least one.
    pub tries: Vec<Try>,
    /// If it was deferred and its job was found: that job's status at the end of the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// What the `wait` route said, if it was asked.
    #[serde(skip)]
    pub expected_wait: Option<Duration>,
}

impl Outcome {
    pub fn last(&self) -> &Try {
        self.tries.last().expect("a call has at least one try")
    }

    pub fn ending(&self) -> &Ending {
        &self.last().ending
    }

    pub fn started(&self) -> Duration {
        self.tries[0].sent
    }

    /// Whether its first output came so soon, and its answer ended whole.
    pub fn is_whole_within(&self, limit: Duration) -> bool {
        *self.ending() == Ending::Whole && self.first_output().is_some_and(|after| after <= limit)
    }

    /// From the start of the first try.
    pub fn first_output(&self) -> Option<Duration> {
        self.last().first_output.map(|at| at.saturating_sub(self.started()))
    }
}

/// One HTTP request of a caller, and its reply.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Try {
    #[serde(serialize_with = "seconds::one")]
    pub sent: Duration,
    #[serde(serialize_with = "seconds::optional")]
    pub first_output: Option<Duration>,
    #[serde(serialize_with = "seconds::one")]
    pub ended: Duration,
    pub ending: Ending,
    /// `None` if no headers came.
    pub status: Option<u16>,
    /// The answer stopped at a cap on its tokens.
    pub is_cut_short: bool,
    /// The call for which the provider wrote the answer.
    #[serde(skip)]
    pub answers: Option<u64>,
    /// From `x-weirgate-action`.
    pub actions: Vec<String>,
    /// From `x-weirgate-stage`.
    pub stage: Option<String>,
    /// From `x-weirgate-queue-ms`.
    #[serde(serialize_with = "seconds::one")]
    pub queued: Duration,
    #[serde(serialize_with = "seconds::optional")]
    pub retry_after: Option<Duration>,
    /// From `x-should-retry`.
    pub should_retry: Option<bool>,
    /// From the `Location` of a 202.
    #[serde(skip)]
    pub job_url: Option<String>,
    /// In how many pieces the reply's body came.
    #[serde(skip)]
    pub pieces: u32,
}

impl Try {
    pub fn says(&self, action: &str) -> bool {
        self.actions.iter().any(|own| own == action)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The answer came to its proper end.
    Whole,
    /// It got 202 and a job.
    Deferred,
    /// By Weirgate, for this reason.
    Refused(String),
    /// An error status from anything else.
    Failed(u16),
    /// An error event in the stream, or a broken connection. An SDK raises.
    #[default]
    Cut,
    /// The stream closed cleanly before its end. An SDK takes it for whole.
    Truncated,
    /// The caller's patience ran out.
    HungUp,
    /// The run ended first.
    Unfinished,
}

/// One request at a provider.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Attempt {
    pub call_id: u64,
    /// Its place in `Record::slots`.
    pub pool: usize,
    /// As the provider was told it.
    pub model: String,
    #[serde(serialize_with = "seconds::one")]
    pub from: Duration,
    /// `None` while it still holds its slot.
    #[serde(serialize_with = "seconds::optional")]
    pub until: Option<Duration>,
    pub status: u16,
    /// A fault spoiled its answer after a 200.
    pub is_broken: bool,
    /// A cap made its answer shorter.
    pub is_capped: bool,
    /// What the provider bills.
    pub input_tokens: u32,
    /// The part of the input that was in its cache.
    pub cached_tokens: u32,
    pub output_tokens: u32,
    /// At the policy's prices. It is zero until the run is judged.
    pub cost: f64,
}

impl Attempt {
    /// It got a slot.
    pub fn is_served(&self) -> bool {
        self.status == 200
    }

    pub fn held_in(&self, window: &Range<Duration>) -> Duration {
        self.until.unwrap_or(window.end).min(window.end).saturating_sub(window.start.max(self.from))
    }
}
