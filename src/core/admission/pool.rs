//! One pool's part of the ledger: its limits and its health, and what each start and end does to them.

use serde::{Deserialize, Serialize};

use super::bucket::{TokenBucket, TokenBuckets};
use super::cap_rules::CapRules;
use super::claim::{Claim, Need, PoolReason, Settlement, TicketId};
use super::demand::Demand;
use super::entry::ArrivalMode;
use super::first_outputs::FirstOutputs;
use super::flows::Work;
use super::held_by_provider::Aside;
use super::prefill::ReadStart;
use super::prompt_cache::PromptCache;
use super::provider_limits::ProviderLimits;
use crate::admission::lease::LeaseValidity;
use crate::health::{Applicant, Availability, Health, Outcome, Phase, Sample, Scope, Source, Timed};
use crate::policy::PoolTerms;
use crate::protocol::reply::Measure;
use crate::{Duration, Id, Instant, SortedMap, Stage};

/// How often a waiter that is set aside for the probes or the ramp looks for a slot.
const RATION_REVIEW: Duration = Duration::from_millis(100);

/// What a running request was charged.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Run {
    pub since: Instant,
    pub work: Work,
    /// What had been drawn from the provider's limits at its start.
    pub mark: Demand,
    /// Set for a turn of a conversation.
    pub read: Option<ReadStart>,
    pub is_probe: bool,
    pub is_preempted: bool,
    /// The ladder has had its sample.
    pub is_timed: bool,
}

/// How many of one class's requests run at a pool, and how many of its waiters would like that pool best.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ClassCount {
    pub active: u32,
    pub waiting: u32,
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
    pub cache: PromptCache,
    pub active: u32,
    pub classes: SortedMap<Id, ClassCount>,
    pub last_ticket: TicketId,
    /// The starts so far for each `PoolReason`.
    pub reasons: [u64; PoolReason::ALL.len()],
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
            cache: PromptCache::default(),
            active: 0,
            classes: SortedMap::default(),
            last_ticket: TicketId::default(),
            reasons: Default::default(),
            preemptions: TokenBucket::new(Measure::Requests, terms.preemptions),
            stopping: 0,
            announced_stage: Stage::Normal,
            share: None,
        }
    }

    pub fn configure(&mut self, terms: PoolTerms, loaded_at: Instant) {
        if loaded_at >= self.loaded_at {
            (self.terms, self.loaded_at, self.preemptions.rate) = (terms, loaded_at, terms.preemptions);
            self.buckets.configure(terms.requests, terms.tokens);
        }
    }

    pub fn class(&self, class: Id) -> ClassCount {
        self.classes.get(&class).copied().unwrap_or_default()
    }

    /// Whether its slots are of use to its group.
    pub fn is_up(&self, now: Instant) -> bool {
        now >= self.terms.drained_until && matches!(self.health.phase(&self.terms, now), Phase::Normal | Phase::Ramping)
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
        if now < self.terms.drained_until {
            return Availability::Drained { until: self.terms.drained_until };
        }
        let is_ramp_full = self.active >= self.own_part(self.health.ramped_limit(&self.terms, now), now);
        self.health.availability(&self.terms, applicant, is_ramp_full, now)
    }

    /// Until when a pause or the breaker keeps the request waiting, and whom else.
    pub fn withheld(&self, applicant: Applicant, now: Instant) -> Option<(Instant, Scope)> {
        self.health.rest(applicant, now).or_else(|| {
            let scope = self.health.rationed(&self.terms, now).filter(|scope| scope.covers(applicant.source))?;
            (self.free_slots(applicant.source, now) == 0).then_some((now + RATION_REVIEW, scope))
        })
    }

    /// The policy's rates, and those of the provider that hold for this request.
    pub fn rates(&self, need: Need, now: Instant) -> impl Iterator<Item = &TokenBucket> {
        self.buckets.iter().chain(self.provider_limits.binding(need.applicant.source, need.demand, now))
    }

    /// How long its tightest rate takes to refill what the request takes, in microseconds.
    pub fn refill_time(&self, need: Need, now: Instant) -> f64 {
        self.rates(need, now).map(|bucket| bucket.span(need.demand.amount(bucket.measure))).fold(0.0, f64::max)
    }

    pub fn start(&mut self, claim: &Claim, ticket: TicketId, priority: u32, mode: ArrivalMode, now: Instant) -> Run {
        let demand = Demand::of(claim.tokens);
        self.health.ladder.note_start(&self.terms, self.active, now);
        (self.active, self.last_ticket) = (self.active + 1, self.last_ticket.max(ticket));
        self.classes.get_or_default(claim.class).active += 1;
        let (drawn, is_probe, read) = if mode == ArrivalMode::Resumes {
            self.buckets.resume(demand);
            (Demand::default(), false, None)
        } else {
            self.buckets.draw(demand, now);
            self.reasons[claim.pool_reason as usize] += 1;
            (
                demand,
                self.health.start(&self.terms, claim.source(), now),
                self.cache.start(claim, ticket, priority, now),
            )
        };
        let mark = self.provider_limits.draw(claim.source(), drawn, now);
        Run { since: now, work: 0.0, mark, read, is_probe, is_preempted: false, is_timed: false }
    }

    pub fn end(
        &mut self,
        claim: &Claim,
        ticket: TicketId,
        run: &Run,
        end: &Settlement,
        has_waiters: bool,
        now: Instant,
    ) {
        let held = now - run.since;
        self.active = self.active.saturating_sub(1);
        self.classes.get_mut(&claim.class).into_iter().for_each(|it| it.active = it.active.saturating_sub(1));
        self.stopping = self.stopping.saturating_sub(run.is_preempted.into());
        self.buckets.settle(Demand::of(claim.tokens), end.demand(claim.tokens), now);
        if let Some(read) = run.read {
            self.cache.end(claim, ticket, (run.since, read), end, now);
            self.cache.prefill.reads_in_turn &= !self.terms.is_hosted;
        }

        let outcome = self.health.excused(end.outcome, run.since);
        if let Some((answer, timed)) = last_timing(claim, outcome, end.output, held).filter(|_| !run.is_timed) {
            self.health.time(&self.terms, &claim.call_size(answer), timed, now);
        }
        let is_overdue = end.is_unanswered && held >= self.first_outputs.overdue_after(claim);
        if let Some(took) = end.first_output {
            self.first_outputs.add(claim, took, now);
        }
        let sample = Sample {
            source: claim.source(),
            outcome,
            started: run.since,
            is_probe: run.is_probe,
            first_output: end.first_output.filter(|_| claim.streams).map(|took| (took, claim.tokens.uncached())),
            // The rest of a fleet is taken to be as busy.
            others: self.shared_slots(now).map_or(self.active, |share| {
                (u64::from(self.active) * u64::from(self.terms.max_active) / u64::from(share.max(1))) as u32
            }),
            has_waiters,
        };
        self.health.end(&self.terms, &sample, is_overdue, now);
        if let Some(report) = end.pause {
            self.health.pauses.report(sample.source, report, run.since, now);
        }
        if let Some(shown) = end.cap_rule {
            self.cap_rules.learn(sample.source, shown);
        }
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
