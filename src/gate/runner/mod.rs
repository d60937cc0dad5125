//! The one worker of an Envoy that runs deferred jobs: it starts each as an errand, when its pool has room to spare.

mod pacing;
mod visiting;

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Gate;
use super::storing::Chore;
use crate::books::{RequestId, TICK};
use crate::clock::{Micros, SECOND};
use crate::host::Host;
use crate::id::Id;
use crate::jobs::backlog::{Backlog, LaneKey, Pending};
use crate::jobs::board::Board;
use crate::jobs::call_timeout;
use crate::jobs::pace::Pace;
use crate::jobs::scout::{Ground, Scout};
use crate::jobs::visit::{Run, Visited, visit};
use crate::metrics::{Name, OTHER};
use crate::policy::{Policy, PolicyError};
use crate::protocol::Vendor;
use crate::store::{self, Bucket, Task, Trouble};

/// Another worker becomes the runner once this one has been silent for so long.
const RUNNER_SILENCE: Micros = 3 * SECOND;

/// A worker's part in deferred jobs.
pub(super) struct Jobs {
    pub bucket: Rc<Bucket>,
    /// The key of the `Board`.
    pub board: String,
    pub chores: Vec<Chore>,
    /// Of the requests that wait for the store.
    pub waiting_bytes: usize,
    number: u64,
    next_election: Micros,
    /// When to go through the backlog again, unless a visit brings news first.
    next_pass: Micros,
    is_retired: bool,
    /// Set while it is the runner.
    scout: Option<Scout>,
    backlog: Backlog,
    visits: Vec<Visit>,
    paces: BTreeMap<Id, Pace>,
    is_store_down: bool,
}

struct Visit {
    task: Task<(Pending, store::Result<Visited>)>,
    /// Set until its job has run, or has been found not to.
    slot: Option<Slot>,
}

/// A place in a pool's pace.
struct Slot {
    pool: Id,
    lane: LaneKey,
    run: Rc<Run>,
    errand: Option<(RequestId, Vendor)>,
}

impl Jobs {
    pub fn new(
        policy: &Policy,
        name: &str,
        cluster_prefix: &str,
        variable: impl Fn(&str) -> Option<String>,
        number: u64,
    ) -> Result<Option<Box<Jobs>>, PolicyError> {
        let Some(store) = &policy.store else { return Ok(None) };
        Ok(Some(Box::new(Jobs {
            bucket: Bucket::new(store.clone(), store.keys(variable)?, cluster_prefix),
            board: format!("weirgate/jobs/1/{name}/{}/{}/{}", store.service.authority(), store.bucket, store.prefix),
            chores: Vec::new(),
            waiting_bytes: 0,
            number,
            next_election: 0,
            next_pass: 0,
            is_retired: false,
            scout: None,
            backlog: Backlog::default(),
            visits: Vec::new(),
            paces: BTreeMap::new(),
            is_store_down: false,
        })))
    }

    fn visit(&self, mut job: Pending, slot: Option<Slot>, token: u128) -> Visit {
        let run = slot.as_ref().map(|slot| slot.run.clone());
        let task = self.bucket.talk(call_timeout(&self.bucket), async move |store| {
            let visited = visit(&store, &mut job, run, token).await;
            (job, visited)
        });
        Visit { task, slot }
    }

    fn free(&mut self, slot: Slot, is_success: Option<bool>, now: Micros) {
        self.paces.entry(slot.pool).and_modify(|pace| pace.end(is_success, now));
        self.next_pass = 0;
    }
}

impl<H: Host> Gate<H> {
    /// Starts no more jobs, and returns whether it has none in hand.
    pub(super) fn retire_runner(&mut self) -> bool {
        let Some(mut jobs) = self.jobs.take() else { return true };
        if !std::mem::replace(&mut jobs.is_retired, true) {
            self.elect(&mut jobs);
        }
        let jobs = self.jobs.insert(jobs);
        jobs.visits.is_empty() && jobs.chores.is_empty()
    }

    /// Whether it has work with the store, as far as it knows. A simulation leaves out the polls while it has none.
    pub fn has_jobs(&self) -> bool {
        self.jobs.as_ref().is_some_and(|jobs| {
            let has_own = !(jobs.backlog.is_empty() && jobs.visits.is_empty() && jobs.chores.is_empty());
            has_own || Board::read(&self.books.host, &jobs.board).waiting > 0
        })
    }

    pub(super) fn count_job(&mut self, class: &str, outcome: &'static str) {
        let class = self.policy.classes.iter().find(|it| it.name == class).map_or(OTHER, |it| Name(it.id, &it.name));
        self.metrics.count_job(&self.books.host, class, outcome);
    }

    /// Call in each poll, after `run_errands`.
    pub(super) fn run_jobs(&mut self) {
        self.run_chores();
        let Some(mut jobs) = self.jobs.take() else { return };
        if self.books.now() >= jobs.next_election {
            self.elect(&mut jobs);
        }
        for visit in std::mem::take(&mut jobs.visits) {
            self.follow_visit(&mut jobs, visit);
        }
        let Jobs { scout, bucket, board, backlog, .. } = &mut *jobs;
        if let Some(scout) = scout {
            let nonce = self.random.u128(..);
            scout
                .advance(&mut Ground { books: &self.books, fetched: &mut self.fetched, bucket, board, nonce }, backlog);
            if scout.is_store_sound && bucket.trouble.borrow().is_none() && self.books.now() >= jobs.next_pass {
                jobs.next_pass = self.books.now() + TICK / 2;
                self.start_looks(&mut jobs);
                self.start_runs(&mut jobs);
            }
        }
        self.report_store(&mut jobs);
        self.jobs = Some(jobs);
    }

    fn elect(&mut self, jobs: &mut Jobs) {
        let (now, number, is_willing) =
            (self.books.now(), jobs.number, !jobs.is_retired && self.books.has_latest_policy());
        let board = Board::change(&self.books.host, &jobs.board, |board| {
            if board.runner.is_none_or(|(runner, beat)| runner == number || beat + RUNNER_SILENCE < now) {
                board.runner = is_willing.then_some((number, now));
            }
            board.runner.is_some_and(|(runner, _)| runner == number).then_some((board.added, board.waiting))
        });
        jobs.next_election = now + if board.is_some() { TICK } else { SECOND };
        let Some((added, waiting)) = board else {
            (jobs.scout, jobs.backlog) = Default::default();
            return;
        };
        let scout = jobs.scout.get_or_insert_default();
        scout.expect(added);
        let is_up = scout.is_store_sound && jobs.bucket.trouble.borrow().is_none();
        self.metrics.publish_jobs(&self.books.host, waiting, is_up);
    }

    fn report_store(&mut self, jobs: &mut Jobs) {
        let (good, bad) = jobs.bucket.calls.take();
        self.metrics.count_store_calls(&self.books.host, good, bad);
        let trouble = jobs.bucket.trouble.borrow();
        if let (false, Some(Trouble { why, .. })) =
            (std::mem::replace(&mut jobs.is_store_down, trouble.is_some()), &*trouble)
        {
            log::warn!("weirgate: the store of deferred jobs has failed: {why}");
        }
    }
}
