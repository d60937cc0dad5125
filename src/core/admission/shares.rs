//! Capacity between classes: `reserve` protects a class from those below, and `min_share` from those above.

use super::bucket::{self, TokenBucket};
use super::claim::{Claim, Need};
use super::group::{Group, Slots};
use super::pool::Pool;
use super::queue::Queue;
use super::traffic::DRAW_SPAN;
use crate::health::{Scope, Source};
use crate::{Duration, Id, Instant};

/// A wait is harmless if it is within both this part of the class's `max_wait` and this part of its own running time.
const HARMLESS_WAIT: (f64, f64) = (0.1, 0.25);
/// A busy episode tends to last, and so does a lull. So what is kept moves by this part of a slot, for each slot
/// that the protected classes use above or below half of their reserves.
const FLEX: f64 = 0.2;
/// A burst up to this size is over too soon to count on its own requests ending.
const SMALL_BURST: f64 = 4.0;
/// Keeps a share such as 10% of 30 from rounding up to 4.
const ROUNDING: f64 = 1e-9;
const ESCALATION_GUESS: Duration = Duration::from_secs(30);

/// What keeps a request from starting at its pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    /// Its class may have no more for now, whatever is free.
    Paused,
    Slots,
    Rate {
        until: Instant,
    },
}

/// What one class may take of its group's slots.
#[derive(Clone, Copy)]
pub struct Allotment<'a> {
    pub queue: &'a Queue,
    /// It is owed its `min_share`, so it may also take what is kept for others.
    pub is_owed: bool,
    limit: u32,
    /// `None` in a group of one pool, which knows its own.
    free: Option<u32>,
    kept: u32,
}

impl Group {
    pub fn allotment<'a>(&self, queue: &'a Queue, is_owed: bool, now: Instant) -> Allotment<'a> {
        let (limit, free) = (self.limit(now), (self.pools.len() > 1).then(|| self.slots_in(u64::MAX, now).free));
        Allotment {
            queue,
            is_owed,
            limit,
            free,
            kept: if is_owed { 0 } else { self.slots_kept_from(queue, limit, now) },
        }
    }

    pub fn shortage(&self, id: Id, pool: &Pool, of: Allotment, need: Need, now: Instant) -> Option<Shortage> {
        if self.is_paused(pool, of.queue, now) {
            return Some(Shortage::Paused);
        }
        let free = pool.free_slots(need.applicant.source, now);
        if free == 0 || of.kept > 0 && self.is_kept(id, pool, free, of, now) {
            return Some(Shortage::Slots);
        }
        let until = self.ready_at(pool, pool.buckets.iter(), of, need, now);
        let until = until.max(self.short_at_provider(pool, of, need, now).map_or(now, |(until, _)| until));
        (until > now).then_some(Shortage::Rate { until })
    }

    /// Whether a class above needs the pool's `free` slots. Those of other pools will do only if it can use them.
    fn is_kept(&self, id: Id, pool: &Pool, free: u32, of: Allotment, now: Instant) -> bool {
        let Some(all_free) = of.free else { return free <= of.kept };
        let is_short = |other: &Queue, reach: u64| {
            let Slots { limit, free } = self.slots_in(reach, now);
            let reserve = (other.terms.reserve * f64::from(limit) - ROUNDING).ceil() as u32;
            free <= of.kept.min(reserve).min(limit.saturating_sub(1))
        };
        let is_needed = |other: &Queue| {
            other.traffic.reaches(now).any(|reach| reach & self.reach(|it| it == id) != 0 && is_short(other, reach))
        };
        pool.is_up(now) && (all_free <= of.kept || self.guarded_against(of.queue).any(is_needed))
    }

    fn ready_at<'a>(
        &self,
        pool: &Pool,
        buckets: impl Iterator<Item = &'a TokenBucket>,
        of: Allotment,
        need: Need,
        now: Instant,
    ) -> Instant {
        let kept = |bucket: &TokenBucket| if of.is_owed { 0.0 } else { self.rate_kept_from(pool, of, bucket, now) };
        bucket::ready_at(buckets, need.demand, kept, now)
    }

    /// Until when the provider's limits lack room for the request, and for whom else.
    pub fn short_at_provider(&self, pool: &Pool, of: Allotment, need: Need, now: Instant) -> Option<(Instant, Scope)> {
        let source = need.applicant.source;
        let ready_at =
            |source| self.ready_at(pool, pool.provider_limits.binding(source, need.demand, now), of, need, now);
        match ready_at(source) {
            until if until <= now => {
                pool.aside.saved_until(source, of.queue.terms.priority, now).filter(|_| !of.is_owed)
            }
            until => match ready_at(Source { tenant: Id::OVERFLOW, ..source }).min(until) {
                for_all if for_all > now => Some((for_all, source.with_other_tenants())),
                _ => Some((until, source.alone())),
            },
        }
    }

    fn is_paused(&self, pool: &Pool, queue: &Queue, now: Instant) -> bool {
        let (ladder, deferrable) = (&pool.health.ladder, self.queues.iter().filter(|other| other.terms.deferrable));
        let running = || deferrable.map(|other| pool.class(other.class).active).sum::<u32>();
        now < queue.terms.paused_until
            || queue.terms.deferrable
                && ladder.deferrable_limit(&pool.terms, now).is_some_and(|limit| running() >= limit)
                && !ladder.wants_probe(&pool.terms, pool.active, now)
    }

    /// The classes whose reserve holds against `queue`, from the top down.
    fn guarded_against<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Queue> {
        let above = self.queues.iter().take_while(|other| other.terms.priority <= queue.terms.priority);
        above.filter(|other| other.class != queue.class && other.terms.reserve > 0.0)
    }

    /// No class has more slots kept free than its reserve, rounded up. Together, the slots that they use and
    /// those kept for them come to about the sum of their reserves.
    fn slots_kept_from(&self, queue: &Queue, limit: u32, now: Instant) -> u32 {
        let limit = f64::from(limit);
        let (mut reserved, mut active, mut wanted, mut kept) = (0.0, 0.0, 0.0, 0.0_f64);
        for other in self.guarded_against(queue) {
            let (reserve, turnover) = (other.terms.reserve * limit, self.harmless_turnover(other));
            reserved += reserve;
            active += f64::from(other.active);
            if !other.is_empty() || !other.traffic.has_gone(now) {
                let missing = self.slots_for_burst(other, now) - f64::from(other.active);
                wanted += (missing.min((reserve - ROUNDING).ceil()) - turnover).ceil().max(0.0);
            }
            // A reserve of less than a slot still keeps one if slots come free slowly, but not out of another reserve.
            let least =
                if f64::from(queue.active) < queue.terms.reserve * limit { 0.0 } else { (1.0 - turnover).round() };
            let flexed = reserved + FLEX * (active - reserved / 2.0);
            kept = kept.max(wanted.min(flexed.round().max(least) - active));
        }
        kept.min(limit - 1.0) as u32
    }

    /// If the class's requests are shorter than its wait, each slot can serve two of a burst in time.
    pub fn slots_for_burst(&self, queue: &Queue, now: Instant) -> f64 {
        let burst = queue.traffic.burst(now);
        let is_brief = queue.traffic.holds.trusted(now).is_some()
            && self.usual_hold(queue) <= queue.terms.max_wait.as_micros_f64();
        if is_brief { burst.min(SMALL_BURST.max(burst / 2.0 + 1.0)) } else { burst }
    }

    /// The slots that come free anyway while the class waits harmlessly. Those need not be kept.
    fn harmless_turnover(&self, queue: &Queue) -> f64 {
        let harmless =
            (queue.terms.max_wait.as_micros_f64() * HARMLESS_WAIT.0).min(self.usual_hold(queue) * HARMLESS_WAIT.1);
        let ending = |other: &Queue| Some(f64::from(other.active) * harmless / other.traffic.holds.mean()?.max(1.0));
        self.queues.iter().filter_map(ending).sum()
    }

    /// What is left in a bucket is not lost, so this can be generous: as much as the class has drawn lately.
    fn rate_kept_from(&self, pool: &Pool, of: Allotment, bucket: &TokenBucket, now: Instant) -> f64 {
        let kept = |other: &Queue| {
            let drawn = other.traffic.drawn(now).amount(bucket.measure) * self.part(pool, of.limit, now);
            drawn.min(other.terms.reserve * bucket.rate.burst)
        };
        self.guarded_against(of.queue).map(kept).sum()
    }

    /// Whether the class would still be within its reserve, of slots and of every rate, with one more request.
    pub fn is_within_reserve(&self, queue: &Queue, claim: &Claim, now: Instant) -> bool {
        let (reserve, limit) = (queue.terms.reserve, self.limit(now));
        let is_within_rates = |pool: &Pool| {
            let drawn = queue.traffic.drawn(now) * self.part(pool, limit, now);
            pool.rates(claim.need(), now).all(|it| drawn.amount(it.measure) < reserve * it.refill(DRAW_SPAN))
        };
        f64::from(queue.active + 1) <= reserve * f64::from(limit) + ROUNDING
            && self.pools.get(&claim.pool).is_some_and(is_within_rates)
    }

    /// The slots that the class's `min_share` comes to.
    pub fn share_of_slots(&self, queue: &Queue, now: Instant) -> f64 {
        if queue.min_share() > 0.0 { queue.min_share() * f64::from(self.limit(now)) } else { 0.0 }
    }

    /// Whole slots of its share are the class's at once. A part of a slot, or of a rate, is earned by waiting.
    pub fn is_owed(&self, queue: &Queue, claim: &Claim, now: Instant) -> bool {
        let (share, active) = (self.share_of_slots(queue, now), f64::from(queue.active));
        if active >= share - ROUNDING {
            return false;
        }
        let (on_slots, on_rates) = self.work_by_kind(claim.pool, claim.need(), self.expected_hold(queue, claim), now);
        if on_rates > on_slots {
            return queue.credit(now) >= on_rates;
        }
        let borrowed = active + 1.0 - share;
        borrowed <= ROUNDING || queue.credit(now) >= on_slots * borrowed
    }
}

impl Pool {
    /// The soonest that the class's pause can end, or a guess if an escalation made it.
    pub fn pause_left(&self, queue: &Queue, now: Instant) -> Duration {
        let by_override = match queue.terms.paused_until {
            Instant::NEVER => ESCALATION_GUESS,
            until => until - now,
        };
        let by_ladder = queue.terms.deferrable.then(|| self.health.ladder.pause_left(&self.terms, now));
        by_override.max(by_ladder.unwrap_or_default())
    }
}
