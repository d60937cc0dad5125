//! Lanes that their tenant's own limits hold back. Setting them aside keeps each decision logarithmic.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::accounts::LaneId;
use crate::id::Id;
use crate::time::Instant;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Parking {
    /// For each account, its parked lanes and when the first may go on.
    accounts: BTreeMap<Id, (Instant, Vec<LaneId>)>,
    due: BTreeSet<(Instant, Id)>,
}

impl Parking {
    /// Parks a lane until `until`, or until its account changes.
    pub fn park(&mut self, account: Id, lane: LaneId, until: Instant) {
        let (due, lanes) = self.accounts.entry(account).or_insert((until, Vec::new()));
        self.due.remove(&(*due, account));
        *due = until.min(*due);
        self.due.insert((*due, account));
        lanes.push(lane);
    }

    pub fn release(&mut self, account: Id) -> Vec<LaneId> {
        let Some((due, lanes)) = self.accounts.remove(&account) else { return Vec::new() };
        self.due.remove(&(due, account));
        lanes
    }

    pub fn first_due(&self) -> Option<(Instant, Id)> {
        self.due.first().copied()
    }
}
