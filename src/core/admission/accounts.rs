//! What each limited tenant has in use, across all pools.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::balance::{BudgetBalance, Funds};
use super::bucket::{self, TokenBuckets};
use super::claim::{Claim, FlowId, Moment, Settlement, TicketId};
use super::demand::Demand;
use super::lease::{Lease, resource};
use crate::admission::lease::{Resource, ResourceKind};
use crate::policy::TenantLimits;
use crate::{Id, Instant, SortedMap};

/// Beyond this, tenants that the policy does not list share one account.
const MAX_ACCOUNTS: usize = 20_000;
/// Each entry may add one account, so forgetting two keeps up.
const FORGOTTEN_PER_ENTRY: usize = 2;

/// Why a tenant's own limits keep a request from starting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TenantBlock {
    Slots,
    Rate { until: Instant },
    Budget(Funds),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Account {
    pub limits: TenantLimits,
    pub active: u32,
    pub buckets: TokenBuckets,
    pub balance: BudgetBalance,
    /// By priority, then arrival.
    waiters: BTreeMap<(u32, TicketId), (FlowId, Demand)>,
    /// The demand of those waiters, by priority.
    waiting: SortedMap<u32, Demand>,
    forget_at: Option<Instant>,
}

impl Lease {
    fn tenant_block(&self, owner: Id, account: &Account, claim: &Claim, now: Moment) -> Option<TenantBlock> {
        let (limits, of) = (&account.limits, |kind| Resource { owner, kind });
        let funds = limits
            .budget
            .map(|it| self.funds(of(ResourceKind::TenantBudget), &it, account.balance, claim.price, now.hour));
        if let Some(funds @ (Funds::Held | Funds::Spent)) = funds {
            return Some(TenantBlock::Budget(funds));
        }
        let slots = |limit| self.slots(of(ResourceKind::TenantSlots), limit, now.at);
        if limits.max_active.is_some_and(|limit| account.active >= slots(limit)) {
            return Some(TenantBlock::Slots);
        }
        let until = self.rates_ready_at(resource::of_tenant(owner, limits), Demand::of(claim.tokens), now.at)?;
        Some(TenantBlock::Rate { until })
    }
}

impl Account {
    fn set_limits(&mut self, limits: TenantLimits) {
        self.limits = limits;
        self.buckets.configure(limits.requests, limits.tokens);
    }
    pub fn tenant_block(
        &self,
        claim: &Claim,
        (priority, ticket): (u32, TicketId),
        lease: Option<&Lease>,
        now: Moment,
    ) -> Option<TenantBlock> {
        if let Some(tenant_block) =
            lease.and_then(|lease| lease.tenant_block(claim.account.as_ref()?.0, self, claim, now))
        {
            return Some(tenant_block);
        }
        let funds = self.limits.budget.map(|budget| self.balance.funds(&budget, claim.price, now.hour));
        if let Some(funds @ (Funds::Held | Funds::Spent)) = funds {
            return Some(TenantBlock::Budget(funds));
        }
        if self.limits.max_active.is_some_and(|limit| self.active >= limit) {
            return Some(TenantBlock::Slots);
        }
        // Room is left for the tenant's foremost waiter in another queue, or small requests could starve it.
        let foremost = self.waiters.range(..(priority, ticket)).next().map(|(_, waiter)| waiter);
        let kept =
            foremost.filter(|(flow, _)| *flow != FlowId::of(claim)).map(|(_, demand)| *demand).unwrap_or_default();
        let until = bucket::ready_at(
            self.buckets.iter(),
            Demand::of(claim.tokens),
            |bucket| kept.amount(bucket.measure),
            now.at,
        );
        (until > now.at).then_some(TenantBlock::Rate { until })
    }

    pub fn demand_ahead(&self, priority: u32) -> Demand {
        self.waiting
            .iter()
            .take_while(|(other, _)| **other <= priority)
            .fold(Demand::default(), |sum, (_, demand)| sum + *demand)
    }

    pub fn add_waiter(&mut self, claim: &Claim, priority: u32, ticket: TicketId) {
        let demand = Demand::of(claim.tokens);
        self.waiters.insert((priority, ticket), (FlowId::of(claim), demand));
        let waiting = self.waiting.get_or_default(priority);
        *waiting = *waiting + demand;
    }

    pub fn remove_waiter(&mut self, priority: u32, ticket: TicketId) {
        if let Some(((_, demand), waiting)) =
            self.waiters.remove(&(priority, ticket)).zip(self.waiting.get_mut(&priority))
        {
            *waiting = *waiting - demand;
        }
    }

    pub fn start(&mut self, claim: &Claim, is_resumed: bool, now: Instant) {
        self.active += 1;
        self.balance.hold(claim.price);
        if is_resumed {
            self.balance.uncharge(claim.price);
            self.buckets.resume(Demand::of(claim.tokens));
        } else {
            self.buckets.draw(Demand::of(claim.tokens), now);
        }
    }

    pub fn end(&mut self, claim: &Claim, settlement: &Settlement, now: Moment) {
        self.active = self.active.saturating_sub(1);
        self.buckets.settle(Demand::of(claim.tokens), settlement.demand(claim.tokens), now.at);
        self.balance.settle(self.limits.budget, claim.price, settlement.cost, now.hour);
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Accounts {
    open: BTreeMap<Id, Account>,
    /// Accounts with no requests, by when they will be as good as new.
    idle: BTreeSet<(Instant, Id)>,
}

impl Accounts {
    pub fn get(&self, claim: &Claim) -> Option<&Account> {
        self.open.get(&claim.account.as_ref()?.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Account> {
        self.open.values()
    }

    pub fn has_room_for(&self, tenant: Id) -> bool {
        self.open.len() < MAX_ACCOUNTS || self.open.contains_key(&tenant)
    }

    /// Opens the claim's account, or brings its limits up to date, so that the claim can be judged.
    pub fn prepare(&mut self, claim: &Claim, now: Instant) {
        let Some((_, limits)) = claim.account.as_deref() else { return };
        if self.get(claim).is_none_or(|account| account.limits != *limits) {
            self.edit(claim, now, |account| account.set_limits(*limits));
        }
    }

    /// Closes an account that `prepare` has just opened.
    pub fn discard(&mut self, claim: &Claim) {
        if let Some(&(id, _)) = claim.account.as_deref()
            && let Some(Account { forget_at: Some(at), .. }) = self.open.remove(&id)
        {
            self.idle.remove(&(at, id));
        }
    }

    /// For a tenant whose waiters should not have to wait for its next claim.
    pub fn set_limits(&mut self, tenant: Id, limits: TenantLimits) {
        self.open.get_mut(&tenant).into_iter().for_each(|account| account.set_limits(limits));
    }

    pub fn of(&self, tenant: Id) -> Option<&Account> {
        self.open.get(&tenant)
    }

    pub fn edit(&mut self, claim: &Claim, now: Instant, change: impl FnOnce(&mut Account)) {
        let Some(&(id, _)) = claim.account.as_deref() else { return };
        let account = self.open.entry(id).or_default();
        if let Some(at) = account.forget_at.take() {
            self.idle.remove(&(at, id));
        }
        change(account);
        if account.active == 0 && account.waiters.is_empty() {
            let at = account.buckets.full_at(now).max(now + account.balance.memory(account.limits.budget));
            account.forget_at = Some(at);
            self.idle.insert((at, id));
        }
    }

    pub fn forget_idle(&mut self, now: Instant) {
        for _ in 0..FORGOTTEN_PER_ENTRY {
            let Some(&(_, id)) = self.idle.first().filter(|(at, _)| *at < now) else { return };
            self.idle.pop_first();
            self.open.remove(&id);
        }
    }
}
