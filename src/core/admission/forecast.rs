//! How long a request would wait. Early refusals, `Retry-After` and the `wait` route all use this.

use std::ops::Add;

use super::Ledger;
use super::accounts::TenantBlock;
use super::claim::{Claim, Moment};
use super::demand::Demand;
use super::group::Group;
use super::placement::Candidate;
use super::queue::Queue;
use super::shares::Shortage;
use crate::{Duration, Reason, Refusal};

/// Whose limit a wait for rates comes from.
#[derive(Clone, Copy, Debug)]
pub enum Limiter {
    Fleet,
    Pool,
    Tenant,
    Provider,
    RetryAfter,
}

impl Limiter {
    pub fn refusal(self) -> Refusal {
        let message = match self {
            Self::Fleet => "This gateway's share of a rate in the policy is used up.",
            Self::Pool => "The rate that the policy sets for this model's pool is used up.",
            Self::Tenant => "The rate that the policy sets for this tenant is used up.",
            Self::Provider => "The provider reports that its own rate limit is used up.",
            Self::RetryAfter => "The provider asked for a pause.",
        };
        Refusal::new(Reason::RateLimited, message)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// The waiters that would start first.
    pub ahead: u32,
    /// The wait for its turn, from how fast the queue has drained.
    pub for_turn: Duration,
    /// Whether `for_turn` rests on enough samples to refuse by.
    pub is_measured: bool,
    /// The wait for rate limits and for a paused pool.
    pub for_rates: Duration,
    pub limiter: Limiter,
    /// The same if every request in flight gives back its output tokens.
    pub for_rates_at_best: Duration,
    /// The soonest that a pause of its class can end.
    pub for_pause: Duration,
}

impl Forecast {
    pub fn wait(&self) -> Duration {
        (self.for_pause + self.for_turn).max(self.for_rates)
    }
}

/// About how many requests from above can start while `min_share` gives the class `starts` of its own.
fn most_that_pass(queue: &Queue, starts: f64) -> f64 {
    if queue.min_share() > 0.0 { starts * (1.0 / queue.min_share() - 1.0).max(0.0) } else { f64::INFINITY }
}

impl Ledger {
    pub(super) fn forecast_at(&self, group: &Group, queue: &Queue, claim: &Claim, moment: Moment) -> Forecast {
        let (now, priority, demand) = (moment.at, queue.terms.priority, Demand::of(claim.tokens));
        let usual_hold = group.usual_hold(queue);
        let (own, others) =
            queue.flows.ahead_of(claim, |hold| group.work(claim, demand, hold.unwrap_or(usual_hold).max(1.0), now));
        let in_class = own + others;
        let above = || group.queues.iter().filter(|it| it.terms.priority <= priority && it.class != queue.class);
        let waiting_above = f64::from(above().map(|other| other.flows.contending()).sum::<u32>());
        let passing = waiting_above.min(most_that_pass(queue, in_class + 1.0));
        let account = self.accounts.get(claim);

        let gap_at_full_speed = group.holds.mean().unwrap_or(usual_hold) / f64::from(group.limit(now));
        let (gap, is_measured) = match queue.traffic.drain_gap(gap_at_full_speed, queue.waiting() > 0, now) {
            measured if queue.flows.contending() == queue.waiting() => measured,
            // Waiters held by their tenant's own limits make the queue look slower than it is for others.
            (gap, _) => (gap.min(gap_at_full_speed), false),
        };
        let (pools, allotment): (Vec<_>, _) =
            (group.candidates(claim, now).collect(), group.allotment(queue, false, now));
        let shortages = || pools.iter().map(|it| group.shortage(it.placement.pool, it.pool, allotment, it.need, now));
        // Turns are also held back from free slots.
        let lacks_slot = shortages().all(|shortage| matches!(shortage, Some(Shortage::Slots | Shortage::Paused)))
            || claim.turn.is_some() && queue.flows.head_of(claim.lane()).is_some();
        let for_pool = match (lacks_slot, is_measured) {
            (false, _) => 0.0,
            // The measured rate already allows for the classes above.
            (true, true) => (in_class + 1.0) * gap,
            (true, false) => (in_class + 1.0) * gap + passing * gap_at_full_speed,
        };
        let for_tenant =
            account.map_or(0.0, |account| match self.tenant_block(claim, queue, self.next_ticket, moment) {
                Some(TenantBlock::Slots | TenantBlock::Budget(_)) => {
                    (own + 1.0) * group.expected_hold(queue, claim) / f64::from(account.active.max(1))
                }
                _ => 0.0,
            });

        let demand_of = |queue: &Queue, count: f64| queue.waiting_demand * (count / f64::from(queue.waiting().max(1)));
        let demand_above =
            |other: &Queue| demand_of(other, f64::from(other.flows.contending()) * passing / waiting_above.max(1.0));
        let demand_ahead = above().map(demand_above).fold(demand_of(queue, in_class), Add::add);
        let slots: u32 = pools.iter().map(|it| it.pool.limit(now)).sum();
        let at_pool = |&Candidate { pool, need, .. }: &Candidate, hopes: bool| {
            let ahead = demand_ahead * (f64::from(pool.limit(now)) / f64::from(slots));
            let reported = pool.provider_limits.binding(need.applicant.source, need.demand, now);
            let at_tenant = account.map(|it| it.buckets.served_at(need.demand, it.demand_ahead(priority), hopes, now));
            let waits = [
                (Some(pool.buckets.served_at(need.demand, ahead, hopes, now)), Limiter::Pool),
                (at_tenant, Limiter::Tenant),
                (reported.map(|bucket| bucket.turn_of(need.demand, ahead, now)).max(), Limiter::Provider),
                (pool.health.rest(need.applicant, now).map(|(until, _)| until), Limiter::RetryAfter),
            ];
            waits.map(|(until, limiter)| (until.unwrap_or(now) - now, limiter))
        };
        let for_stock = |it: &Candidate| {
            let (lease, limits) = self.lease.as_ref().zip(self.limits_at(claim, it.placement.pool))?;
            Some(lease.rates_wait(limits, it.need.demand, demand_of(queue, own), now))
        };
        let for_rates = |hopes: bool| {
            let longest = |it: &Candidate| {
                let first = (if hopes { None } else { for_stock(it) }.unwrap_or_default(), Limiter::Fleet);
                at_pool(it, hopes).into_iter().fold(first, |most, wait| if wait.0 > most.0 { wait } else { most })
            };
            pools.iter().map(longest).min_by_key(|(wait, _)| *wait).unwrap_or((Duration::ZERO, Limiter::Fleet))
        };
        let (for_any_rate, limiter) = for_rates(false);
        let is_paused = shortages().all(|shortage| shortage == Some(Shortage::Paused));
        let pauses = pools.iter().filter(|_| is_paused).map(|it| it.pool.pause_left(queue, now));
        Forecast {
            limiter,
            ahead: (in_class + passing) as u32,
            for_turn: Duration::from_micros_f64(for_pool.max(for_tenant)),
            is_measured: is_measured && for_pool >= for_tenant,
            for_rates: for_any_rate,
            for_rates_at_best: for_rates(true).0,
            for_pause: pauses.min().unwrap_or_default(),
        }
    }
}
