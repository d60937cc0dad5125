//! Moves each pool's ladder, and records its stages and its episodes of scarcity. Whichever worker first sees
//! that something is due writes it, so each is recorded once.

use serde_json::{Value, json};
use weirgate_core::admission::{Episode, Impact, JournalEntry, Ledger};
use weirgate_core::health::Cause;
use weirgate_core::policy::{Policy, Pool};
use weirgate_core::replica::Corrupt;
use weirgate_core::request::{Actions, Call, Summary};
use weirgate_core::service::Context;
use weirgate_core::telemetry::Event;
use weirgate_core::{Duration, Id, Instant, Reason, SECOND, SortedMap, Stage, time};

/// A pool is scarce while a request has waited this long for it, and until it has shown no sign for `QUIET`.
const LONG_WAIT: Duration = SECOND;
const QUIET: Duration = Duration::from_secs(10);
/// A shorter wait is no sign of scarcity.
const NOTICEABLE_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct PoolMonitor {
    /// What this worker has seen since its last tick, by pool and class.
    impact: SortedMap<Id, SortedMap<Id, Impact>>,
}

pub fn describe(episode: &Episode, has_ended: bool, policy: &Policy) -> Value {
    let named = |(class, impact): (&Id, &Impact)| {
        (policy.classes.iter().find(|it| it.id == *class).map_or("other", |it| &it.name).to_owned(), json!(impact))
    };
    json!({
        "pool": policy.pool_name(episode.pool),
        "start": time::timestamp(episode.start_unix_ms),
        "end": has_ended.then(|| time::timestamp(episode.start_unix_ms + (episode.last - episode.start).as_millis())),
        "worst_stage": episode.worst_stage,
        "impact": episode.impact.iter().map(named).collect::<Value>(),
    })
}

/// What is wrong with a pool's account, if anything.
pub fn account_fault(ledger: &Ledger, pool: Id, now: Instant) -> Option<&'static str> {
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

fn announce_stage(cx: &mut Context, pool: &Pool) -> Result<(), Corrupt> {
    let change = cx.replica.decide(|replica| {
        let (from, to) = (replica.ledger().announced_stage(pool.id), replica.ledger().stage(pool.id, replica.now()));
        (from != to).then_some((JournalEntry::Announced(pool.id, to), (from, to)))
    })?;
    if let Some((from, to)) = change {
        let what = json!({"pool": pool.name, "from": from, "to": to});
        let why = account_fault(cx.ledger(), pool.id, cx.now()).filter(|_| to == Stage::Open).or(Some(cause(from, to)));
        cx.audit.write(Event { event: "stage", who: Some("weirgate"), what, why, until: None });
    }
    Ok(())
}

impl PoolMonitor {
    /// Call for each caller's request that has been decided.
    pub fn note(&mut self, cx: &Context, call: &Call, summary: &Summary) {
        let class = call.class(cx.policy);
        let lacked_room = summary.decision.reason.is_some_and(|reason| match reason {
            // Neither an override's pause nor a tenant's own rate says anything of the pool.
            Reason::Paused => class.terms.paused_until <= cx.now(),
            Reason::RateLimited => {
                cx.policy.tenant(&call.caller.tenant).limits.is_none_or(|it| it.requests.or(it.tokens).is_none())
            }
            _ => reason.shows_scarcity(),
        });
        let is_deferred = summary.decision.actions == Actions::DEFERRED;
        let impact = Impact {
            refused: (lacked_room && !is_deferred).into(),
            delayed: (lacked_room && is_deferred || summary.sent.is_some() && summary.waited >= NOTICEABLE_WAIT).into(),
            rerouted: summary.route(call).is_fallback.into(),
            reduced: summary.is_reduced().into(),
        };
        if impact != Impact::default() {
            self.impact.get_or_default(summary.own_route(call).pool(cx.policy).id).get_or_default(class.id).add(impact);
        }
    }

    pub fn has_news(&self) -> bool {
        !self.impact.is_empty()
    }

    pub fn tick(&mut self, cx: &mut Context) -> Result<(), Corrupt> {
        let policy = cx.policy;
        cx.replica.decide(|replica| {
            replica.ledger().due_stage(replica.now()).map(|(pool, stage)| (JournalEntry::Staged(pool, stage), ()))
        })?;
        for pool in &policy.pools {
            announce_stage(cx, pool)?;
            self.note_scarcity(cx, pool.id)?;
        }
        let ended = cx.replica.decide(|replica| {
            let episode =
                replica.ledger().scarcity().open.values().find(|episode| replica.now() >= episode.last + QUIET)?;
            Some((JournalEntry::Eased(episode.pool), describe(episode, true, policy)))
        })?;
        if let Some(what) = ended {
            cx.audit.write(Event { event: "scarcity_ended", who: Some("weirgate"), what, ..Event::default() });
        }
        Ok(())
    }

    fn note_scarcity(&mut self, cx: &mut Context, pool: Id) -> Result<(), Corrupt> {
        let impact: Vec<_> = self.impact.remove(&pool).into_iter().flatten().collect();
        let is_new = cx.replica.decide(|replica| {
            let (ledger, now) = (replica.ledger(), replica.now());
            let (episode, stage) = (ledger.scarcity().open.get(&pool), ledger.stage(pool, now));
            let is_strained =
                stage != Stage::Normal || ledger.waiters(pool).1.is_some_and(|oldest| now >= oldest + LONG_WAIT);
            let is_news =
                episode.is_none_or(|episode| now >= episode.last + SECOND || stage.severity() > episode.worst_stage);
            let entry = || JournalEntry::Strained { pool, impact: impact.clone(), unix_ms: replica.clock().unix_ms() };
            (!impact.is_empty() || is_strained && is_news).then(|| (entry(), episode.is_none()))
        })?;
        if let Some(episode) = cx.replica.ledger().scarcity().open.get(&pool).filter(|_| is_new == Some(true)) {
            let what = describe(episode, false, cx.policy);
            cx.audit.write(Event { event: "scarcity", who: Some("weirgate"), what, ..Event::default() });
            cx.metrics.count_scarcity(pool, cx.policy.pool_name(pool));
        }
        Ok(())
    }
}
