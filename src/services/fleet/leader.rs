//! The member that divides the limits. It reads each report once and writes each grant, so etcd's load grows
//! only as the fleet does.
//!
//! Each of its writes is guarded by the leader's key and rewrites it. So any member may take over at any time,
//! and no clock decides whether that is safe.

use weirgate_core::admission::Moment;
use weirgate_core::policy::Fleet;
use weirgate_core::{Duration, Id, Instant};

use crate::allocator::Allocator;
use crate::etcd::{Outcome, Revision, Txn};
use crate::membership::Membership;
use crate::records::{self, Keys, Lead};

/// It shows at least this often that it is alive.
const BEAT: Duration = Duration::from_millis(400);

/// What its next call does, or the one under way.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Load,
    Read,
    Decide,
    /// The grants that did not fit one transaction.
    Flush,
}

pub struct Leader {
    id: Id,
    /// Of the leader's key.
    revision: Revision,
    membership: Membership,
    allocator: Allocator,
    phase: Phase,
    has_backlog: bool,
    /// Another round could change something.
    is_unsettled: bool,
    /// A report has come since its last read began.
    is_hurried: bool,
    /// It has written more than its beat, since this was last cleared.
    pub has_granted: bool,
    beat_at: Instant,
    read_at: Instant,
    pub next_call: Instant,
}

impl Leader {
    /// Takes over, unless the leader's key has changed since `revision`.
    pub fn new(id: Id, revision: Revision, now: Instant) -> Leader {
        Leader {
            id,
            revision,
            membership: Membership::default(),
            allocator: Allocator::default(),
            phase: Phase::Load,
            has_backlog: false,
            is_unsettled: true,
            is_hurried: false,
            has_granted: false,
            beat_at: Instant::ZERO,
            read_at: now,
            next_call: Instant::ZERO,
        }
    }

    pub fn is_loading(&self) -> bool {
        self.phase == Phase::Load
    }

    /// For a report that is known to be there.
    pub fn hurry(&mut self) {
        (self.is_hurried, self.next_call) = (true, Instant::ZERO);
    }

    /// Call at `next_call`. `None` if it has nothing to write.
    pub fn call(&mut self, keys: &Keys, fleet: &Fleet, now: Moment) -> Option<Txn> {
        let mut txn = Txn::default();
        txn.guard(&keys.leader, self.revision);
        match self.phase {
            Phase::Load => [&keys.reports, &keys.grants, &keys.spends].iter().for_each(|folder| txn.read(folder, 0)),
            Phase::Read => {
                self.is_hurried = false;
                txn.read(&keys.reports, self.membership.cursor);
            }
            Phase::Decide | Phase::Flush => {
                let (is_beat, mut first) = (now.at >= self.beat_at, Vec::new());
                if self.phase == Phase::Decide && (self.is_unsettled || is_beat) {
                    first = self.membership.do_chores(keys, fleet.terms.lease, &mut txn, now);
                    let pace = fleet.terms.pace(self.membership.members.len());
                    self.is_unsettled =
                        self.allocator.run_round(&mut self.membership, fleet, pace, now.at) || !first.is_empty();
                }
                self.has_backlog = self.membership.write_grants(&first, keys, &mut txn, now.at);
                if !is_beat && !txn.has_writes() {
                    self.rest(fleet);
                    return None;
                }
                self.has_granted |= txn.has_writes();
                txn.put(&keys.leader, &records::encode(&Lead { member: self.id }));
                self.beat_at = now.at + BEAT;
            }
        }
        Some(txn)
    }

    fn rest(&mut self, fleet: &Fleet) {
        let pause = match fleet.terms.is_alone {
            _ if self.is_hurried => Duration::ZERO,
            true if self.is_unsettled => BEAT / 8,
            true => BEAT,
            false => fleet.terms.pace(self.membership.members.len()) / 2,
        };
        (self.phase, self.next_call) = (Phase::Read, self.read_at + pause);
    }

    /// Fails if it can lead no longer, with the cause if that is not simply a guard.
    pub fn hear(&mut self, outcome: &Outcome, keys: &Keys, fleet: &Fleet, now: Instant) -> Result<(), Option<String>> {
        if !outcome.succeeded {
            return Err(None);
        }
        match self.phase {
            Phase::Load => self.membership = Membership::load(outcome, keys, now)?,
            Phase::Read => self.is_unsettled |= self.membership.hear(outcome, keys, now),
            Phase::Decide | Phase::Flush => {
                (self.revision, self.phase) = (outcome.revision(), Phase::Flush);
                if !self.has_backlog {
                    self.rest(fleet);
                }
                return Ok(());
            }
        }
        if now >= self.read_at + fleet.terms.lease / 2 {
            self.membership.forgive(now);
        }
        (self.phase, self.read_at) = (Phase::Decide, now);
        Ok(())
    }
}
