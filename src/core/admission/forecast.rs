//! How long a request would wait. Early refusals, `Retry-After` and the `wait` route all use this.

use std::ops::Add;

use super::Ledger;
use super::accounts::TenantBlock;
use super::claim::{Claim, Moment};
use super::demand::Demand;
use super::pool::Pool;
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
    pub(super) fn forecast_at(&self, pool: &Pool, queue: &Queue, claim: &Claim, moment: Moment) -> Forecast {
        let (now, priority, demand) = (moment.at, queue.terms.priority, Demand::of(claim.tokens));
        let usual_hold = pool.usual_hold(queue);
        let (own, others) =
            queue.flows.ahead_of(claim, |hold| pool.work(claim, demand, hold.unwrap_or(usual_hold).max(1.0), now));
        let in_class = own + others;
        let above = || pool.queues.iter().filter(|it| it.terms.priority <= priority && it.class != queue.class);
        let waiting_above = f64::from(above().map(|other| other.flows.contending()).sum::<u32>());
        let passing = waiting_above.min(most_that_pass(queue, in_class + 1.0));
        let account = self.accounts.get(claim);

        let gap_at_full_speed = pool.holds.mean().unwrap_or(usual_hold) / f64::from(pool.limit(now));
        let (gap, is_measured) = match queue.traffic.drain_gap(gap_at_full_speed, queue.waiting() > 0, now) {
            measured if queue.flows.contending() == queue.waiting() => measured,
            // Waiters held by their tenant's own limits make the queue look slower than it is for others.
            (gap, _) => (gap.min(gap_at_full_speed), false),
        };
        let shortage = pool.shortage(queue, claim, false, now);
        let lacks_slot = matches!(shortage, Some(Shortage::Slots | Shortage::Paused));
        let for_pool = match (lacks_slot, is_measured) {
            (false, _) => 0.0,
            // The measured rate already allows for the classes above.
            (true, true) => (in_class + 1.0) * gap,
            (true, false) => (in_class + 1.0) * gap + passing * gap_at_full_speed,
        };
        let for_tenant =
            account.map_or(0.0, |account| match self.tenant_block(claim, queue, self.next_ticket, moment) {
                Some(TenantBlock::Slots | TenantBlock::Budget(_)) => {
                    (own + 1.0) * pool.expected_hold(queue, claim) / f64::from(account.active.max(1))
                }
                _ => 0.0,
            });

        let demand_of = |queue: &Queue, count: f64| queue.waiting_demand * (count / f64::from(queue.waiting().max(1)));
        let demand_above =
            |other: &Queue| demand_of(other, f64::from(other.flows.contending()) * passing / waiting_above.max(1.0));
        let demand_ahead = above().map(demand_above).fold(demand_of(queue, in_class), Add::add);
        let reported = pool.provider_limits.binding(claim.source(), demand, now);
        let at_provider = reported.map(|bucket| bucket.turn_of(demand, demand_ahead, now)).max();
        let for_rates = |hopes| {
            let at_tenant = account.map(|it| it.buckets.served_at(demand, it.demand_ahead(priority), hopes, now));
            [
                (Some(pool.buckets.served_at(demand, demand_ahead, hopes, now)), Limiter::Pool),
                (at_tenant, Limiter::Tenant),
                (at_provider, Limiter::Provider),
                (pool.health.rest(claim.applicant(), now).map(|(until, _)| until), Limiter::RetryAfter),
            ]
            .map(|(until, limiter)| (until.unwrap_or(now) - now, limiter))
        };
        let fleet = self.lease.as_ref().zip(self.limits_of(claim));
        let for_stock = fleet
            .map_or(Duration::ZERO, |(lease, limits)| lease.rates_wait(limits, demand, demand_of(queue, own), now));
        let longest = |first, waits: [(Duration, Limiter); 4]| {
            waits.into_iter().fold((first, Limiter::Fleet), |most, wait| if wait.0 > most.0 { wait } else { most })
        };
        let (for_any_rate, limiter) = longest(for_stock, for_rates(false));
        Forecast {
            limiter,
            ahead: (in_class + passing) as u32,
            for_turn: Duration::from_micros_f64(for_pool.max(for_tenant)),
            is_measured: is_measured && for_pool >= for_tenant,
            for_rates: for_any_rate,
            for_rates_at_best: longest(Duration::ZERO, for_rates(true)).0,
            for_pause: if shortage == Some(Shortage::Paused) { pool.pause_left(queue, now) } else { Duration::ZERO },
        }
    }
}
