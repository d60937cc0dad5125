//! Stops running work of a preemptible class for a waiter that would otherwise miss its wait.

use super::claim::TicketId;
use super::pool::Pool;
use super::queue::Queue;
use crate::Instant;

/// A waiter is helped once only this part of its class's `max_wait` is left.
const LAST_PART: u64 = 3;

pub enum Preemption {
    Stop(TicketId),
    NotBefore(Instant),
}

impl Pool {
    pub fn victim_for(&self, queue: &Queue, now: Instant) -> Option<TicketId> {
        self.victim_below(queue.terms.priority, now).filter(|_| !queue.terms.is_observed)
    }

    /// The newest request of the lowest class loses least. No class is pushed below its `min_share`.
    pub fn victim_below(&self, priority: u32, now: Instant) -> Option<TicketId> {
        let below = self.queues.iter().rev().take_while(|other| other.terms.priority > priority);
        let mut above_share = below.filter(|other| {
            f64::from(other.active.saturating_sub(self.stopping)) > self.share_of_slots(other, now).floor()
        });
        above_share.find_map(|other| other.stoppable.last()).map(|(_, ticket)| *ticket)
    }

    /// For a class whose next waiter lacks only a slot.
    pub fn rescue(&self, queue: &Queue, now: Instant) -> Option<Preemption> {
        let victim = self.victim_for(queue, now).filter(|_| !self.health.awaits_probes(&self.terms, now))?;
        // The waiters before this one have a slot on its way already.
        let (start_by, _) = queue.by_expiry.iter().nth(self.stopping as usize)?;
        let due = (*start_by - queue.terms.max_wait / LAST_PART).max(self.preemptions.ready_at(1.0, now));
        Some(if due <= now { Preemption::Stop(victim) } else { Preemption::NotBefore(due) })
    }
}
