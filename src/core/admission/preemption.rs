//! Stops running work of a preemptible class for a waiter that would otherwise miss its wait.

use super::claim::{Claim, TicketId};
use super::group::Group;
use super::queue::Queue;
use crate::{Id, Instant};

/// A waiter is helped once only this part of its class's `max_wait` is left.
const LAST_PART: u64 = 3;
/// A victim is looked for among this many of a class's newest requests.
const CANDIDATES: usize = 256;

pub enum Preemption {
    Stop(TicketId),
    NotBefore(Instant),
}

impl Group {
    fn stopping(&self) -> u32 {
        self.pools.values().map(|pool| pool.stopping).sum()
    }

    /// With its pool, which is one that the claim could use.
    pub fn victim_for(&self, queue: &Queue, claim: &Claim, now: Instant) -> Option<(TicketId, Id)> {
        let is_usable = |id: Id| {
            let pool = self.pools.get(&id).filter(|_| claim.placement_at(id).is_some());
            pool.is_some_and(|pool| self.pools.len() == 1 || pool.is_up(now))
        };
        self.victim_below(queue.terms.priority, &is_usable, now).filter(|_| !queue.terms.is_observed)
    }

    /// The newest request of the lowest class loses least. No class is pushed below its `min_share`.
    pub fn victim_below(&self, priority: u32, is_at: &dyn Fn(Id) -> bool, now: Instant) -> Option<(TicketId, Id)> {
        let below = self.queues.iter().rev().take_while(|other| other.terms.priority > priority);
        let mut above_share = below.filter(|other| {
            !other.stoppable.is_empty()
                && f64::from(other.active.saturating_sub(self.stopping())) > self.share_of_slots(other, now).floor()
        });
        let newest = above_share.find_map(|it| it.stoppable.iter().rev().take(CANDIDATES).find(|run| is_at(run.2)));
        newest.map(|&(_, ticket, pool)| (ticket, pool))
    }

    /// For a waiter that lacks only a slot.
    pub fn rescue(&self, queue: &Queue, claim: &Claim, now: Instant) -> Option<Preemption> {
        let (victim, pool) = self.victim_for(queue, claim, now)?;
        let pool = self.pools.get(&pool).filter(|pool| !pool.health.awaits_probes(&pool.terms, now))?;
        // The waiters before this one have a slot on its way already.
        let (start_by, _) = queue.by_expiry.iter().nth(self.stopping() as usize)?;
        let due = (*start_by - queue.terms.max_wait / LAST_PART).max(pool.preemptions.ready_at(1.0, now));
        Some(if due <= now { Preemption::Stop(victim) } else { Preemption::NotBefore(due) })
    }
}
