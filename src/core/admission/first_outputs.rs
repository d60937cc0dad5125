//! How long each kind of call takes to its first output at one pool. One kind says nothing of another.

use serde::{Deserialize, Serialize};

use super::claim::Claim;
use crate::{Average, Duration, Id, Instant, SortedMap};

/// Beyond this, the table starts afresh. A kind that is not known refuses no one.
const MAX_KINDS: usize = 1024;
/// In tokens. Above this, sizes are grouped within a factor of four.
const SMALL: u32 = 256;
/// A first output is overdue this long after the usual time, or after the second span if that is not known.
const OVERDUE_BY: Duration = Duration::from_secs(5);
const OVERDUE_AT_FIRST: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct CallKind {
    tenant: Id,
    model: Id,
    streams: bool,
    is_open_ended: bool,
    writes: bool,
    prompt_group: u32,
}

impl CallKind {
    fn of(claim: &Claim) -> CallKind {
        let Claim { tenant, model_name: model, streams, is_open_ended, tokens, .. } = *claim;
        let prompt_group = (tokens.input / SMALL).checked_ilog(4).map_or(0, |log| log + 1);
        CallKind { tenant, model, streams, is_open_ended, writes: tokens.output > 0, prompt_group }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FirstOutputs(SortedMap<CallKind, Average>);

impl FirstOutputs {
    pub fn add(&mut self, claim: &Claim, took: Duration, now: Instant) {
        if self.0.len() >= MAX_KINDS {
            self.0.clear();
        }
        self.0.get_or_default(CallKind::of(claim)).add(took.as_micros_f64(), now);
    }

    /// Hardly any first output comes sooner than this. Zero with few samples.
    pub fn quickest(&self, claim: &Claim, now: Instant) -> Duration {
        // A plain answer takes as long as it is long, and the next may be one word.
        let known = self.0.get(&CallKind::of(claim)).filter(|_| claim.streams || claim.tokens.output == 0);
        known
            .and_then(|times| times.trusted(now))
            .map_or(Duration::ZERO, |times| Duration::from_micros_f64(times.low()))
    }

    /// A caller that gives up after this long with no output has met a silent pool, and was not just impatient.
    pub fn overdue_after(&self, claim: &Claim) -> Duration {
        self.0
            .get(&CallKind::of(claim))
            .map_or(OVERDUE_AT_FIRST, |times| Duration::from_micros_f64(times.high()) + OVERDUE_BY)
    }
}
