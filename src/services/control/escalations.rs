//! Overrides that the policy imposes by itself, for as long as a condition holds.

use weirgate_core::Instant;
use weirgate_core::admission::{Ledger, Moment, Override, Term};
use weirgate_core::policy::Condition;
use weirgate_core::replica::Corrupt;
use weirgate_core::service::Context;

use crate::overrides::Overrides;

/// One for each of the policy's rules.
#[derive(Default)]
pub struct Escalations(Vec<Observed>);

#[derive(Clone, Copy)]
struct Observed {
    holds: bool,
    since: Instant,
}

fn holds(condition: Condition, ledger: &Ledger, now: Moment) -> bool {
    match condition {
        Condition::Stage { pool, at_least } => ledger.stage(pool, now.at).severity() >= at_least,
        Condition::Queued { pool, class: Some(class), at_least } => ledger.queued(pool, class).0 >= at_least,
        Condition::Queued { pool, class: None, at_least } => ledger.waiters(pool).0 >= at_least,
        Condition::BudgetUsed { payer, budget, at_least } => {
            (budget.amount - ledger.unspent(payer, &budget, now.hour)).units() >= at_least * budget.amount.units()
        }
    }
}

impl Escalations {
    pub fn tick(&mut self, cx: &mut Context, overrides: &mut Overrides) -> Result<(), Corrupt> {
        // A filter that is only finishing its streams must not undo what the policy after it does.
        if !cx.replica.has_latest_policy() {
            return Ok(());
        }
        let (rules, now) = (&cx.policy.escalations, cx.replica.moment());
        let is_orphan =
            |active: &Override| matches!(active.term, Term::Escalation(id) if rules.iter().all(|rule| rule.id != id));
        while overrides.lift(cx, None, "the policy no longer has this rule", is_orphan)?.is_some() {}

        self.0.resize(rules.len(), Observed { holds: false, since: now.at });
        for (rule, observed) in rules.iter().zip(&mut self.0) {
            let (term, holds) = (Term::Escalation(rule.id), holds(rule.when, cx.ledger(), now));
            if observed.holds != holds {
                *observed = Observed { holds, since: now.at };
            }
            let is_in_force = |ledger: &Ledger| ledger.overrides().find(|active| active.term == term).is_some();
            if now.at < observed.since + rule.sustain || holds == is_in_force(cx.ledger()) {
                continue;
            }
            if holds {
                overrides.impose(cx, &rule.name, &rule.order, term, |ledger| !is_in_force(ledger))?;
            } else {
                overrides.lift(cx, None, "its condition has passed", |active| active.term == term)?;
            }
        }
        Ok(())
    }
}
