//! Rate limits as token buckets: those that the policy sets, and those that a provider reports.

use serde::{Deserialize, Serialize};

use super::demand::Demand;
use crate::policy::Rate;
use crate::protocol::reply::{Allowance, MAX_PAUSE, Measure};
use crate::{Duration, Instant, MINUTE, SECOND};

/// Token estimates are rough, so this part of a provider's bucket is left in it. No throughput is lost.
const PROVIDER_MARGIN: f64 = 0.05;
/// A provider's limit is believed for this long after its bucket should be full again.
const PROVIDER_MEMORY: Duration = MINUTE;
/// A reset that differs by this factor from steady refilling is the end of a fixed window.
const WINDOW_SIGN: f64 = 0.8;
/// Providers round their resets by up to this much.
const RESET_ERROR: Duration = SECOND;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TokenBucket {
    pub measure: Measure,
    pub rate: Rate,
    /// How far below full the bucket was at `at`. It can pass `burst` when a request outruns its estimate.
    debt: f64,
    at: Instant,
    report: Option<Report>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Report {
    /// When the request that brought it started.
    as_of: Instant,
    /// Nothing comes back before this, and then everything does.
    window_end: Option<Instant>,
    expires: Instant,
}

impl TokenBucket {
    pub fn new(measure: Measure, rate: Rate) -> TokenBucket {
        TokenBucket { measure, rate, debt: 0.0, at: Instant::ZERO, report: None }
    }

    /// `known_end` is that of the window which earlier reports showed.
    pub fn reported(allowance: &Allowance, known_end: Option<Instant>, as_of: Instant, now: Instant) -> TokenBucket {
        let limit = allowance.limit.unwrap_or((2.0 * allowance.remaining).max(1.0));
        let debt = limit - allowance.remaining;
        let steady_refill = debt / limit * MINUTE.as_micros_f64();
        let resets_in = allowance.resets_in.unwrap_or(Duration::from_micros_f64(steady_refill));
        let is_early = resets_in.as_micros_f64() < steady_refill * WINDOW_SIGN;
        let is_late =
            (Duration::from_micros_f64(steady_refill / WINDOW_SIGN) + RESET_ERROR..=MINUTE).contains(&resets_in);
        // On its way from late to early a window looks steady, but for its end, which stays where it was.
        let window_end = (allowance.limit.is_none() || is_early || is_late)
            .then_some(now + resets_in)
            .or(known_end.filter(|end| (*end - (now + resets_in)).max(now + resets_in - *end) <= RESET_ERROR));
        // Some limits are by the hour or the day, and refill more slowly. Resets are rounded, so small ones tell little.
        let slowness = if resets_in > MINUTE { (steady_refill / resets_in.as_micros_f64()).max(0.01) } else { 1.0 };
        let memory = if allowance.limit.is_some() { PROVIDER_MEMORY } else { Duration::ZERO };
        let report = Report { as_of, window_end, expires: now + resets_in + memory };
        let rate = Rate { per_minute: limit * slowness, burst: limit };
        TokenBucket { measure: allowance.measure, rate, debt, at: as_of, report: Some(report) }
    }

    /// A provider's report is believed only for a while.
    pub fn is_current(&self, now: Instant) -> bool {
        self.report.is_none_or(|report| now < report.expires)
    }

    pub fn reported_as_of(&self) -> Instant {
        self.report.map_or(Instant::ZERO, |report| report.as_of)
    }

    /// When `demand` should start, behind `ahead`.
    pub fn turn_of(&self, demand: Demand, ahead: Demand, now: Instant) -> Instant {
        self.served_at(demand.amount(self.measure).min(self.rate.burst) + ahead.amount(self.measure), now)
    }

    pub fn window_end(&self) -> Option<Instant> {
        self.report?.window_end.filter(|end| *end > self.at)
    }

    fn debt(&self, now: Instant) -> f64 {
        match self.window_end() {
            Some(end) if now < end => self.debt,
            Some(_) => 0.0,
            None => (self.debt - self.refill(now - self.at)).max(0.0),
        }
    }

    pub fn refill(&self, span: Duration) -> f64 {
        self.rate.per_minute * span.as_micros_f64() / MINUTE.as_micros_f64()
    }

    /// How long the bucket takes to refill `amount`.
    pub fn span(&self, amount: f64) -> f64 {
        amount / self.rate.per_minute * MINUTE.as_micros_f64()
    }

    pub fn remaining(&self, now: Instant) -> f64 {
        (self.rate.burst - self.debt(now)).max(0.0)
    }

    /// When `amount` will have been available, if it is taken bit by bit as it comes.
    pub fn served_at(&self, amount: f64, now: Instant) -> Instant {
        let short = self.debt(now) + amount - self.rate.burst;
        let refilled = |from: Instant, short: f64| from + Duration::from_micros_f64(self.span(short.max(0.0)).ceil());
        let served = match self.window_end() {
            // Rounding must not make a caller wait again at the time that it was promised.
            _ if short <= 1e-6 => now,
            Some(end) if now < end => refilled(end, amount - self.rate.burst),
            _ => refilled(now, short),
        };
        // A report says nothing of the time after it is forgotten, however slow a rate it claims.
        self.report.map_or(served, |report| served.min(report.expires.max(now + MAX_PAUSE)))
    }

    /// When `amount` can be taken at once. More than the bucket holds needs it full, and leaves it in debt.
    pub fn ready_at(&self, amount: f64, now: Instant) -> Instant {
        let is_rough = self.report.is_some() && self.measure != Measure::Requests;
        let margin = if is_rough { PROVIDER_MARGIN * self.rate.burst } else { 0.0 };
        if amount > 0.0 { self.served_at((amount + margin).min(self.rate.burst), now) } else { now }
    }

    /// A negative amount is a refund.
    pub fn take(&mut self, amount: f64, now: Instant) {
        let deepest = self.rate.burst + self.refill(MAX_PAUSE);
        (self.debt, self.at) = ((self.debt(now) + amount).min(deepest).max(0.0), now);
    }
}

/// When each of the buckets has room for `demand`, beyond what `kept` says to leave in it.
pub fn ready_at<'a>(
    buckets: impl Iterator<Item = &'a TokenBucket>,
    demand: Demand,
    kept: impl Fn(&TokenBucket) -> f64,
    now: Instant,
) -> Instant {
    buckets.map(|bucket| bucket.ready_at(demand.amount(bucket.measure) + kept(bucket), now)).fold(now, Ord::max)
}

/// The rates that the policy sets for one pool or tenant.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TokenBuckets {
    all: Vec<TokenBucket>,
    /// The estimates of the requests in flight.
    in_flight: Demand,
}

impl TokenBuckets {
    /// Keeps what has been used.
    pub fn configure(&mut self, requests: Option<Rate>, tokens: Option<Rate>) {
        for (measure, rate) in [(Measure::Requests, requests), (Measure::Tokens, tokens)] {
            match (self.all.iter_mut().find(|bucket| bucket.measure == measure), rate) {
                (Some(bucket), Some(rate)) => bucket.rate = rate,
                (Some(_), None) => self.all.retain(|bucket| bucket.measure != measure),
                (None, rate) => self.all.extend(rate.map(|rate| TokenBucket::new(measure, rate))),
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &TokenBucket> {
        self.all.iter()
    }

    /// When `demand` should start, behind `ahead`. With `hopes`, the requests in flight are taken to need no output.
    pub fn served_at(&self, demand: Demand, ahead: Demand, hopes: bool, now: Instant) -> Instant {
        let refund = if hopes { self.in_flight.refundable() } else { Demand::default() };
        self.iter().map(|bucket| bucket.turn_of(demand, ahead - refund, now)).fold(now, Ord::max)
    }

    pub fn full_at(&self, now: Instant) -> Instant {
        self.iter().map(|bucket| bucket.served_at(bucket.rate.burst, now)).fold(now, Ord::max)
    }

    pub fn draw(&mut self, demand: Demand, now: Instant) {
        self.all.iter_mut().for_each(|bucket| bucket.take(demand.amount(bucket.measure), now));
        self.resume(demand);
    }

    /// For a request whose demand was drawn before.
    pub fn resume(&mut self, demand: Demand) {
        self.in_flight = self.in_flight + demand;
    }

    pub fn settle(&mut self, estimate: Demand, actual: Demand, now: Instant) {
        self.in_flight = self.in_flight - estimate;
        for bucket in &mut self.all {
            bucket.take((actual - estimate).amount(bucket.measure), now);
        }
    }
}
