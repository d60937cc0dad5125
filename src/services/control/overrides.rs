//! Puts overrides in force and ends them, on every worker, and keeps this worker's policy in step with them.

use std::rc::Rc;

use serde_json::{Value, json};
use weirgate_core::admission::{JournalEntry, Ledger, Override, Term};
use weirgate_core::policy::{Order, Policy};
use weirgate_core::replica::{Corrupt, Replica};
use weirgate_core::service::{Context, Effect};
use weirgate_core::telemetry::Event;
use weirgate_core::time;

use crate::changes;

const FLEET_IDS: std::ops::Range<u64> = 100_000_000_000..1_000_000_000_000;

pub struct Overrides {
    /// The policy as it was loaded, and with the overrides applied.
    loaded: Rc<Policy>,
    applied: Rc<Policy>,
    /// That of the overrides in `applied`. `None` until it first looks.
    revision: Option<u64>,
}

pub fn describe(active: &Override) -> Value {
    let mut described = json!({
        "id": active.id.to_string(),
        "by": active.by,
        "reason": active.order.reason,
        "since": time::timestamp(active.since_unix_ms),
        "until": active.until_unix_ms().map(time::timestamp),
    });
    for (key, action) in active.order.action() {
        described[key] = action;
    }
    described
}

pub fn list_overrides(ledger: &Ledger) -> Value {
    ledger.overrides().active.iter().map(describe).collect()
}

fn what(active: &Override) -> Value {
    let mut what = active.order.action();
    what.insert("id".into(), active.id.to_string().into());
    what.into()
}

/// The first worker to load a policy records it.
fn adopt_policy(cx: &mut Context) -> Result<(), Corrupt> {
    if !cx.replica.adopt()? {
        return Ok(());
    }
    let earlier = cx.shared.cell("policy").replace(cx.policy.document.as_bytes());
    let mut what = json!({"hash": cx.policy.hash});
    if let Some(earlier) = earlier.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        let (changes, count) =
            changes::between(&earlier, &serde_json::from_str(&cx.policy.document).unwrap_or_default());
        (what["changes"], what["change_count"]) = (changes.into(), count.into());
    }
    cx.audit.write(Event { event: "policy", who: Some("configuration"), what, ..Event::default() });
    Ok(())
}

impl Overrides {
    pub fn new(policy: Rc<Policy>) -> Overrides {
        Overrides { loaded: policy.clone(), applied: policy, revision: None }
    }

    /// Whether to `sync` before a request is classified. That costs a read.
    pub fn may_be_stale(&self) -> bool {
        self.revision.is_none() || self.applied.can_be_overridden()
    }

    /// Catches up with the ledger, and applies its overrides to the policy.
    pub fn sync(&mut self, cx: &mut Context) -> Result<(), Corrupt> {
        cx.replica.catch_up()?;
        if self.revision.is_none() {
            adopt_policy(cx)?;
        }
        // Writing the terms catches up again, and may find them outdated already.
        while self.revision != Some(cx.ledger().overrides().revision) {
            let overrides = cx.ledger().overrides();
            self.revision = Some(overrides.revision);
            let mut policy = self.loaded.clone();
            for active in &overrides.active {
                // One that names what a later policy has dropped does nothing.
                _ = weirgate_config::apply_order(Rc::make_mut(&mut policy), &active.order, active.ends_at());
            }
            let tenants = policy.tenants_changed_from(&self.applied);
            self.applied = policy.clone();
            cx.effects.push(Effect::UsePolicy(policy));
            cx.replica.set_terms(&self.applied, tenants)?;
        }
        Ok(())
    }

    /// Puts an order in force, if `is_allowed` holds of the current ledger.
    pub(crate) fn impose(
        &mut self,
        cx: &mut Context,
        by: &str,
        order: &Order,
        term: Term,
        is_allowed: impl Fn(&Ledger) -> bool,
    ) -> Result<Option<Override>, Corrupt> {
        // The Envoys of a fleet cannot count their overrides together.
        let fleet_id = cx.policy.fleet.is_some().then(|| cx.random.u64(FLEET_IDS));
        self.write(cx, |replica| {
            let id = fleet_id.unwrap_or(replica.ledger().overrides().revision + 1);
            let since_unix_ms = replica.clock().unix_ms();
            is_allowed(replica.ledger()).then(|| Override {
                id,
                by: by.into(),
                order: order.clone(),
                since_unix_ms,
                term,
            })
        })
    }

    /// For one that another Envoy has imposed.
    pub fn import(&mut self, cx: &mut Context, imposed: &Override) {
        let is_new = |ledger: &Ledger| ledger.overrides().find(|active| active.id == imposed.id).is_none();
        _ = self.write(cx, |replica| is_new(replica.ledger()).then(|| imposed.clone()));
    }

    fn write(
        &mut self,
        cx: &mut Context,
        new: impl Fn(&Replica) -> Option<Override>,
    ) -> Result<Option<Override>, Corrupt> {
        cx.replica.catch_up()?;
        let imposed =
            cx.replica.decide(|replica| new(replica).map(|new| (JournalEntry::Imposed(new.clone().into()), new)))?;
        if let Some(new) = &imposed {
            let event = if matches!(new.term, Term::Escalation(_)) { "escalation" } else { "override" };
            let (who, why) = (Some(&*new.by), Some(&*new.order.reason));
            self.announce(cx, Event { event, who, what: what(new), why, until: new.until_unix_ms() })?;
        }
        Ok(imposed)
    }

    /// Ends the first override that `is_it`. `who` is `None` if nobody asked for that.
    pub fn lift(
        &mut self,
        cx: &mut Context,
        who: Option<&str>,
        why: &str,
        is_it: impl Fn(&Override) -> bool,
    ) -> Result<Option<Override>, Corrupt> {
        let lifted = cx.replica.decide(|replica| {
            replica.ledger().overrides().find(&is_it).map(|active| (JournalEntry::Lifted(active.id), active.clone()))
        })?;
        if let Some(lifted) = &lifted {
            let event = if matches!(lifted.term, Term::Escalation(_)) { "escalation_ended" } else { "override_ended" };
            let who = who.or(Some(&lifted.by));
            self.announce(cx, Event { event, who, what: what(lifted), why: Some(why), until: None })?;
        }
        Ok(lifted)
    }

    /// Call on every tick.
    pub fn expire(&mut self, cx: &mut Context) -> Result<(), Corrupt> {
        let now = cx.now();
        while self.lift(cx, None, "expired", |active| active.ends_at() <= now)?.is_some() {}
        Ok(())
    }

    fn announce(&mut self, cx: &mut Context, event: Event) -> Result<(), Corrupt> {
        cx.audit.write(event);
        self.sync(cx)?;
        cx.replica.wake_all();
        cx.replica.serve_waiters();
        Ok(())
    }
}
