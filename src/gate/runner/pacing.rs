//! When the runner starts a job: only while its pool has room to spare.

use std::rc::Rc;

use super::{Jobs, Slot};
use crate::classify::Profile;
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::gate::call::bare_claim;
use crate::gate::{Gate, deferral};
use crate::health::{Phase, Stage};
use crate::host::Host;
use crate::id::Id;
use crate::jobs::backlog::{Hindrance, LaneKey};
use crate::jobs::record::Kind;
use crate::matrix::Uses;
use crate::money::Money;
use crate::route::{self, Choice};

/// A job starts only if this part of its pool stays free, since it cannot be preempted.
const HEADROOM: f64 = 0.25;
/// A job shows nothing until it is whole, so as a breaker's probe it would keep callers out for long.
const CALLERS_PROBE_FIRST: Micros = 5 * SECOND;
/// A job has been found room, so it should hardly have to wait.
const MAX_WAIT: Micros = SECOND;
/// Of the jobs that run at once: their number, and their size if each is as large as it may be.
const MAX_RUNS: (u64, u64) = (256, 256 << 20);
const MAX_LOOKS: usize = 8;

impl<H: Host> Gate<H> {
    pub(super) fn start_looks(&mut self, jobs: &mut Jobs) {
        let looks = jobs.visits.iter().filter(|visit| visit.slot.is_none()).count();
        for _ in looks..MAX_LOOKS {
            let Some(job) = jobs.backlog.next_due(self.books.now(), self.books.unix_ms()) else { return };
            let visit = jobs.visit(job, None, self.random.u128(..));
            self.follow_visit(jobs, visit);
        }
    }

    /// Each lane gets one turn a pass, and every start is followed by a poll.
    pub(super) fn start_runs(&mut self, jobs: &mut Jobs) {
        let now = self.books.now();
        let most = MAX_RUNS.0.min(MAX_RUNS.1 / jobs.bucket.terms.max_job_bytes) as usize;
        let mut pass = jobs.backlog.begin_pass(now);
        for class in 0..self.policy.classes.len() {
            while jobs.visits.len() < most + MAX_LOOKS
                && self.memory.has_room(jobs.bucket.terms.max_job_bytes as usize)
                && let Some(lane) = jobs.backlog.next_lane(&mut pass, &self.policy.classes[class].name)
            {
                match self.pool_with_room(jobs, &lane) {
                    Some((pool, wait)) if wait < MAX_WAIT => self.start_run(jobs, lane, pool),
                    Some(_) => jobs.backlog.pass_over(&mut pass, lane, Hindrance::Tenant),
                    None => jobs.backlog.pass_over(&mut pass, lane, Hindrance::Pool),
                }
            }
        }
    }

    fn start_run(&mut self, jobs: &mut Jobs, lane: LaneKey, pool: Id) {
        let Some(job) = jobs.backlog.take(&lane) else { return };
        jobs.paces.entry(pool).or_default().start(self.books.now());
        jobs.next_pass = 0;
        let slot = Slot { pool, lane, run: Rc::default(), errand: None };
        let visit = jobs.visit(job, Some(slot), self.random.u128(..));
        self.follow_visit(jobs, visit);
    }

    fn class_named(&self, name: &str) -> Option<usize> {
        self.policy.classes.iter().position(|class| class.name == name)
    }

    pub(super) fn job_profile(&self, class: &str, kind: &Kind, max_cost: Option<Money>) -> Option<Profile> {
        let class = self.class_named(class)?;
        let timeout = self.policy.classes[class].deadline;
        Some(Profile {
            class,
            workload: kind.workload.clone(),
            sensitivities: kind.sensitivities.clone(),
            timeout,
            deadline_unix_ms: self.books.unix_ms() + timeout / MILLISECOND,
            max_wait: MAX_WAIT,
            max_cost,
        })
    }

    /// Where a job of this lane would go, if that leaves enough for callers, and how long its tenant would wait
    /// there. One that this policy cannot run is left to Envoys that have another, until it expires.
    fn pool_with_room(&self, jobs: &Jobs, (class, kind): &LaneKey) -> Option<(Id, Micros)> {
        let (policy, ledger, now) = (&self.policy, self.books.ledger(), self.books.moment());
        let (profile, caller) = (self.job_profile(class, kind, None)?, deferral::caller(policy, &kind.tenant));
        let primary = route::primary(policy, &profile, &kind.model).ok()?;
        primary.pool(policy).credential.as_ref()?;
        let home = primary.pool(policy).id;
        let choice = Choice {
            policy,
            ledger,
            now,
            caller: &caller,
            arrived: now.at,
            profile: &profile,
            primary: &primary,
            uses: Uses::default(),
            waited: None,
            start_by: now.at,
            luck: 0.0,
            failures: &[],
            may_defer: true,
        };
        let (claim, ()) =
            choice.make(|route| Ok((bare_claim(policy, ledger, &caller, &profile, route, now.at), ()))).ok()?;
        let (pool, pace) = (claim.pool, jobs.paces.get(&claim.pool));
        let reduces = |pool| ledger.force(pool, Stage::Reduce, now.at) > 0.0;
        let is_for_callers =
            ledger.tripped_until(pool, claim.source()).is_some_and(|until| now.at < until + CALLERS_PROBE_FIRST);
        if is_for_callers || reduces(pool) || reduces(home) || pace.is_some_and(|pace| !pace.has_room(now.at)) {
            return None;
        }
        let slots = jobs.visits.iter().filter_map(|visit| visit.slot.as_ref()).filter(|slot| slot.pool == pool);
        let unsent = slots.filter(|slot| slot.errand.is_none_or(|(errand, _)| !self.is_errand_sent(errand))).count();
        // A pool of one slot must still drain, but one that is ramping up will soon have more.
        let least = u32::from(ledger.phase(pool, now.at) != Phase::Ramping);
        let limit = f64::from(ledger.limit(pool, now.at).unwrap_or(0));
        let all_but = |share: f64| ((limit * (1.0 - share)) as u32).max(least);
        let reserved: f64 = policy.classes[..profile.class].iter().map(|above| above.terms.reserve).sum();
        let has_room = ledger.active(pool) + (unsent as u32) < all_but(HEADROOM)
            && pace.map_or(0, |pace| pace.running) < all_but(reserved);
        has_room.then(|| (pool, ledger.expected_wait(&claim, now)))
    }
}
