//! The overrides in force, and the policy to which they apply.

use serde::{Deserialize, Serialize};

use crate::clock::Micros;
use crate::id::Id;
use crate::policy::control::Order;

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
        at: Micros,
        unix_ms: u64,
    },
    /// For as long as this escalation's condition holds.
    Escalation(Id),
}

impl Override {
    pub fn ends_at(&self) -> Micros {
        if let Term::Until { at, .. } = self.term { at } else { Micros::MAX }
    }

    pub fn until_unix_ms(&self) -> Option<u64> {
        if let Term::Until { unix_ms, .. } = self.term { Some(unix_ms) } else { None }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Overrides {
    /// From the oldest. Where two change the same number, the later holds.
    pub active: Vec<Override>,
    /// Counts every change, so it also numbers the overrides.
    pub revision: u64,
    /// The policy that was loaded last, and when.
    pub policy: Option<(Id, Micros)>,
}

impl Overrides {
    pub fn add(&mut self, added: Override) {
        self.active.push(added);
        self.revision += 1;
    }

    pub fn remove(&mut self, id: u64) {
        self.active.retain(|active| active.id != id);
        self.revision += 1;
    }

    pub fn find(&self, is_it: impl Fn(&Override) -> bool) -> Option<&Override> {
        self.active.iter().find(|active| is_it(active))
    }
}
