//! The overrides in force, and the policy to which they apply.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::policy::Order;
use crate::{Id, Instant, sorted};

const MAX_ENDED: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Override {
    pub id: u64,
    pub by: String,
    pub order: Order,
    pub since_unix_ms: u64,
    pub term: Term,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Term {
    Until {
        at: Instant,
        unix_ms: u64,
    },
    /// For as long as this escalation's condition holds.
    Escalation(Id),
}

impl Override {
    pub fn ends_at(&self) -> Instant {
        if let Term::Until { at, .. } = self.term { at } else { Instant::NEVER }
    }

    pub fn until_unix_ms(&self) -> Option<u64> {
        if let Term::Until { unix_ms, .. } = self.term { Some(unix_ms) } else { None }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Overrides {
    /// From the oldest. Where two change the same number, the later holds.
    pub active: Vec<Override>,
    /// The ids of the latest to end, so that a fleet can be told.
    pub ended: VecDeque<u64>,
    /// Counts every change, so it also numbers the overrides.
    pub revision: u64,
    /// The policy that was loaded last, and when.
    pub policy: Option<(Id, Instant)>,
}

impl Overrides {
    /// The Envoys of a fleet hear of overrides in any order, so there they go by their time.
    pub fn add(&mut self, added: Override, is_in_fleet: bool) {
        self.active.push(added);
        if is_in_fleet {
            sorted::sort_by_key(&mut self.active, |active| (active.since_unix_ms, active.id));
        }
        self.revision += 1;
    }

    pub fn remove(&mut self, id: u64) {
        self.active.retain(|active| active.id != id);
        self.ended.truncate(MAX_ENDED - 1);
        self.ended.push_front(id);
        self.revision += 1;
    }

    pub fn find(&self, is_it: impl Fn(&Override) -> bool) -> Option<&Override> {
        self.active.iter().find(|active| is_it(active))
    }
}
