//! The ledger: who holds what and who waits, for the whole process.
//!
//! Every worker keeps its own copy and applies the same entries in the same order (see `journal`). So this
//! is plain single-threaded code. `apply` changes the ledger; `schedule` and `arrival` only decide.

mod accounts;
mod arrival;
mod balance;
mod bucket;
pub mod cap_rules;
pub mod claim;
mod demand;
pub mod entry;
mod first_outputs;
mod flows;
mod forecast;
mod group;
mod groups;
mod held_by_provider;
mod held_by_tenant;
pub mod idempotency;
pub mod lease;
pub mod overrides;
mod placement;
mod pool;
mod preemption;
mod prefill;
mod prompt_cache;
mod provider_limits;
mod queue;
mod retry_budget;
pub mod scarcity;
mod schedule;
mod shares;
#[cfg(test)]
mod tests;
mod tokens;
mod traffic;
mod usage_estimates;
mod view;
mod working_set;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::accounts::Accounts;
pub use self::arrival::Admission;
use self::balance::BudgetBalance;
pub use self::cap_rules::CapRule;
pub use self::claim::{
    Claim, EarlierTurn, MemberId, Moment, Placement, PoolChoice, PoolReason, RetryRole, Settlement, Spread, TicketId,
    Turn,
};
use self::demand::Demand;
pub use self::entry::{ArrivalMode, Dismissal, JournalEntry, Label, Shutdown};
use self::groups::Groups;
use self::held_by_tenant::Parking;
use self::idempotency::Keys;
pub use self::idempotency::{IdempotencyKey, KeyFate};
use self::lease::Lease;
use self::overrides::Overrides;
pub use self::overrides::{Override, Term};
use self::pool::{Pool, Run};
pub use self::prompt_cache::SHORTEST_CACHED;
use self::retry_budget::RetryBudget;
use self::scarcity::Scarcity;
pub use self::scarcity::{Episode, Impact};
pub use self::schedule::Plan;
pub use self::tokens::{Tokens, narrow};
use self::usage_estimates::UsageEstimates;
pub use self::view::{Funding, TicketState};
use crate::health::Outcome;
use crate::policy::{ClassTerms, PoolTerms};
use crate::{Id, Instant, SortedMap};

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    /// The lowest number free when it joined. It names the member's wake-up queue, so those stay few.
    pub queue_number: u32,
    pub beats: u64,
    loaded_at: Instant,
}

#[derive(Debug, Serialize, Deserialize)]
struct Ticket {
    owner: MemberId,
    claim: Box<Claim>,
    state: State,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum State {
    /// A reload may change its class's priority, so it remembers the one under which it was filed.
    Waiting {
        priority: u32,
    },
    Running(Run),
    /// It holds nothing, and stays only until its owner has seen why.
    Dismissed(Dismissal),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    now: Moment,
    next_member: MemberId,
    next_ticket: TicketId,
    members: SortedMap<MemberId, Member>,
    tickets: BTreeMap<TicketId, Ticket>,
    groups: Groups,
    accounts: Accounts,
    class_balances: SortedMap<Id, BudgetBalance>,
    retry_budgets: SortedMap<Id, RetryBudget>,
    keys: Keys,
    overrides: Overrides,
    scarcity: Scarcity,
    /// Set in a fleet.
    lease: Option<Lease>,
    /// When the policy that says whether there is one was loaded.
    fleet_loaded_at: Instant,
    parking: Parking,
    usage_estimates: UsageEstimates,
    labels: SortedMap<Label, SortedMap<Id, ()>>,
    shutdown: Option<Shutdown>,
}

impl Ledger {
    /// Returns the ticket, if any, whose owner must now act.
    pub fn apply(&mut self, now: Moment, entry: JournalEntry) -> Option<(MemberId, TicketId)> {
        self.now = now;
        self.accounts.forget_idle(now.at);
        match entry {
            JournalEntry::Started(ticket, choice) => return self.start(ticket, choice),
            JournalEntry::Dismissed(ticket, why) => return self.dismiss(ticket, why),
            JournalEntry::Preempted(ticket) => return self.preempt(ticket),
            JournalEntry::Configured { loaded_at, pools, classes, tenants, fleet } => {
                self.configure(loaded_at, &pools, &classes);
                if loaded_at >= self.fleet_loaded_at {
                    self.fleet_loaded_at = loaded_at;
                    self.set_fleet(fleet);
                }
                self.share_pools();
                for (tenant, limits) in tenants {
                    self.accounts.set_limits(tenant, limits);
                    self.unpark(tenant);
                }
            }
            JournalEntry::Adopted(policy, loaded_at) => self.overrides.policy = Some((policy, loaded_at)),
            JournalEntry::Leased(change) => self.change_lease(*change)?,
            JournalEntry::Imposed(imposed) => self.overrides.add(*imposed, self.lease.is_some()),
            JournalEntry::Stopping(shutdown) => self.shutdown = Some(shutdown),
            JournalEntry::Lifted(id) => self.overrides.remove(id),
            JournalEntry::Announced(pool, stage) => self.groups.pool_mut(pool)?.announced_stage = stage,
            JournalEntry::Strained { pool, impact, unix_ms } => {
                self.scarcity.note(pool, self.stage(pool, now.at), &impact, unix_ms, now.at);
            }
            JournalEntry::Eased(pool) => self.scarcity.end(pool),
            JournalEntry::Joined { loaded_at } => self.join(loaded_at),
            JournalEntry::Beat(member) => self.members.get_mut(&member)?.beats += 1,
            JournalEntry::Left(member) => self.remove_member(member),
            JournalEntry::Arrived { owner, claim, mode } => self.arrive(owner, claim, mode)?,
            JournalEntry::Ended(ticket, settlement) => self.end(ticket, &settlement)?,
            JournalEntry::Labelled(label, name) => _ = self.labels.get_or_default(label).insert(name, ()),
            JournalEntry::Advised { ticket, pause, allowances } => {
                let (pool, claim, run) = self.running(ticket)?;
                let (source, drawn) = (claim.source(), [Demand::of(claim.tokens), run.mark]);
                if let Some(report) = pause {
                    pool.health.pauses.report(source, report, run.since, now.at);
                }
                for allowance in &allowances {
                    pool.provider_limits.advise(source, allowance, run.since, drawn, now.at);
                }
            }
            JournalEntry::Timed(ticket, timed) => {
                let (pool, claim, run) = self.running(ticket)?;
                pool.cache.prefill.finish(ticket, now.at);
                pool.health.time(&pool.terms, &claim.call_size(0), timed, now.at);
                run.is_timed = true;
            }
            JournalEntry::Staged(pool, stage) => self.groups.pool_mut(pool)?.health.ladder.move_to(stage, now.at),
            JournalEntry::Retried { class, tenant } => {
                self.retry_budgets.get_or_default(class).add(tenant, -1.0, now.at)
            }
            JournalEntry::Proved(ticket) => {
                let (pool, claim, run) = self.running(ticket)?;
                pool.health.pass_probe(
                    &pool.terms,
                    claim.source(),
                    run.since,
                    std::mem::take(&mut run.is_probe),
                    now.at,
                );
            }
        }
        None
    }

    fn running(&mut self, ticket: TicketId) -> Option<(&mut Pool, &Claim, &mut Run)> {
        let Ticket { claim, state: State::Running(run), .. } = self.tickets.get_mut(&ticket)? else { return None };
        Some((self.groups.pool_mut(claim.pool)?, claim, run))
    }

    fn configure(&mut self, loaded_at: Instant, pools: &[(Id, PoolTerms)], classes: &[(Id, ClassTerms)]) {
        let regrouped = self.groups.configure(pools, classes, loaded_at);
        for (id, Ticket { claim, state, .. }) in
            self.tickets.iter().filter(|(_, it)| regrouped.contains(&it.claim.pool))
        {
            let Some(group) = self.groups.of_mut(claim.pool) else { continue };
            match (state, group.queue_mut(claim.class)) {
                (State::Waiting { .. }, _) => _ = group.add_waiter(claim, *id, self.now.at),
                (State::Running(run), Some(queue)) => queue.add_running(claim, *id, run, queue.is_preemptible()),
                _ => {}
            }
        }
        self.groups.drop_unused(self.members.values().map(|member| member.loaded_at).fold(loaded_at, Ord::min));
        let is_known = |class: &Id| self.groups.iter().any(|group| group.queue(*class).is_some());
        self.class_balances.retain(|class, _| is_known(class));
        self.retry_budgets.retain(|class, _| is_known(class));
    }

    fn join(&mut self, loaded_at: Instant) {
        let taken: Vec<_> = self.members.values().map(|member| member.queue_number).collect();
        let queue_number = (0..).find(|queue_number| !taken.contains(queue_number)).unwrap_or_default();
        self.members.insert(self.next_member, Member { queue_number, beats: 0, loaded_at });
        self.next_member.0 += 1;
    }

    fn remove_member(&mut self, member: MemberId) {
        self.members.remove(&member);
        let owned = self.tickets.iter().filter(|(_, ticket)| ticket.owner == member);
        // Nobody saw these requests end, so each is charged all that it held.
        let lost = |claim: &Claim| Settlement {
            outcome: Outcome::Abandoned,
            input: claim.tokens.input,
            cached: claim.tokens.cached,
            output: claim.tokens.output,
            cost: claim.price,
            key: KeyFate::Spent,
            ..Settlement::UNSENT
        };
        for (ticket, settlement) in owned.map(|(id, ticket)| (*id, lost(&ticket.claim))).collect::<Vec<_>>() {
            self.end(ticket, &settlement);
        }
    }

    fn arrive(&mut self, owner: MemberId, claim: Box<Claim>, mode: ArrivalMode) -> Option<()> {
        let (id, now) = (self.next_ticket, self.now.at);
        self.next_ticket.0 += 1;
        self.members.get(&owner)?;
        self.accounts.prepare(&claim, now);
        if let Some(role) = claim.retry {
            let retries = if let RetryRole::Earns(part) = role { part.into() } else { -1.0 };
            self.retry_budgets.get_or_default(claim.class).add(claim.tenant, retries, now);
        }

        let group = self.groups.of_mut(claim.pool)?;
        let queue = group.queue_mut(claim.class)?;
        queue.traffic.arrive(queue.active + queue.waiting() + 1, claim.reach, now);
        let state = if mode == ArrivalMode::Waits {
            let priority = queue.terms.priority;
            group.note_return(&claim, now);
            group.add_waiter(&claim, id, now);
            self.accounts.edit(&claim, now, |account| account.add_waiter(&claim, priority, id));
            self.unpark_account_of(&claim);
            self.ask_fleet(&claim);
            State::Waiting { priority }
        } else {
            self.run(&claim, id, mode)?
        };
        if let Some(key) = &claim.key {
            self.keys.take(claim.tenant, key, now);
        }
        self.tickets.insert(id, Ticket { owner, claim, state });
        Some(())
    }

    fn run(&mut self, claim: &Claim, id: TicketId, mode: ArrivalMode) -> Option<State> {
        let now = self.now.at;
        let run = self.groups.of_mut(claim.pool)?.start(claim, id, mode, now)?;
        self.accounts.edit(claim, now, |account| account.start(claim, mode == ArrivalMode::Resumes, now));
        let balance = self.class_balances.get_or_default(claim.class);
        balance.hold(claim.price);
        if mode == ArrivalMode::Resumes {
            balance.uncharge(claim.price);
            self.count_for_fleet(claim, Demand::default(), -claim.price.units());
        } else {
            self.count_for_fleet(claim, Demand::of(claim.tokens), 0.0);
        }
        Some(State::Running(run))
    }

    fn start(&mut self, id: TicketId, choice: PoolChoice) -> Option<(MemberId, TicketId)> {
        let mut placed = self.tickets.get(&id)?.claim.clone();
        placed.settle_on(choice);
        let told = self.leave_queue(id, |ledger| ledger.run(&placed, id, ArrivalMode::Waits))?;
        self.tickets.get_mut(&id)?.claim = placed;
        Some(told)
    }

    fn dismiss(&mut self, id: TicketId, why: Dismissal) -> Option<(MemberId, TicketId)> {
        self.leave_queue(id, |_| Some(State::Dismissed(why)))
    }

    fn leave_queue(
        &mut self,
        id: TicketId,
        next_state: impl FnOnce(&mut Ledger) -> Option<State>,
    ) -> Option<(MemberId, TicketId)> {
        let State::Waiting { priority } = self.tickets.get(&id)?.state else { return None };
        let (Ticket { owner, claim, .. }, now) = (self.tickets.remove(&id)?, self.now.at);
        // Another worker may have started a waiter that this one had set aside.
        self.groups.of_mut(claim.pool)?.queue_mut(claim.class)?.bring_back(&claim, id);
        let state = next_state(self)?;
        self.unpark_account_of(&claim);
        self.groups.of_mut(claim.pool)?.remove_waiter(&claim, id, now);
        self.accounts.edit(&claim, now, |account| account.remove_waiter(priority, id));
        self.tickets.insert(id, Ticket { owner, claim, state });
        Some((owner, id))
    }

    fn preempt(&mut self, id: TicketId) -> Option<(MemberId, TicketId)> {
        let Ticket { owner, claim, state: State::Running(run) } = self.tickets.get_mut(&id)? else { return None };
        self.groups.of_mut(claim.pool)?.preempt(claim, id, run, self.now.at);
        Some((*owner, id))
    }

    fn end(&mut self, id: TicketId, settlement: &Settlement) -> Option<()> {
        self.dismiss(id, Dismissal::Expired);
        let Ticket { claim, state, .. } = self.tickets.remove(&id)?;
        if let Some(key) = &claim.key {
            self.keys.settle(key, if matches!(state, State::Running(_)) { settlement.key } else { KeyFate::Free });
        }
        let State::Running(run) = state else { return None };
        let (now, group) = (self.now, self.groups.of_mut(claim.pool)?);
        group.end(&claim, id, &run, settlement, now.at)?;
        let budget = group.queue(claim.class)?.terms.budget;
        self.class_balances.get_or_default(claim.class).settle(budget, claim.price, settlement.cost, now.hour);
        self.accounts.edit(&claim, now.at, |account| account.end(&claim, settlement, now));
        self.unpark_account_of(&claim);
        let overrun = settlement.demand(claim.tokens) - Demand::of(claim.tokens);
        self.count_for_fleet(&claim, overrun, settlement.cost.units());
        self.usage_estimates.learn(&claim, settlement, now.at);
        Some(())
    }

    fn unpark_account_of(&mut self, claim: &Claim) {
        if let Some(&(account, _)) = claim.account.as_deref() {
            self.unpark(account);
        }
    }

    fn unpark(&mut self, account: Id) {
        for flow in self.parking.release(account) {
            if let Some(queue) = self.groups.of_mut(flow.pool).and_then(|group| group.queue_mut(flow.class)) {
                queue.flows.set_parked(flow.tenant, false);
            }
        }
    }
}
