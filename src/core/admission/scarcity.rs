//! Episodes in which a pool could not serve everyone as asked, and what each cost.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::{Id, Instant, SortedMap, Stage};

const KEPT_EPISODES: usize = 16;

/// In requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Impact {
    pub refused: u64,
    pub delayed: u64,
    pub rerouted: u64,
    pub reduced: u64,
}

impl Impact {
    pub fn add(&mut self, other: Impact) {
        self.refused += other.refused;
        self.delayed += other.delayed;
        self.rerouted += other.rerouted;
        self.reduced += other.reduced;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    pub pool: Id,
    pub start_unix_ms: u64,
    pub start: Instant,
    /// Its latest sign.
    pub last: Instant,
    pub worst_stage: Stage,
    /// By class.
    pub impact: SortedMap<Id, Impact>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Scarcity {
    pub open: SortedMap<Id, Episode>,
    /// From the latest.
    pub ended: VecDeque<Episode>,
}

impl Scarcity {
    pub fn note(&mut self, pool: Id, stage: Stage, impact: &[(Id, Impact)], unix_ms: u64, now: Instant) {
        let new = || Episode {
            pool,
            start_unix_ms: unix_ms,
            start: now,
            last: now,
            worst_stage: Stage::Normal,
            impact: SortedMap::default(),
        };
        let episode = self.open.get_or_insert_with(pool, new);
        episode.last = now;
        episode.worst_stage = episode.worst_stage.max(stage.severity());
        impact.iter().for_each(|(class, impact)| episode.impact.get_or_default(*class).add(*impact));
    }

    pub fn end(&mut self, pool: Id) {
        self.open.remove(&pool).into_iter().for_each(|episode| self.ended.push_front(episode));
        self.ended.truncate(KEPT_EPISODES);
    }
}
