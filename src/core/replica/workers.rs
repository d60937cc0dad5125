//! How many of Envoy's workers serve callers.
//!
//! The ledger has more members than that. After a reload, a worker's old filter stays one until its streams have
//! ended. So does a crashed one until it is found dead, and the copy on Envoy's main thread if it runs jobs.

use super::local::{Replica, TICKS_PER_BEAT};
use crate::admission::MemberId;

/// A member that has missed two beats is not counted, though its slots are not yet taken back.
const TICKS_TO_DOUBT: u32 = 2 * TICKS_PER_BEAT;

impl Replica {
    /// The name of the shared value for this member's queue number, and what it holds if the member serves this policy.
    fn mark(&self, member: MemberId) -> Option<(String, Vec<u8>)> {
        let name = format!("serving-{}", self.ledger().member(member)?.queue_number);
        Some((name, postcard::to_allocvec(&(member, self.policy)).ok()?))
    }

    /// Call when a caller's request is put to the ledger.
    pub(super) fn mark_serving(&mut self, member: MemberId) {
        if self.marked.replace(member) != Some(member)
            && let Some((name, mark)) = self.mark(member)
        {
            self.shared.cell(name).replace(&mark);
        }
    }

    /// This one, and the others that are alive and have served a caller under its policy.
    pub fn workers(&self) -> usize {
        let is_alive = |member: &MemberId| self.silences.get(member).is_none_or(|(_, ticks)| *ticks < TICKS_TO_DOUBT);
        let others = self.ledger().members().map(|(id, _)| id).filter(|id| Some(*id) != self.member);
        let marks = others.filter(is_alive).filter_map(|id| self.mark(id));
        1 + marks.filter(|(name, mark)| self.shared.cell(name).load().is_some_and(|(found, _)| found == *mark)).count()
    }
}
