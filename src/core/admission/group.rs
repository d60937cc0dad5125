//! Pools that share a model, with the one queue that each class has for them all. Most groups are a single pool.

use serde::{Deserialize, Serialize};

use super::claim::{Claim, Need, Settlement, TicketId};
use super::demand::Demand;
use super::entry::ArrivalMode;
use super::flows::Work;
use super::pool::{Pool, Run};
use super::queue::Queue;
use crate::health::Outcome;
use crate::policy::ClassTerms;
use crate::{Average, Duration, Id, Instant, SECOND, SortedMap, sorted};

/// How long a request is taken to last before any has ended.
const FIRST_GUESS: Duration = SECOND;
/// A class may be this many requests ahead of its `min_share`, or behind it, for each slot of that share.
const CREDIT_REQUESTS: f64 = 2.0;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Group {
    pub pools: SortedMap<Id, Pool>,
    /// From the highest priority to the lowest.
    pub queues: Vec<Queue>,
    pub holds: Average,
}

/// The slots of some of a group's pools.
#[derive(Clone, Copy, Default)]
pub struct Slots {
    pub limit: u32,
    pub free: u32,
}

impl Group {
    pub fn configure(&mut self, classes: &[(Id, ClassTerms)], loaded_at: Instant) {
        for &(class, terms) in classes {
            match self.queue_mut(class) {
                Some(queue) if loaded_at >= queue.loaded_at => (queue.terms, queue.loaded_at) = (terms, loaded_at),
                Some(_) => {}
                None => self.queues.push(Queue::new(class, terms, loaded_at)),
            }
        }
        sorted::sort_by_key(&mut self.queues, |queue| queue.terms.priority);
    }

    pub fn queue(&self, class: Id) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.class == class)
    }

    pub fn queue_mut(&mut self, class: Id) -> Option<&mut Queue> {
        self.queues.iter_mut().find(|queue| queue.class == class)
    }

    pub fn has_waiters(&self) -> bool {
        self.queues.iter().any(|queue| queue.waiting() > 0)
    }

    /// One bit for each pool for which `holds`. Beyond 64 pools, several share a bit.
    pub fn reach(&self, holds: impl Fn(Id) -> bool) -> u64 {
        self.pools.keys().zip(0..).fold(0, |bits, (id, at)| bits | u64::from(holds(*id)).rotate_left(at))
    }

    /// Of the pools within `reach` that are up.
    pub fn slots_in(&self, reach: u64, now: Instant) -> Slots {
        let within =
            self.pools.values().zip(0..).filter(|(pool, at)| reach.rotate_right(*at) & 1 == 1 && pool.is_up(now));
        within.map(|(pool, _)| (pool.slots(now), pool.active)).fold(Slots::default(), |sum, (slots, active)| Slots {
            limit: sum.limit + slots,
            free: sum.free + slots.saturating_sub(active),
        })
    }

    /// The group's size in slots, which is at least one. A pool that is down counts only if all are.
    pub fn limit(&self, now: Instant) -> u32 {
        let up = if self.pools.len() > 1 { self.slots_in(u64::MAX, now).limit } else { 0 };
        if up > 0 { up } else { self.pools.values().map(|pool| pool.slots(now)).sum::<u32>().max(1) }
    }

    /// How much of the group's traffic one of its pools is meant to take.
    pub fn part(&self, pool: &Pool, limit: u32, now: Instant) -> f64 {
        if self.pools.len() > 1 { (f64::from(pool.limit(now)) / f64::from(limit)).min(1.0) } else { 1.0 }
    }

    pub fn usual_hold(&self, queue: &Queue) -> f64 {
        queue.traffic.holds.mean().or(self.holds.mean()).unwrap_or(FIRST_GUESS.as_micros_f64()).max(1.0)
    }

    pub fn expected_hold(&self, queue: &Queue, claim: &Claim) -> f64 {
        queue.flows.usual_hold(claim.tenant).unwrap_or_else(|| self.usual_hold(queue))
    }

    /// The work of a request at `pool`: on the group's slots, and on its tightest rate limit.
    pub fn work_by_kind(&self, pool: Id, need: Need, hold: f64, now: Instant) -> (Work, Work) {
        let limit = self.limit(now);
        let on_rates = self.pools.get(&pool).map(|pool| pool.refill_time(need, now) * self.part(pool, limit, now));
        (hold / f64::from(limit), on_rates.unwrap_or(0.0))
    }

    pub fn work(&self, claim: &Claim, demand: Demand, hold: f64, now: Instant) -> Work {
        let (on_slots, on_rates) = self.work_by_kind(claim.pool, Need { demand, ..claim.need() }, hold, now);
        on_slots.max(on_rates)
    }

    fn credit_bound(&self, queue: &Queue, work: Work, now: Instant) -> Work {
        let (limit, slots) = (f64::from(self.limit(now)), self.share_of_slots(queue, now).ceil());
        CREDIT_REQUESTS * work.max(slots * self.usual_hold(queue) / limit)
    }

    pub fn add_waiter(&mut self, claim: &Claim, ticket: TicketId, now: Instant) -> Option<()> {
        self.queue_mut(claim.class)?.add_waiter(claim, ticket, now);
        for placement in claim.placements() {
            let source = claim.need_at(&placement).applicant.source;
            self.pools.get_mut(&placement.pool).into_iter().for_each(|pool| pool.aside.add_waiter(source));
        }
        self.pools.get_mut(&claim.pool).map(|pool| pool.classes.get_or_default(claim.class).waiting += 1)
    }

    pub fn remove_waiter(&mut self, claim: &Claim, ticket: TicketId, now: Instant) -> Option<()> {
        self.queue_mut(claim.class)?.remove_waiter(claim, ticket, now);
        for placement in claim.placements() {
            let source = claim.need_at(&placement).applicant.source;
            self.pools.get_mut(&placement.pool).into_iter().for_each(|pool| pool.aside.remove_waiter(source));
        }
        // If it leaves unserved, its conversation keeps its room only as in any pause.
        if let Some(earlier) = claim.earlier_turn() {
            self.pools.get_mut(&earlier.pool).and_then(|pool| pool.cache.working_set.pause(earlier.id, now));
        }
        let count = self.pools.get_mut(&claim.pool)?.classes.get_mut(&claim.class)?;
        count.waiting = count.waiting.saturating_sub(1);
        Some(())
    }

    /// Call when a turn arrives. Its conversation keeps its room while it waits, unless it must wait for room.
    pub fn note_return(&mut self, claim: &Claim, now: Instant) -> Option<()> {
        let earlier = claim.earlier_turn()?;
        let working_set = &mut self.pools.get_mut(&earlier.pool)?.cache.working_set;
        working_set.expire(now);
        if !claim.turn.as_ref()?.is_under_way {
            working_set.remove(earlier.id);
        }
        working_set.keep_until(earlier.id, claim.start_by)
    }

    /// `mode` is `Waits` for a request that is leaving the queue.
    pub fn start(&mut self, claim: &Claim, ticket: TicketId, mode: ArrivalMode, now: Instant) -> Option<Run> {
        let (queue, demand) = (self.queue(claim.class)?, Demand::of(claim.tokens));
        let work = self.work(claim, demand, self.expected_hold(queue, claim), now);
        let (bound, priority) = (self.credit_bound(queue, work, now), queue.terms.priority);
        let is_stoppable = queue.is_preemptible() && !self.is_owed(queue, claim, now);
        if let Some(earlier) = claim.earlier_turn().filter(|earlier| earlier.pool != claim.pool) {
            self.pools.get_mut(&earlier.pool).into_iter().for_each(|pool| pool.cache.working_set.remove(earlier.id));
        }
        let run = Run { work, ..self.pools.get_mut(&claim.pool)?.start(claim, ticket, priority, mode, now) };
        let queue = self.queue_mut(claim.class)?;
        queue.add_running(claim, ticket, &run, is_stoppable);
        queue.traffic.start(demand, mode == ArrivalMode::Waits, now);
        queue.spend_credit(work, bound, now);
        Some(run)
    }

    pub fn preempt(&mut self, claim: &Claim, ticket: TicketId, run: &mut Run, now: Instant) -> Option<()> {
        self.queue_mut(claim.class)?.stoppable.remove(&(run.since, ticket, claim.pool));
        let pool = self.pools.get_mut(&claim.pool)?;
        pool.preemptions.take(1.0, now);
        pool.stopping += u32::from(!std::mem::replace(&mut run.is_preempted, true));
        Some(())
    }

    pub fn end(&mut self, claim: &Claim, ticket: TicketId, run: &Run, end: &Settlement, now: Instant) -> Option<()> {
        let held = now - run.since;
        let work = self.work(claim, end.demand(claim.tokens), held.as_micros_f64(), now);
        let bound = self.credit_bound(self.queue(claim.class)?, work.max(run.work), now);
        // A refusal comes at once, and says nothing of how long real work takes.
        let did_work =
            matches!(end.outcome, Outcome::Success | Outcome::OutOfTime | Outcome::Silent | Outcome::Abandoned);

        let queue = self.queue_mut(claim.class)?;
        queue.active = queue.active.saturating_sub(1);
        queue.stoppable.remove(&(run.since, ticket, claim.pool));
        queue.flows.end(claim, run.work, work, did_work.then_some(held), now);
        queue.traffic.end(did_work.then_some(held), claim.tokens.output > 0, now);
        // Work that was thrown away is no part of the class's `min_share`.
        let kept = if end.outcome == Outcome::Preempted { 0.0 } else { work };
        queue.spend_credit(kept - run.work, bound, now);
        if did_work {
            self.holds.add(held.as_micros_f64(), now);
        }
        let has_waiters = self.has_waiters();
        self.pools.get_mut(&claim.pool).map(|pool| pool.end(claim, ticket, run, end, has_waiters, now))
    }
}
