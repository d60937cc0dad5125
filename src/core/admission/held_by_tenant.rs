//! Flows that their tenant's own limits hold back. Setting them aside keeps each decision logarithmic.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::claim::FlowId;
use crate::{Id, Instant};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Parking {
    /// For each account, its parked flows and when the first may go on.
    accounts: BTreeMap<Id, (Instant, Vec<FlowId>)>,
    due: BTreeSet<(Instant, Id)>,
}

impl Parking {
    /// Parks a flow until `until`, or until its account changes.
    pub fn park(&mut self, account: Id, flow: FlowId, until: Instant) {
        let (due, flows) = self.accounts.entry(account).or_insert((until, Vec::new()));
        self.due.remove(&(*due, account));
        *due = until.min(*due);
        self.due.insert((*due, account));
        flows.push(flow);
    }

    pub fn release(&mut self, account: Id) -> Vec<FlowId> {
        let Some((due, flows)) = self.accounts.remove(&account) else { return Vec::new() };
        self.due.remove(&(due, account));
        flows
    }

    pub fn first_due(&self) -> Option<(Instant, Id)> {
        self.due.first().copied()
    }
}
