//! What the rest of the filter may ask of the ledger.

use super::balance::{self, BudgetBalance};
use super::cap_rules::CapRule;
use super::claim::{Claim, MemberId, Moment, PoolChoice, PoolReason, TicketId};
use super::entry::{Dismissal, Label, Shutdown};
use super::forecast::Forecast;
use super::group::Group;
use super::idempotency::IdempotencyKey;
use super::lease::Lease;
use super::overrides::Overrides;
use super::queue::Queue;
use super::scarcity::Scarcity;
use super::usage_estimates::UsageEstimates;
use super::{Ledger, Member, State};
use crate::health::{Applicant, Availability, Pauses, Phase, Source};
use crate::policy::{Budget, Payer};
use crate::protocol::reply::Measure;
use crate::{Duration, Id, Instant, Money, Refusal, Stage};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TicketState {
    Waiting,
    Running,
    Preempted,
    Dismissed(Dismissal),
}

/// How one budget stands.
#[derive(Clone, Copy, Debug)]
pub struct Funding {
    pub payer: Payer,
    pub amount: Money,
    pub unspent: Money,
    /// The part of `unspent` that running requests hold.
    pub held: Money,
    /// The hour since 1970 at which it is renewed.
    pub turns_at: u32,
}

/// How one pool's conversations stand.
pub struct Conversations {
    pub under_way: usize,
    /// In tokens. Set once evictions have shown it.
    pub cache_size: Option<u64>,
    pub unread_tokens: u32,
}

impl Ledger {
    /// The time of the latest entry.
    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn next_member(&self) -> MemberId {
        self.next_member
    }

    pub fn next_ticket(&self) -> TicketId {
        self.next_ticket
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.get(&id)
    }

    /// False also for one that has joined since this copy was caught up.
    pub fn has_left(&self, id: MemberId) -> bool {
        id < self.next_member && !self.members.contains_key(&id)
    }

    /// Fails if another request has used this `Idempotency-Key`.
    pub fn check_key(&self, key: &IdempotencyKey, now: Instant) -> Result<(), Refusal> {
        self.keys.check(key, now)
    }

    pub fn members(&self) -> impl Iterator<Item = (MemberId, &Member)> {
        self.members.iter().map(|(id, member)| (*id, member))
    }

    pub fn ticket_state(&self, ticket: TicketId) -> Option<TicketState> {
        Some(match self.tickets.get(&ticket)?.state {
            State::Waiting { .. } => TicketState::Waiting,
            State::Running(run) if run.is_preempted => TicketState::Preempted,
            State::Running(_) => TicketState::Running,
            State::Dismissed(why) => TicketState::Dismissed(why),
        })
    }

    pub fn usage_estimates(&self) -> &UsageEstimates {
        &self.usage_estimates
    }

    pub(super) fn place_of(&self, claim: &Claim) -> Option<(&Group, &Queue)> {
        let group = self.groups.of(claim.pool)?;
        Some((group, group.queue(claim.class)?))
    }

    pub fn forecast(&self, claim: &Claim, now: Moment) -> Option<Forecast> {
        self.place_of(claim).map(|(group, queue)| self.forecast_at(group, queue, claim, now))
    }

    /// Where a ticket runs, and why there.
    pub fn pool_of(&self, ticket: TicketId) -> Option<PoolChoice> {
        let ticket = self.tickets.get(&ticket).filter(|ticket| matches!(ticket.state, State::Running(_)))?;
        Some(PoolChoice { pool: ticket.claim.pool, reason: ticket.claim.pool_reason })
    }

    /// Where the claim would go if all its pools had room.
    pub fn likely_pool(&self, claim: &Claim, now: Instant) -> PoolChoice {
        let chosen =
            self.groups.of(claim.pool).and_then(|group| group.choose(claim, group.candidates(claim, now), now));
        chosen.unwrap_or(PoolChoice { pool: claim.pool, reason: claim.pool_reason })
    }

    /// For `Claim::reach`. Zero if that is all of its group.
    pub fn reach(&self, claim: &Claim) -> u64 {
        let Some(group) = self.groups.of(claim.pool).filter(|group| group.pools.len() > 1) else { return 0 };
        let usual: Vec<_> = claim.placements().filter(|it| it.overflow == 0).collect();
        if group.pools.len() > usual.len() { group.reach(|pool| usual.iter().any(|it| it.pool == pool)) } else { 0 }
    }

    /// Whether a conversation of the tenant may go on at the pool, after `pause`, without waiting for room in its cache.
    pub fn is_under_way(&self, pool: Id, tenant: Id, pause: Duration, now: Instant) -> bool {
        self.groups.pool(pool).is_some_and(|pool| pool.cache.working_set.keeps(tenant, pause, now))
    }

    /// The share of a returning conversation's tokens that the pool is likely to have in its cache.
    pub fn hit_share(&self, pool: Id, tenant: Id) -> f64 {
        self.groups.pool(pool).map_or(1.0, |pool| pool.cache.working_set.hit_share(tenant))
    }

    /// Whether the provider's own reports show that it does not count cache reads.
    pub fn has_free_reads(&self, pool: Id, source: Source) -> bool {
        self.groups.pool(pool).is_some_and(|pool| pool.provider_limits.has_free_reads(source))
    }

    pub fn conversations(&self, pool: Id, now: Instant) -> Option<Conversations> {
        let cache = &self.groups.pool(pool)?.cache;
        Some(Conversations {
            under_way: cache.working_set.under_way(now),
            cache_size: cache.working_set.learned_size(now),
            unread_tokens: cache.prefill.backlog(now),
        })
    }

    /// How many requests have started at the pool for each reason.
    pub fn pool_reasons(&self, pool: Id) -> impl Iterator<Item = (PoolReason, u64)> {
        PoolReason::ALL.into_iter().zip(self.groups.pool(pool).map(|pool| pool.reasons).unwrap_or_default())
    }

    pub fn quickest_output(&self, claim: &Claim, now: Instant) -> Duration {
        self.groups.pool(claim.pool).map_or(Duration::ZERO, |pool| pool.first_outputs.quickest(claim, now))
    }

    pub fn cap_rule(&self, claim: &Claim) -> CapRule {
        self.groups.pool(claim.pool).map(|pool| pool.cap_rules.get(claim.source())).unwrap_or_default()
    }

    pub fn phase(&self, pool: Id, now: Instant) -> Phase {
        self.groups.pool(pool).map_or(Phase::Normal, |pool| pool.health.phase(&pool.terms, now))
    }

    /// Set while the breaker is open or probing for this source: when its cooldown ends.
    pub fn tripped_until(&self, pool: Id, source: Source) -> Option<Instant> {
        self.groups.pool(pool)?.health.tripped_until(source)
    }

    pub fn stage(&self, pool: Id, now: Instant) -> Stage {
        self.groups.pool(pool).map_or(Stage::Normal, |pool| pool.health.stage(&pool.terms, now))
    }

    /// The share of the pool's requests to which a stage of the ladder applies.
    pub fn force(&self, pool: Id, stage: Stage, now: Instant) -> f64 {
        self.groups.pool(pool).map_or(0.0, |pool| pool.health.ladder.force(&pool.terms, stage, now))
    }

    pub fn is_any_pool_slow(&self) -> bool {
        self.groups.pools().any(|(_, pool)| pool.health.ladder.stage() != Stage::Normal)
    }

    /// Whether a slow pool should get a request that would go elsewhere, to show if it has recovered.
    pub fn wants_probe(&self, pool: Id, now: Instant) -> bool {
        self.groups.pool(pool).is_some_and(|pool| pool.health.ladder.wants_probe(&pool.terms, pool.active, now))
    }

    /// A pool whose ladder is due to move, and the stage to which.
    pub fn due_stage(&self, now: Instant) -> Option<(Id, Stage)> {
        self.groups.pools().find_map(|(id, pool)| Some((*id, pool.health.ladder.due(&pool.terms, now)?)))
    }

    /// How long a stream's first output may take before it counts as slow.
    pub fn timeout(&self, claim: &Claim) -> Option<Duration> {
        let pool = self.groups.pool(claim.pool)?;
        pool.health.timeout(&pool.terms, &claim.call_size(0))
    }

    pub fn has_retry_left(&self, class: Id, tenant: Id, now: Instant) -> bool {
        self.retry_budgets.get(&class).is_none_or(|budget| budget.has_one(tenant, now))
    }

    /// Like the forecast's, but endless if the request would find its queue full.
    pub fn expected_wait(&self, claim: &Claim, now: Moment) -> Duration {
        let Some((group, queue)) = self.place_of(claim) else { return Duration::ZERO };
        match self.forecast_at(group, queue, claim, now).wait() {
            wait if !wait.is_zero() && queue.waiting() >= queue.terms.max_queue => Duration::MAX,
            wait => wait,
        }
    }

    pub fn availability(&self, pool: Id, applicant: Applicant, now: Instant) -> Availability {
        self.groups.pool(pool).map_or(Availability::Usable, |pool| pool.availability(applicant, now))
    }

    pub fn active(&self, pool: Id) -> u32 {
        self.groups.pool(pool).map_or(0, |pool| pool.active)
    }

    pub fn limit(&self, pool: Id, now: Instant) -> Option<u32> {
        self.groups.pool(pool).map(|pool| pool.slots(now))
    }

    /// How many wait for the pool or the others of its group, and when the oldest arrived.
    pub fn queued(&self, pool: Id, class: Id) -> (u32, Option<Instant>) {
        let queue = self.groups.of(pool).and_then(|group| group.queue(class));
        queue.map_or((0, None), |queue| (queue.waiting(), queue.by_arrival.first().map(|(arrived, _)| *arrived)))
    }

    /// The same, with each waiter counted only at the pool that it would like best.
    pub fn queued_first_for(&self, pool: Id, class: Id) -> (u32, Option<Instant>) {
        let count = self.groups.pool(pool).map_or(0, |pool| pool.class(class).waiting);
        (count, self.queued(pool, class).1.filter(|_| count > 0))
    }

    /// As `queued`, over all classes.
    pub fn waiters(&self, pool: Id) -> (u32, Option<Instant>) {
        let queues = self.groups.of(pool).into_iter().flat_map(|group| &group.queues);
        let oldest = queues.clone().filter_map(|queue| queue.by_arrival.first()).map(|(arrived, _)| *arrived).min();
        (queues.map(Queue::waiting).sum(), oldest)
    }

    /// How many of the class's requests run there, and whether it is paused.
    pub fn class_at(&self, pool: Id, class: Id, now: Instant) -> (u32, bool) {
        let place = self.groups.pool(pool).zip(self.groups.of(pool).and_then(|group| group.queue(class)));
        place.map_or((0, false), |(pool, queue)| {
            (pool.class(class).active, pool.pause_left(queue, now) > Duration::ZERO)
        })
    }

    pub fn announced_stage(&self, pool: Id) -> Stage {
        self.groups.pool(pool).map_or(Stage::Normal, |pool| pool.announced_stage)
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub fn scarcity(&self) -> &Scarcity {
        &self.scarcity
    }

    pub fn shutdown(&self) -> Option<Shutdown> {
        self.shutdown
    }

    /// Whether Envoy is stopping, and every worker has finished.
    pub fn is_drained(&self) -> bool {
        self.shutdown.is_some() && self.members.is_empty()
    }

    /// Whether `unspent` counts all that has been spent. A fleet tells an Envoy only of the budgets that it uses.
    pub fn knows_spend(&self, payer: Payer) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.heard > 0 && lease.lines.contains_key(&payer.into()))
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    pub fn pauses(&self, pool: Id) -> Option<&Pauses> {
        self.groups.pool(pool).map(|pool| &pool.health.pauses)
    }

    /// In a fleet, with what all its Envoys have spent.
    fn balance(&self, payer: Payer, budget: &Budget, hour: u32) -> BudgetBalance {
        let balance = match payer {
            Payer::Tenant(tenant) => self.accounts.of(tenant).map(|account| account.balance),
            Payer::Class(class) => self.class_balances.get(&class).copied(),
        };
        let balance = balance.unwrap_or_default();
        self.lease.as_ref().map_or(balance, |lease| lease.widen(payer.into(), budget, balance, hour))
    }

    pub fn unspent(&self, payer: Payer, budget: &Budget, hour: u32) -> Money {
        self.balance(payer, budget, hour).unspent(budget, hour)
    }

    pub fn has_account_room(&self, tenant: Id) -> bool {
        self.accounts.has_room_for(tenant)
    }

    /// Each budget that applies to the claim.
    pub fn budgets(&self, claim: &Claim, hour: u32) -> impl Iterator<Item = Funding> + use<'_> {
        let of_tenant = claim.account.as_deref().and_then(|(id, limits)| Some((Payer::Tenant(*id), limits.budget?)));
        let of_class =
            self.place_of(claim).and_then(|(_, queue)| Some((Payer::Class(claim.class), queue.terms.budget?)));
        of_tenant.into_iter().chain(of_class).map(move |(payer, budget)| {
            let (balance, turns_at) = (self.balance(payer, &budget, hour), balance::period(budget.per, hour).1);
            Funding {
                payer,
                amount: budget.amount,
                unspent: balance.unspent(&budget, hour),
                held: balance.held(),
                turns_at,
            }
        })
    }

    /// Neither spent nor held.
    pub fn remaining_budget(&self, claim: &Claim, hour: u32) -> Option<Money> {
        self.budgets(claim, hour).map(|budget| budget.unspent - budget.held).min()
    }

    /// What is left of the tenant's own rate.
    pub fn remaining_rate(&self, claim: &Claim, measure: Measure, now: Instant) -> Option<u64> {
        let mut buckets = self.accounts.get(claim)?.buckets.iter();
        buckets.find(|bucket| bucket.measure == measure).map(|bucket| bucket.remaining(now) as u64)
    }

    pub fn labelled(&self, label: Label) -> usize {
        self.labels.get(&label).map_or(0, |names| names.len())
    }

    pub fn is_labelled(&self, label: Label, name: Id) -> bool {
        self.labels.get(&label).is_some_and(|names| names.contains_key(&name))
    }

    /// Whether nothing at all is held: no ticket, slot or money.
    pub fn is_at_rest(&self) -> bool {
        self.tickets.is_empty()
            && self.groups.iter().all(|group| group.queues.iter().all(Queue::is_empty))
            && self.groups.pools().all(|(_, pool)| {
                pool.active + pool.stopping == 0 && pool.classes.values().all(|count| count.active + count.waiting == 0)
            })
            && self.accounts.iter().all(|account| account.active == 0 && account.balance.held() == Money::ZERO)
            && self.class_balances.values().all(|balance| balance.held() == Money::ZERO)
    }
}
