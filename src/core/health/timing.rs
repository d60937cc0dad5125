//! Tells a slow pool from a large job. A small request has the policy's time for its first output, and any
//! other also has what its kind usually takes.

use serde::{Deserialize, Serialize};

use crate::policy::SlowdownTerms;
use crate::{Average, Duration, Id, Instant, SortedMap};

/// In tokens. Above these, sizes are grouped within a factor of four.
const SMALL_PROMPT: u32 = 4096;
const SMALL_ANSWER: u32 = 32;
/// The samples after which a kind's usual time is known.
const SAMPLES: u32 = 8;
/// Only a long run of reloads could reach this. The table then starts afresh.
const MAX_KINDS: usize = 4096;

/// What a request asks the pool to do before its first output.
pub struct CallSize {
    pub model: Id,
    pub class: Id,
    pub streams: bool,
    pub is_open_ended: bool,
    pub prompt: u32,
    /// A plain reply comes only when all of it is written.
    pub answer: u32,
}

/// When a first output came.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Timed {
    After(Duration),
    NotWithin(Duration),
    /// The policy's own timeout passed.
    Never,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct CallKind {
    model: Id,
    class: Id,
    streams: bool,
    is_open_ended: bool,
    prompt_group: u32,
    answer_group: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Usual {
    time_per_token: Average,
    samples: u32,
}

impl CallSize {
    /// Its kind and the tokens by which its time grows. `None` if it is small.
    fn bulk(&self) -> Option<(CallKind, f64)> {
        let group =
            |tokens: u32, small: u32| (tokens.saturating_sub(1) / small).checked_ilog(4).map_or(0, |log| log + 1);
        let (prompt_group, answer_group) = (group(self.prompt, SMALL_PROMPT), group(self.answer, SMALL_ANSWER));
        let tokens = match (answer_group, prompt_group) {
            (0, 0) if !self.is_open_ended => return None,
            (0, 0) => 1,
            (0, _) => self.prompt,
            _ => self.answer,
        };
        let CallSize { model, class, streams, is_open_ended, .. } = *self;
        Some((CallKind { model, class, streams, is_open_ended, prompt_group, answer_group }, tokens.into()))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Timings(SortedMap<CallKind, Usual>);

impl Timings {
    pub fn timeout(&self, terms: &SlowdownTerms, call_size: &CallSize) -> Option<Duration> {
        let Some((kind, tokens)) = call_size.bulk() else { return Some(terms.first_output) };
        let usual = self.0.get(&kind).filter(|usual| usual.samples >= SAMPLES)?;
        Some(terms.first_output + Duration::from_micros_f64(usual.time_per_token.high() * tokens))
    }

    /// Whether the sample was slow, if that can be told. What is usual is learned only while the pool `is_calm`.
    pub fn judge(
        &mut self,
        terms: &SlowdownTerms,
        call_size: &CallSize,
        timed: Timed,
        is_calm: bool,
        now: Instant,
    ) -> Option<bool> {
        let timeout = self.timeout(terms, call_size);
        let took = match timed {
            Timed::After(took) => took,
            Timed::NotWithin(waited) => return (waited >= timeout?).then_some(true),
            Timed::Never => return timeout.map(|_| true),
        };
        let is_slow = timeout.map(|timeout| took > timeout).or((took <= terms.first_output).then_some(false));
        if let Some((kind, tokens)) = call_size.bulk().filter(|_| is_calm && is_slow != Some(true)) {
            if self.0.len() > MAX_KINDS {
                self.0.clear();
            }
            let usual = self.0.get_or_default(kind);
            usual.time_per_token.add(took.as_micros_f64() / tokens, now);
            usual.samples = usual.samples.saturating_add(1);
        }
        is_slow
    }
}
