//! What one pool's calls show of its prompt cache and of its reading.

use serde::{Deserialize, Serialize};

use super::claim::{Claim, Settlement, TicketId};
use super::prefill::{Prefill, ReadStart};
use super::working_set::{Return, WorkingSet};
use crate::Instant;
use crate::health::Outcome;

/// In tokens. Providers cache no shorter prompt, and reading one takes no time to speak of.
pub const SHORTEST_CACHED: u32 = 1024;
/// A turn that has lost a smaller part of its earlier prompt is a hit. Caches round to blocks, and templates change
/// the last answer.
const HIT_MARGIN: f64 = 0.25;
/// Where only the time tells, it takes this part.
const TIMED_MARGIN: f64 = 0.5;
/// A pool that reads for this share of a call's time has none to spare.
const BUSY: f64 = 0.9;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PromptCache {
    pub prefill: Prefill,
    pub working_set: WorkingSet,
    /// It has reported cached tokens, so none means a miss.
    reports_hits: bool,
}

impl PromptCache {
    /// `None` for a request that is no turn of a conversation.
    pub fn start(&mut self, claim: &Claim, ticket: TicketId, priority: u32, now: Instant) -> Option<ReadStart> {
        self.working_set.start(claim.tenant, claim.turn.as_ref()?, claim.tokens.input, now);
        Some(self.prefill.start(
            ticket,
            claim.tokens.uncached(),
            claim.streams.then_some(claim.tokens.input),
            priority,
            now,
        ))
    }

    pub fn end(&mut self, claim: &Claim, ticket: TicketId, run: (Instant, ReadStart), end: &Settlement, now: Instant) {
        let (Some(turn), (started, start)) = (&claim.turn, run) else { return };
        self.prefill.finish(ticket, now);
        self.working_set.expire(now);
        let Some(took) = end.first_output.filter(|_| end.outcome == Outcome::Success) else {
            return self.working_set.remove(turn.id);
        };
        self.working_set.pause(turn.id, now);
        let is_reported = end.sample.is_some() && {
            self.reports_hits |= end.cached > 0;
            self.reports_hits || claim.tokens.counting.has_free_reads
        };
        let earlier = turn.earlier.filter(|earlier| earlier.pool == claim.pool);
        let (kept, written) = (earlier.map_or(0, |it| it.tokens), if claim.streams { 0 } else { end.output });
        let new = end.input.saturating_sub(kept);
        let lost = match is_reported {
            _ if kept < SHORTEST_CACHED || earlier.is_some_and(|it| it.pause.is_none()) => None,
            true => Some((f64::from(kept.saturating_sub(end.cached)), HIT_MARGIN)),
            false => self.prefill.excess(start, new, written, took).map(|excess| (excess, TIMED_MARGIN)),
        };
        let lost = lost.map(|(tokens, margin)| Some(tokens / f64::from(kept)).filter(|it| *it > margin).unwrap_or(0.0));
        // A turn that had to wait for room was expected to miss.
        if let Some(lost) = lost.filter(|lost| turn.is_under_way || *lost == 0.0) {
            let busy = self.prefill.busy_since(start).as_micros_f64() / (now - started).as_micros_f64().max(1.0);
            let is_eviction = lost > 0.0 && self.prefill.reads_in_turn && busy >= BUSY;
            let found = Return { lost: lost.min(1.0), is_eviction, is_idle: busy < 0.5 };
            self.working_set.learn(turn.id, found, now);
        }
        // While others miss, the tokens ahead of a call are more than they seem.
        if lost.is_none_or(|lost| lost == 0.0) && self.working_set.hit_share(claim.tenant) > 1.0 - HIT_MARGIN {
            self.prefill.learn(
                start,
                if is_reported { end.input.saturating_sub(end.cached) } else { new },
                written,
                took,
            );
        }
    }
}
