//! Capacity between classes: `reserve` protects a class from those below, and `min_share` from those above.

use super::bucket::{self, TokenBucket};
use super::claim::Claim;
use super::demand::Demand;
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
/// How often a waiter that is set aside for the probes or the ramp looks for a slot.
const RATION_REVIEW: Duration = Duration::from_millis(100);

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

impl Pool {
    /// A class that `is_owed` its `min_share` may also take what is kept for others.
    pub fn shortage(&self, queue: &Queue, claim: &Claim, is_owed: bool, now: Instant) -> Option<Shortage> {
        if self.is_paused(queue, now) {
            return Some(Shortage::Paused);
        }
        let free = self.free_slots(claim.source(), now);
        if free == 0 || !is_owed && free <= self.slots_kept_from(queue, now) {
            return Some(Shortage::Slots);
        }
        let until = self.ready_at(self.buckets.iter(), queue, claim, is_owed, now);
        let until = until.max(self.short_at_provider(queue, claim, is_owed, now).map_or(now, |(until, _)| until));
        (until > now).then_some(Shortage::Rate { until })
    }

    fn ready_at<'a>(
        &self,
        buckets: impl Iterator<Item = &'a TokenBucket>,
        queue: &Queue,
        claim: &Claim,
        is_owed: bool,
        now: Instant,
    ) -> Instant {
        let kept = |bucket: &TokenBucket| if is_owed { 0.0 } else { self.rate_kept_from(queue, bucket, now) };
        bucket::ready_at(buckets, Demand::of(claim.tokens), kept, now)
    }

    /// Until when the provider's limits lack room for the claim, and for whom else.
    pub fn short_at_provider(
        &self,
        queue: &Queue,
        claim: &Claim,
        is_owed: bool,
        now: Instant,
    ) -> Option<(Instant, Scope)> {
        let (source, demand) = (claim.source(), Demand::of(claim.tokens));
        let ready_at =
            |source| self.ready_at(self.provider_limits.binding(source, demand, now), queue, claim, is_owed, now);
        match ready_at(source) {
            until if until <= now => self.aside.saved_until(source, queue.terms.priority, now).filter(|_| !is_owed),
            until => match ready_at(Source { tenant: Id::OVERFLOW, ..source }).min(until) {
                for_all if for_all > now => Some((for_all, source.with_other_tenants())),
                _ => Some((until, source.alone())),
            },
        }
    }

    /// Until when a pause or the breaker keeps the claim waiting, and whom else.
    pub fn withheld(&self, claim: &Claim, now: Instant) -> Option<(Instant, Scope)> {
        self.health.rest(claim.applicant(), now).or_else(|| {
            let scope = self.health.rationed(&self.terms, now).filter(|scope| scope.covers(claim.source()))?;
            (self.free_slots(claim.source(), now) == 0).then_some((now + RATION_REVIEW, scope))
        })
    }

    fn is_paused(&self, queue: &Queue, now: Instant) -> bool {
        let ladder = &self.health.ladder;
        let deferrable =
            || self.queues.iter().filter(|other| other.terms.deferrable).map(|other| other.active).sum::<u32>();
        now < queue.terms.paused_until
            || queue.terms.deferrable
                && ladder.deferrable_limit(&self.terms, now).is_some_and(|limit| deferrable() >= limit)
                && !ladder.wants_probe(&self.terms, self.active, now)
    }

    /// The soonest that the class's pause can end, or a guess if an escalation made it.
    pub fn pause_left(&self, queue: &Queue, now: Instant) -> Duration {
        let by_override = match queue.terms.paused_until {
            Instant::NEVER => ESCALATION_GUESS,
            until => until - now,
        };
        by_override.max(if queue.terms.deferrable {
            self.health.ladder.pause_left(&self.terms, now)
        } else {
            Duration::ZERO
        })
    }

    /// The classes whose reserve holds against `queue`, from the top down.
    fn guarded_against<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Queue> {
        let above = self.queues.iter().take_while(|other| other.terms.priority <= queue.terms.priority);
        above.filter(|other| other.class != queue.class && other.terms.reserve > 0.0)
    }

    /// No class has more slots kept free than its reserve, rounded up. Together, the slots that they use and
    /// those kept for them come to about the sum of their reserves.
    fn slots_kept_from(&self, queue: &Queue, now: Instant) -> u32 {
        let limit = f64::from(self.limit(now));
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
    fn rate_kept_from(&self, queue: &Queue, bucket: &TokenBucket, now: Instant) -> f64 {
        let kept = |other: &Queue| {
            other.traffic.drawn(now).amount(bucket.measure).min(other.terms.reserve * bucket.rate.burst)
        };
        self.guarded_against(queue).map(kept).sum()
    }

    /// Whether the class would still be within its reserve, of slots and of every rate, with one more request.
    pub fn is_within_reserve(&self, queue: &Queue, claim: &Claim, now: Instant) -> bool {
        let (reserve, drawn) = (queue.terms.reserve, queue.traffic.drawn(now));
        f64::from(queue.active + 1) <= reserve * f64::from(self.limit(now)) + ROUNDING
            && self.rates(claim, now).all(|bucket| drawn.amount(bucket.measure) < reserve * bucket.refill(DRAW_SPAN))
    }

    /// The slots that the class's `min_share` comes to.
    pub fn share_of_slots(&self, queue: &Queue, now: Instant) -> f64 {
        queue.min_share() * f64::from(self.limit(now))
    }

    /// Whole slots of its share are the class's at once. A part of a slot, or of a rate, is earned by waiting.
    pub fn is_owed(&self, queue: &Queue, claim: &Claim, now: Instant) -> bool {
        let (share, active) = (self.share_of_slots(queue, now), f64::from(queue.active));
        if active >= share - ROUNDING {
            return false;
        }
        let (on_slots, on_rates) =
            self.work_by_kind(claim, Demand::of(claim.tokens), self.expected_hold(queue, claim), now);
        if on_rates > on_slots {
            return queue.credit(now) >= on_rates;
        }
        let borrowed = active + 1.0 - share;
        borrowed <= ROUNDING || queue.credit(now) >= on_slots * borrowed
    }
}
