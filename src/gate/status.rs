//! What an operator sees of the gate.

use serde_json::{Value, json};

use super::{Gate, watching};
use crate::admission::lease::resource::{Kind, Resource};
use crate::clock::{self, MILLISECOND};
use crate::health::Stage;
use crate::host::Host;
use crate::policy::control::Payer;
use crate::policy::terms::Budget;
use crate::policy::{Mode, Pool};

impl<H: Host> Gate<H> {
    /// `roster` is the list of the fleet's members, if it could be read.
    pub(super) fn status(&self, roster: Option<Value>) -> Value {
        let (policy, scarcity) = (&self.policy, self.books.ledger().scarcity());
        let open = scarcity.open.values().map(|spell| watching::describe(spell, false, policy));
        let ended = scarcity.ended.iter().map(|spell| watching::describe(spell, true, policy));
        let mut status = json!({
            "policy": {"name": self.books.name(), "hash": policy.hash, "mode": policy.mode},
            "workers": self.books.workers(),
            "pools": policy.pools.iter().map(|pool| self.pool_status(pool)).collect::<Value>(),
            "budgets": self.budgets(),
            "overrides": self.list_overrides(),
            "scarcity": open.chain(ended).collect::<Value>(),
        });
        if let Some(fleet) = self.membership() {
            status["fleet"] = fleet;
            status["fleet"]["members"] = roster.into();
        }
        status
    }

    fn pool_status(&self, pool: &Pool) -> Value {
        let (ledger, now) = (self.books.ledger(), self.books.now());
        let classes = self.policy.classes.iter().map(|class| {
            let (queued, oldest) = ledger.queued(pool.id, class.id);
            let (active, is_paused) = ledger.class_at(pool.id, class.id, now);
            json!({
                "name": class.name,
                "mode": if class.terms.is_observed { Mode::Observe } else { Mode::Enforce },
                "active": active,
                "queued": queued,
                "oldest_queued_ms": oldest.map_or(0, |arrived| now.saturating_sub(arrived) / MILLISECOND),
                "paused": is_paused,
            })
        });
        json!({
            "name": pool.name,
            "stage": ledger.stage(pool.id, now),
            "fault": watching::account_fault(ledger, pool.id, now),
            "active": ledger.active(pool.id),
            "limit": ledger.limit(pool.id, now),
            "max_active": pool.terms.max_active,
            "lowered_by": self.lowered_by(pool),
            "scarce_since": ledger.scarcity().open.get(&pool.id).map(|spell| clock::timestamp(spell.start_unix_ms)),
            "classes": classes.collect::<Value>(),
        })
    }

    /// Why the pool's limit is below its `max_active`.
    fn lowered_by(&self, pool: &Pool) -> Vec<&'static str> {
        let (ledger, now, most) = (self.books.ledger(), self.books.now(), pool.terms.max_active);
        let slots = Resource { owner: pool.id, kind: Kind::PoolSlots };
        let share = ledger.lease().map_or(most, |lease| lease.cover.slots(lease.allowed(slots), most, now));
        let is_unwell = ledger.limit(pool.id, now).is_some_and(|limit| limit < share);
        let is_adaptive = pool.terms.min_active.is_some() && ledger.stage(pool.id, now) == Stage::Normal;
        let causes = [(share < most, "fleet"), (is_unwell, if is_adaptive { "adaptive" } else { "health" })];
        causes.into_iter().filter_map(|(holds, cause)| holds.then_some(cause)).collect()
    }

    fn budgets(&self) -> Vec<Value> {
        let describe = |kind: &str, name: &str, payer, budget: Budget| {
            let remaining = self.books.ledger().unspent(payer, &budget, self.books.moment().hour);
            json!({kind: name, "amount": budget.amount.units(), "per": budget.per, "remaining": remaining.units()})
        };
        let classes = self.policy.classes.iter();
        let of_classes =
            classes.filter_map(|it| Some(describe("class", &it.name, Payer::Class(it.id), it.terms.budget?)));
        let mut tenants: Vec<_> = self.policy.tenants.iter().collect();
        tenants.sort_unstable_by_key(|(name, _)| *name);
        let of_tenants = tenants
            .into_iter()
            .filter_map(|(name, it)| Some(describe("tenant", name, Payer::Tenant(it.id), it.limits?.budget?)));
        of_classes.chain(of_tenants).collect()
    }
}
