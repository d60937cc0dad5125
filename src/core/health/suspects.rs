//! Tells a failing pool from one that fails only a single tenant, key or model.
//!
//! For each of the three, the suspect is the one with most of the recent failures. The pool is held to fail the
//! others only if their own calls say so.

use serde::{Deserialize, Serialize};

use super::scope::{Scope, Source};
use crate::average::fading;
use crate::policy::BreakerTerms;
use crate::{Id, Instant};

/// So that a new source of failures soon takes the place of an old one.
const MAX_LEAD: u32 = 3;
/// What is left of one call after a little more than the breaker's window.
const RECENT: f64 = 0.1;
/// One failure of another's may be chance.
const SEVERAL: f64 = 1.5;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Suspect {
    id: Option<Id>,
    /// How many more failures it has than the others.
    lead: u32,
    /// The others' calls since it became the suspect, fading.
    successes: f64,
    failures: f64,
    /// Their failures since their last success, and whose the latest was.
    in_a_row: u32,
    latest_other: Option<Id>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Suspects {
    /// In the order of `Source::parts`.
    each: [Suspect; 3],
    counted_at: Instant,
    failed_at: Instant,
}

impl Suspects {
    fn faded(&self, terms: &BreakerTerms, now: Instant) -> [Suspect; 3] {
        let kept = fading(now - self.counted_at, terms.window / 2);
        self.each.map(|it| Suspect { successes: it.successes * kept, failures: it.failures * kept, ..it })
    }

    /// Counts a call that has ended. While the breaker is closed, a failure may also name new suspects.
    pub fn count(&mut self, terms: &BreakerTerms, source: Source, has_failed: bool, is_closed: bool, now: Instant) {
        let follows_failure = now < self.failed_at + terms.window;
        (self.each, self.counted_at) = (self.faded(terms, now), now);
        for (suspect, id) in self.each.iter_mut().zip(source.parts()) {
            let is_own = suspect.id == Some(id);
            if !has_failed {
                suspect.successes += f64::from(!is_own);
                suspect.in_a_row *= u32::from(is_own);
            } else if is_own {
                suspect.lead = MAX_LEAD.min(suspect.lead + 1);
            } else if is_closed && (suspect.lead == 0 || !follows_failure) {
                let of_third = suspect.in_a_row > 0 && suspect.latest_other != Some(id);
                let in_a_row = if follows_failure && suspect.id.is_some() { 1 + u32::from(of_third) } else { 0 };
                let (failures, latest_other) = (in_a_row.into(), suspect.id);
                *suspect = Suspect { id: Some(id), lead: 1, successes: 0.0, failures, in_a_row, latest_other };
            } else {
                suspect.lead = suspect.lead.saturating_sub(1);
                suspect.failures += 1.0;
                (suspect.in_a_row, suspect.latest_other) = (suspect.in_a_row.saturating_add(1), Some(id));
            }
        }
        if has_failed {
            self.failed_at = now;
        }
    }

    /// Forgets what other tenants' calls have shown.
    pub fn name_tenant(&mut self, id: Id) {
        let [.., tenant] = &mut self.each;
        *tenant = Suspect { id: Some(id), lead: MAX_LEAD, ..Suspect::default() };
    }

    /// Whom the pool is failing.
    pub fn scope(&self, terms: &BreakerTerms, now: Instant) -> Scope {
        Scope::of(self.faded(terms, now).map(|Suspect { id, successes, failures, in_a_row, .. }| {
            let are_several = failures >= SEVERAL || f64::from(in_a_row) >= SEVERAL && failures >= RECENT;
            id.filter(|_| !are_several || failures / (failures + successes) < terms.failure_rate)
        }))
    }

    /// Whether the pool has lately served a key or a tenant beyond `scope`.
    pub fn serves_others(&self, terms: &BreakerTerms, scope: Scope, now: Instant) -> bool {
        let [key, _, tenant] = self.faded(terms, now).map(|suspect| suspect.successes >= RECENT);
        key && scope.key.is_some() || tenant && scope.tenant.is_some()
    }
}
