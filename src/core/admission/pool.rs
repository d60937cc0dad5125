//! One pool's part of the ledger: what runs, what waits, and what each start and end does to them.

use serde::{Deserialize, Serialize};

use super::bucket::{TokenBucket, TokenBuckets};
use super::cap_rules::CapRules;
use super::claim::{Claim, Settlement, TicketId};
use super::demand::Demand;
use super::entry::ArrivalMode;
use super::first_outputs::FirstOutputs;
use super::flows::Work;
use super::held_by_provider::Aside;
use super::provider_limits::ProviderLimits;
use super::queue::Queue;
use crate::admission::lease::LeaseValidity;
use crate::health::{Applicant, Availability, Health, Outcome, Sample, Source, Timed};
use crate::policy::{ClassTerms, PoolTerms};
use crate::protocol::reply::Measure;
use crate::{Average, Duration, Id, Instant, SECOND, Stage, sorted};

/// How long a request is taken to last before any has ended.
const FIRST_GUESS: Duration = SECOND;
/// A class may be this many requests ahead of its `min_share`, or behind it, for each slot of that share.
const CREDIT_REQUESTS: f64 = 2.0;

/// What a running request was charged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub since: Instant,
    work: Work,
    /// What had been drawn from the provider's limits at its start.
    pub mark: Demand,
    pub is_probe: bool,
    pub is_preempted: bool,
    /// The ladder has had its sample.
    pub is_timed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Pool {
    pub terms: PoolTerms,
    pub loaded_at: Instant,
    pub health: Health,
    pub buckets: TokenBuckets,
    pub provider_limits: ProviderLimits,
    pub aside: Aside,
    pub first_outputs: FirstOutputs,
    pub cap_rules: CapRules,
    /// From the highest priority to the lowest.
    pub queues: Vec<Queue>,
    pub active: u32,
    pub holds: Average,
    pub preemptions: TokenBucket,
    /// Preempted requests that have not ended yet.
    pub stopping: u32,
    pub announced_stage: Stage,
    /// In a fleet: the slots that this Envoy has been given, and for how long.
    pub share: Option<(f64, LeaseValidity)>,
}

impl Pool {
    pub fn new(terms: PoolTerms) -> Pool {
        Pool {
            terms,
            loaded_at: Instant::ZERO,
            health: Health::default(),
            buckets: TokenBuckets::default(),
            provider_limits: ProviderLimits::default(),
            aside: Aside::default(),
            first_outputs: FirstOutputs::default(),
            cap_rules: CapRules::default(),
            queues: Vec::new(),
            active: 0,
            holds: Average::default(),
            preemptions: TokenBucket::new(Measure::Requests, terms.preemptions),
            stopping: 0,
            announced_stage: Stage::Normal,
            share: None,
        }
    }

    pub fn configure(&mut self, terms: PoolTerms, classes: &[(Id, ClassTerms)], loaded_at: Instant) {
        if loaded_at >= self.loaded_at {
            (self.terms, self.loaded_at, self.preemptions.rate) = (terms, loaded_at, terms.preemptions);
            self.buckets.configure(terms.requests, terms.tokens);
        }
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

    /// The part of `max_active` that the pool's health allows.
    pub fn soundness(&self, now: Instant) -> f64 {
        f64::from(self.health.limit(&self.terms, now)) / f64::from(self.terms.max_active)
    }

    fn shared_slots(&self, now: Instant) -> Option<u32> {
        self.share.map(|(allowed, validity)| validity.slots(allowed, self.terms.max_active, now))
    }

    /// How many requests may be in flight here. In a fleet that can be none.
    pub fn slots(&self, now: Instant) -> u32 {
        self.own_part(self.health.limit(&self.terms, now), now)
    }

    fn own_part(&self, limit: u32, now: Instant) -> u32 {
        let scaled = |share: u32| (u64::from(share) * u64::from(limit)).div_ceil(self.terms.max_active.into()) as u32;
        self.shared_slots(now).map_or(limit, scaled)
    }

    /// The same as a measure of the pool's size, so at least one.
    pub fn limit(&self, now: Instant) -> u32 {
        self.slots(now).max(1)
    }

    /// The probes and the ramp hold back only those whom the pool was failing.
    pub fn free_slots(&self, source: Source, now: Instant) -> u32 {
        let limit = match self.health.rationed(&self.terms, now).is_some_and(|scope| scope.covers(source)) {
            true if self.health.awaits_probes(&self.terms, now) => 0,
            true => self.health.ramped_limit(&self.terms, now),
            false => self.health.full_limit(&self.terms, now),
        };
        self.own_part(limit, now).saturating_sub(self.active)
    }

    pub fn availability(&self, applicant: Applicant, now: Instant) -> Availability {
        let is_ramp_full = self.active >= self.own_part(self.health.ramped_limit(&self.terms, now), now);
        self.health.availability(&self.terms, applicant, is_ramp_full, now)
    }

    /// The policy's rates, and those of the provider that hold for this claim.
    pub fn rates(&self, claim: &Claim, now: Instant) -> impl Iterator<Item = &TokenBucket> {
        self.buckets.iter().chain(self.provider_limits.binding(claim.source(), Demand::of(claim.tokens), now))
    }

    pub fn usual_hold(&self, queue: &Queue) -> f64 {
        queue.traffic.holds.mean().or(self.holds.mean()).unwrap_or(FIRST_GUESS.as_micros_f64()).max(1.0)
    }

    /// The work of a request on the pool's slots, and on its tightest rate limit.
    pub fn work_by_kind(&self, claim: &Claim, demand: Demand, hold: f64, now: Instant) -> (Work, Work) {
        let on_rates = self.rates(claim, now).map(|bucket| bucket.span(demand.amount(bucket.measure)));
        (hold / f64::from(self.limit(now)), on_rates.fold(0.0, f64::max))
    }

    pub fn work(&self, claim: &Claim, demand: Demand, hold: f64, now: Instant) -> Work {
        let (on_slots, on_rates) = self.work_by_kind(claim, demand, hold, now);
        on_slots.max(on_rates)
    }

    pub fn expected_hold(&self, queue: &Queue, claim: &Claim) -> f64 {
        queue.flows.usual_hold(claim.tenant).unwrap_or_else(|| self.usual_hold(queue))
    }

    fn credit_bound(&self, queue: &Queue, work: Work, now: Instant) -> Work {
        let (limit, slots) = (f64::from(self.limit(now)), self.share_of_slots(queue, now).ceil());
        CREDIT_REQUESTS * work.max(slots * self.usual_hold(queue) / limit)
    }

    /// `mode` is `Waits` for a request that is leaving the queue.
    pub fn start(&mut self, claim: &Claim, ticket: TicketId, mode: ArrivalMode, now: Instant) -> Option<Run> {
        let (queue, demand) = (self.queue(claim.class)?, Demand::of(claim.tokens));
        let work = self.work(claim, demand, self.expected_hold(queue, claim), now);
        let bound = self.credit_bound(queue, work, now);
        let is_stoppable = queue.terms.preemptible && !queue.terms.is_observed && !self.is_owed(queue, claim, now);
        let queue = self.queue_mut(claim.class)?;
        // Another worker may have started a waiter that this one had set aside.
        queue.bring_back(claim, ticket);
        queue.active += 1;
        queue.flows.start(claim, work);
        queue.traffic.start(demand, mode == ArrivalMode::Waits, now);
        queue.spend_credit(work, bound, now);
        if is_stoppable && !claim.is_subrequest {
            queue.stoppable.insert((now, ticket));
        }
        self.health.ladder.note_start(&self.terms, self.active, now);
        self.active += 1;
        let (drawn, is_probe) = if mode == ArrivalMode::Resumes {
            self.buckets.resume(demand);
            (Demand::default(), false)
        } else {
            self.buckets.draw(demand, now);
            (demand, self.health.start(&self.terms, claim.source(), now))
        };
        let mark = self.provider_limits.draw(claim.source(), drawn, now);
        Some(Run { since: now, work, mark, is_probe, is_preempted: false, is_timed: false })
    }

    pub fn preempt(&mut self, claim: &Claim, ticket: TicketId, run: &mut Run, now: Instant) {
        self.queue_mut(claim.class).map(|queue| queue.stoppable.remove(&(run.since, ticket)));
        self.preemptions.take(1.0, now);
        self.stopping += u32::from(!std::mem::replace(&mut run.is_preempted, true));
    }

    pub fn end(
        &mut self,
        claim: &Claim,
        ticket: TicketId,
        run: &Run,
        settlement: &Settlement,
        now: Instant,
    ) -> Option<()> {
        let (estimate, actual) = (Demand::of(claim.tokens), Demand::settled(claim.tokens, settlement));
        let held = now - run.since;
        let work = self.work(claim, actual, held.as_micros_f64(), now);
        let bound = self.credit_bound(self.queue(claim.class)?, work.max(run.work), now);
        // A refusal comes at once, and says nothing of how long real work takes.
        let did_work =
            matches!(settlement.outcome, Outcome::Success | Outcome::OutOfTime | Outcome::Silent | Outcome::Abandoned);
        let queue = self.queue_mut(claim.class)?;
        queue.active = queue.active.saturating_sub(1);
        queue.stoppable.remove(&(run.since, ticket));
        queue.flows.end(claim, run.work, work, did_work.then_some(held), now);
        queue.traffic.end(did_work.then_some(held), claim.tokens.output > 0, now);
        // Work that was thrown away is no part of the class's `min_share`.
        let kept = if settlement.outcome == Outcome::Preempted { 0.0 } else { work };
        queue.spend_credit(kept - run.work, bound, now);
        if did_work {
            self.holds.add(held.as_micros_f64(), now);
        }
        self.active = self.active.saturating_sub(1);
        self.stopping = self.stopping.saturating_sub(run.is_preempted.into());
        self.buckets.settle(estimate, actual, now);
        let outcome = self.health.excused(settlement.outcome, run.since);
        if let Some((answer, timed)) = last_timing(claim, outcome, settlement.output, held).filter(|_| !run.is_timed) {
            self.health.time(&self.terms, &claim.call_size(answer), timed, now);
        }
        let is_overdue = settlement.is_unanswered && held >= self.first_outputs.overdue_after(claim);
        if let Some(took) = settlement.first_output {
            self.first_outputs.add(claim, took, now);
        }
        let sample = Sample {
            source: claim.source(),
            outcome,
            started: run.since,
            is_probe: run.is_probe,
            first_output: settlement.first_output.filter(|_| claim.streams).map(|took| (took, claim.tokens.input)),
            // The rest of a fleet is taken to be as busy.
            others: self.shared_slots(now).map_or(self.active, |share| {
                (u64::from(self.active) * u64::from(self.terms.max_active) / u64::from(share.max(1))) as u32
            }),
            has_waiters: self.has_waiters(),
        };
        self.health.end(&self.terms, &sample, is_overdue, now);
        if let Some(report) = settlement.pause {
            self.health.pauses.report(sample.source, report, run.since, now);
        }
        if let Some(shown) = settlement.cap_rule {
            self.cap_rules.learn(sample.source, shown);
        }
        Some(())
    }
}

/// What the end of a request shows of the pool's speed, with the size of the answer that it waited for.
fn last_timing(claim: &Claim, outcome: Outcome, output: u32, held: Duration) -> Option<(u32, Timed)> {
    let is_bounded = claim.tokens.cap > 0 || claim.tokens.output == 0;
    match outcome {
        Outcome::Silent => Some((0, Timed::Never)),
        _ if claim.streams => None,
        Outcome::Success => Some((output, Timed::After(held))),
        Outcome::OutOfTime | Outcome::Abandoned if is_bounded => Some((claim.tokens.cap, Timed::NotWithin(held))),
        _ => None,
    }
}
