//! What an operator sees of the gate.

use serde_json::{Value, json};
use weirgate_core::admission::PoolReason;
use weirgate_core::admission::lease::{Resource, ResourceKind};
use weirgate_core::policy::{Budget, Mode, Payer, Pool};
use weirgate_core::service::Context;
use weirgate_core::{Stage, access, time};

use crate::monitor;
use crate::overrides::list_overrides;

pub fn status(cx: &Context) -> Value {
    let (policy, scarcity) = (cx.policy, cx.ledger().scarcity());
    let open = scarcity.open.values().map(|episode| monitor::describe(episode, false, policy));
    let ended = scarcity.ended.iter().map(|episode| monitor::describe(episode, true, policy));
    json!({
        "policy": {"name": cx.audit.policy, "hash": policy.hash, "mode": policy.mode},
        "workers": cx.replica.workers(),
        "pools": policy.pools.iter().map(|pool| pool_status(cx, pool)).collect::<Value>(),
        "budgets": budgets(cx),
        "overrides": list_overrides(cx.ledger()),
        "scarcity": open.chain(ended).collect::<Value>(),
    })
}

fn pool_status(cx: &Context, pool: &Pool) -> Value {
    let (ledger, now) = (cx.ledger(), cx.now());
    let classes = cx.policy.classes.iter().map(|class| {
        let (queued, oldest) = ledger.queued_first_for(pool.id, class.id);
        let (active, is_paused) = ledger.class_at(pool.id, class.id, now);
        json!({
            "name": class.name,
            "mode": if class.terms.is_observed { Mode::Observe } else { Mode::Enforce },
            "active": active,
            "queued": queued,
            "oldest_queued_ms": oldest.map_or(0, |arrived| (now - arrived).as_millis()),
            "paused": is_paused,
        })
    });
    let reasons = ledger.pool_reasons(pool.id).filter(|(reason, count)| *reason != PoolReason::Only && *count > 0);
    let conversations = ledger
        .conversations(pool.id, now)
        .map(|it| json!({"under_way": it.under_way, "cache_tokens": it.cache_size, "unread_tokens": it.unread_tokens}));
    json!({
        "name": pool.name,
        "drained": now < pool.terms.drained_until,
        "chosen": reasons.map(|(reason, count)| (reason.name(), count)).collect::<Value>(),
        "conversations": conversations,
        "stage": ledger.stage(pool.id, now),
        "fault": credential_fault(cx, pool).or(monitor::account_fault(ledger, pool.id, now).map(Into::into)),
        "active": ledger.active(pool.id),
        "limit": ledger.limit(pool.id, now),
        "max_active": pool.terms.max_active,
        "lowered_by": lowered_by(cx, pool),
        "scarce_since": ledger.scarcity().open.get(&pool.id).map(|episode| time::timestamp(episode.start_unix_ms)),
        "classes": classes.collect::<Value>(),
    })
}

fn credential_fault(cx: &Context, pool: &Pool) -> Option<String> {
    let credential = pool.credential.as_ref()?;
    let lack = access::lack(cx.shared, credential, cx.now()).map(|why| format!("it has no credential: {why}"));
    lack.or_else(|| Some(format!("its token is not being renewed: {}", access::trouble(cx.shared, credential)?)))
}

/// Why the pool's limit is below its `max_active`.
fn lowered_by(cx: &Context, pool: &Pool) -> Vec<&'static str> {
    let (ledger, now, most) = (cx.ledger(), cx.now(), pool.terms.max_active);
    let slots = Resource { owner: pool.id, kind: ResourceKind::PoolSlots };
    let share = ledger.lease().map_or(most, |lease| lease.slots(slots, most, now));
    let is_unwell = ledger.limit(pool.id, now).is_some_and(|limit| limit < share);
    let is_adaptive = pool.terms.min_active.is_some() && ledger.stage(pool.id, now) == Stage::Normal;
    let causes = [(share < most, "fleet"), (is_unwell, if is_adaptive { "adaptive" } else { "health" })];
    causes.into_iter().filter_map(|(holds, cause)| holds.then_some(cause)).collect()
}

fn budgets(cx: &Context) -> Vec<Value> {
    let describe = |kind: &str, name: &str, payer, budget: Budget| {
        let remaining = cx.ledger().unspent(payer, &budget, cx.replica.moment().hour);
        json!({kind: name, "amount": budget.amount.units(), "per": budget.per, "remaining": cx.ledger().knows_spend(payer).then(|| remaining.units())})
    };
    let classes = cx.policy.classes.iter();
    let of_classes = classes.filter_map(|it| Some(describe("class", &it.name, Payer::Class(it.id), it.terms.budget?)));
    let of_tenants = cx
        .policy
        .listed_tenants()
        .filter_map(|(name, it)| Some(describe("tenant", name, Payer::Tenant(it.id), it.limits?.budget?)));
    of_classes.chain(of_tenants).collect()
}
