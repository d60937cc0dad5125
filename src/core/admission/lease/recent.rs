//! What a budget has lately been used for, which is all that an Envoy may hold of it ahead of need.

use serde::{Deserialize, Serialize};

use crate::{Duration, Instant};

/// Two of these are remembered, so nothing counts for more than a minute.
const SPAN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RecentUse {
    since: Instant,
    /// In this span and the one before.
    spent: [f64; 2],
    most_held: [f64; 2],
}

impl RecentUse {
    fn at(self, now: Instant) -> RecentUse {
        match (now - self.since).as_micros() / SPAN.as_micros() {
            0 => self,
            1 => {
                RecentUse { since: self.since + SPAN, spent: [0.0, self.spent[0]], most_held: [0.0, self.most_held[0]] }
            }
            _ => RecentUse { since: now, ..RecentUse::default() },
        }
    }

    pub(super) fn note(&mut self, cost: f64, held: f64, now: Instant) {
        *self = self.at(now);
        self.spent[0] += cost;
        self.most_held[0] = self.most_held[0].max(held);
    }

    /// Enough to go on as it has: its spend, and the holds of as many requests as it has run at once.
    pub fn ahead(self, held: f64, now: Instant) -> f64 {
        let RecentUse { spent, most_held, .. } = self.at(now);
        (spent[0] + spent[1]).max(0.0) + (most_held[0].max(most_held[1]) - held).max(0.0)
    }
}
