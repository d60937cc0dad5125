//! Moves each pool's ladder, and records its stages and its spells of scarcity. Whichever worker first sees
//! that something is due writes it, so each is recorded once.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Gate;
use crate::admission::Ledger;
use crate::admission::fact::Fact;
use crate::admission::scarcity::{Impact, Spell};
use crate::audit::Event;
use crate::clock::{self, MILLISECOND, Micros, SECOND};
use crate::health::Stage;
use crate::health::pauses::Cause;
use crate::host::Host;
use crate::id::Id;
use crate::journal::Corrupt;
use crate::policy::Policy;

/// A pool is scarce while a request has waited this long for it, and until it has shown no sign for the second span.
const LONG_WAIT: Micros = SECOND;
const QUIET: Micros = 10 * SECOND;

/// What this worker has seen since its last tick, by pool and class.
pub(super) type Tally = BTreeMap<Id, BTreeMap<Id, Impact>>;

pub(super) fn describe(spell: &Spell, has_ended: bool, policy: &Policy) -> Value {
    let named = |(class, impact): (&Id, &Impact)| {
        (policy.classes.iter().find(|it| it.id == *class).map_or("other", |it| &it.name).to_owned(), json!(impact))
    };
    json!({
        "pool": policy.pool_name(spell.pool),
        "start": clock::timestamp(spell.start_unix_ms),
        "end": has_ended.then(|| clock::timestamp(spell.start_unix_ms + (spell.last - spell.start) / MILLISECOND)),
        "worst_stage": spell.worst_stage,
        "impact": spell.impact.iter().map(named).collect::<Value>(),
    })
}

/// What is wrong with a pool's account, if anything.
pub(super) fn account_fault(ledger: &Ledger, pool: Id, now: Micros) -> Option<&'static str> {
    match ledger.pauses(pool)?.account_fault(now)?.cause {
        Cause::QuotaSpent => Some("its quota is spent"),
        Cause::KeyRejected => Some("the provider rejects its key"),
        Cause::RetryAfter => None,
    }
}

fn cause(from: Stage, to: Stage) -> &'static str {
    match to {
        Stage::Normal if from == Stage::Open => "it serves requests again",
        Stage::Open => "its requests fail",
        Stage::Probing => "its cooldown has passed",
        _ if matches!(from, Stage::Open | Stage::Probing) => "its probes have passed",
        Stage::Normal if from == Stage::Ramping => "its ramp is over",
        _ if to.severity() > from.severity() => "its first output is slow",
        _ => "its first output is no longer slow",
    }
}

impl<H: Host> Gate<H> {
    pub(super) fn tally(&mut self, pool: Id, class: Id, impact: Impact) {
        if impact != Impact::default() {
            self.tally.entry(pool).or_default().entry(class).or_default().add(impact);
        }
    }

    /// Call on every tick.
    pub(super) fn watch_pools(&mut self) -> Result<(), Corrupt> {
        self.books.decide(|books| {
            books.ledger().due_stage(books.now()).map(|(pool, stage)| (Fact::Staged(pool, stage), ()))
        })?;
        for at in 0..self.policy.pools.len() {
            let pool = self.policy.pools[at].id;
            self.announce_stage(pool)?;
            self.note_scarcity(pool)?;
        }
        self.end_scarcity()
    }

    fn announce_stage(&mut self, pool: Id) -> Result<(), Corrupt> {
        let change = self.books.decide(|books| {
            let (from, to) = (books.ledger().announced_stage(pool), books.ledger().stage(pool, books.now()));
            (from != to).then_some((Fact::Announced(pool, to), (from, to)))
        })?;
        if let Some((from, to)) = change {
            let what = json!({"pool": self.policy.pool_name(pool), "from": from, "to": to});
            let fault = account_fault(self.books.ledger(), pool, self.books.now()).filter(|_| to == Stage::Open);
            let why = fault.or(Some(cause(from, to)));
            self.audit(Event { event: "stage", who: Some("weirgate"), what, why, until: None });
        }
        Ok(())
    }

    fn note_scarcity(&mut self, pool: Id) -> Result<(), Corrupt> {
        let impact: Vec<_> = self.tally.remove(&pool).into_iter().flatten().collect();
        let is_new = self.books.decide(|books| {
            let (ledger, now) = (books.ledger(), books.now());
            let (spell, stage) = (ledger.scarcity().open.get(&pool), ledger.stage(pool, now));
            let is_strained =
                stage != Stage::Normal || ledger.waiters(pool).1.is_some_and(|oldest| now >= oldest + LONG_WAIT);
            let is_news = spell.is_none_or(|spell| now >= spell.last + SECOND || stage.severity() > spell.worst_stage);
            let fact = || Fact::Strained { pool, impact: impact.clone(), unix_ms: books.unix_ms() };
            (!impact.is_empty() || is_strained && is_news).then(|| (fact(), spell.is_none()))
        })?;
        if let Some(spell) = self.books.ledger().scarcity().open.get(&pool).filter(|_| is_new == Some(true)) {
            self.audit(Event {
                event: "scarcity",
                who: Some("weirgate"),
                what: describe(spell, false, &self.policy),
                ..Event::default()
            });
            self.metrics.count_scarcity(&self.books.host, pool, self.policy.pool_name(pool));
        }
        Ok(())
    }

    fn end_scarcity(&mut self) -> Result<(), Corrupt> {
        let ended = self.books.decide(|books| {
            let spell = books.ledger().scarcity().open.values().find(|spell| books.now() >= spell.last + QUIET)?;
            Some((Fact::Eased(spell.pool), describe(spell, true, &self.policy)))
        })?;
        if let Some(what) = ended {
            self.audit(Event { event: "scarcity_ended", who: Some("weirgate"), what, ..Event::default() });
        }
        Ok(())
    }
}
