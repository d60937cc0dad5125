//! The one worker of an Envoy that runs deferred jobs: it starts each as a subrequest, when its pool has room to spare.

use std::rc::Rc;

use weirgate_core::host::{SharedCell, Task};
use weirgate_core::replica::TICK;
use weirgate_core::service::{Context, Subrequest, SubrequestHandle};
use weirgate_core::{Duration, Id, Instant, Money, SECOND, SortedMap};

use crate::attempt::{AttemptEnd, Run, attempt};
use crate::attempt_result::{AttemptResult, Fate};
use crate::backlog::{Backlog, Blocker, Pending};
use crate::deferral;
use crate::lister::Lister;
use crate::pace::Pace;
use crate::record::Request;
use crate::shared_status::SharedStatus;
use crate::spare_capacity::{self, Load, MAX_WAIT};
use crate::start_order::FlowKey;
use crate::store::{self, Bucket};

/// Another worker becomes the runner once this one has been silent for so long.
const RUNNER_SILENCE: Duration = Duration::from_secs(3);
/// Of the jobs that run at once: their number, and their size if each is as large as it may be.
const MAX_RUNS: u64 = 256;
const MAX_RUN_BYTES: u64 = 256 << 20;
const MAX_LOOKS: usize = 8;
/// After a refusal, its flow pauses for the time given, from a second up to this.
const LONGEST_FLOW_PAUSE: Duration = Duration::from_secs(30);

pub struct Runner {
    bucket: Rc<Bucket>,
    board: SharedCell,
    /// This worker's name in the lock.
    nonce: u64,
    role: Role,
    next_election: Instant,
    /// When to go through the backlog again, unless an attempt brings news first.
    next_pass: Instant,
    backlog: Backlog,
    attempts: Vec<Attempt>,
    paces: SortedMap<Id, Pace>,
}

enum Role {
    Standby,
    Running(Box<Lister>),
    Retired,
}

struct Attempt {
    task: Task<(Pending, store::Result<AttemptEnd>)>,
    /// Set until its job has run, or has been found not to.
    slot: Option<Slot>,
}

/// A place in a pool's pace.
struct Slot {
    pool: Id,
    flow: FlowKey,
    run: Rc<Run>,
    subrequest: Option<SubrequestHandle>,
}

impl Slot {
    fn is_sent(&self) -> bool {
        self.subrequest.as_ref().is_some_and(SubrequestHandle::is_sent)
    }
}

fn start_subrequest(cx: &mut Context, request: Request, body: Vec<u8>) -> Option<SubrequestHandle> {
    let profile = spare_capacity::profile(
        cx,
        &request.metadata.class,
        &request.kind,
        request.max_cost.and_then(Money::from_units),
    )?;
    let line = [(":method".to_owned(), "POST".to_owned()), (":path".to_owned(), request.path)];
    let (caller, headers) =
        (deferral::caller(cx.policy, &request.kind.tenant), line.into_iter().chain(request.headers).collect());
    Some(cx.effects.start(Subrequest {
        caller,
        profile,
        headers,
        body,
        key_pool: None,
        waiter: None,
        is_shared: false,
    }))
}

impl Runner {
    pub fn new(bucket: Rc<Bucket>, board: SharedCell, nonce: u64) -> Runner {
        let (backlog, attempts, paces) = Default::default();
        let (role, next_election, next_pass) = (Role::Standby, Instant::ZERO, Instant::ZERO);
        Runner { bucket, board, nonce, role, next_election, next_pass, backlog, attempts, paces }
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.attempts.is_empty()
    }

    /// Starts no more jobs, and returns whether it has none in hand.
    pub fn retire(&mut self, cx: &mut Context) -> bool {
        if !matches!(std::mem::replace(&mut self.role, Role::Retired), Role::Retired) {
            self.elect(cx);
        }
        self.attempts.is_empty()
    }

    pub fn poll(&mut self, cx: &mut Context) {
        if cx.now() >= self.next_election {
            self.elect(cx);
        }
        for attempt in std::mem::take(&mut self.attempts) {
            self.follow(cx, attempt);
        }
        let Role::Running(lister) = &mut self.role else { return };
        lister.advance(&mut self.backlog, cx.random.u128(..));
        if lister.is_store_up() && cx.now() >= self.next_pass {
            self.next_pass = cx.now() + TICK / 2;
            self.start_looks(cx);
            self.start_runs(cx);
        }
    }

    fn elect(&mut self, cx: &mut Context) {
        let (now, is_willing) = (cx.now(), !matches!(self.role, Role::Retired) && cx.replica.has_latest_policy());
        let won = self.board.update(|board: &mut SharedStatus| {
            board.runner.contend(self.nonce, is_willing, RUNNER_SILENCE, now).then_some((board.added, board.waiting))
        });
        self.next_election = now + if won.is_some() { TICK } else { SECOND };
        match (&self.role, won) {
            (Role::Standby, Some(_)) => {
                self.role = Role::Running(Lister::new(self.bucket.clone(), self.board.clone()).into())
            }
            (Role::Running(_), None) => self.role = Role::Standby,
            _ => {}
        }
        match (&mut self.role, won) {
            (Role::Running(lister), Some((added, waiting))) => {
                lister.expect(added);
                cx.metrics.publish_jobs(waiting, lister.is_store_up());
            }
            _ => self.backlog = Backlog::default(),
        }
    }

    fn start_looks(&mut self, cx: &mut Context) {
        for _ in self.attempts.iter().filter(|attempt| attempt.slot.is_none()).count()..MAX_LOOKS {
            let Some(job) = self.backlog.next_due(cx.now(), cx.clock.unix_ms()) else { return };
            self.start_attempt(cx, job, None);
        }
    }

    /// Each flow gets one turn a pass, and every start is followed by a poll.
    fn start_runs(&mut self, cx: &mut Context) {
        let job_bytes = self.bucket.terms.max_job_bytes;
        let mut pass = self.backlog.begin_pass(cx.now());
        for class in &cx.policy.classes {
            while self.attempts.len() < MAX_RUNS.min(MAX_RUN_BYTES / job_bytes) as usize + MAX_LOOKS
                && cx.memory.has_room(job_bytes as usize)
                && let Some(flow) = self.backlog.next_flow(&mut pass, &class.name)
            {
                match spare_capacity::find(cx, &flow, |pool| self.load(pool)) {
                    Some((pool, wait)) if wait < MAX_WAIT => {
                        let Some(job) = self.backlog.take(&flow) else { continue };
                        self.paces.get_or_default(pool).start(cx.now());
                        self.next_pass = Instant::ZERO;
                        self.start_attempt(cx, job, Some(Slot { pool, flow, run: Rc::default(), subrequest: None }));
                    }
                    Some(_) => self.backlog.pass_over(&mut pass, flow, Blocker::Tenant),
                    None => self.backlog.pass_over(&mut pass, flow, Blocker::Pool),
                }
            }
        }
    }

    fn load(&self, pool: Id) -> Load<'_> {
        let slots = self.attempts.iter().filter_map(|attempt| attempt.slot.as_ref());
        let unsent = slots.filter(|slot| slot.pool == pool && !slot.is_sent()).count() as u32;
        Load { pace: self.paces.get(&pool), unsent }
    }

    fn start_attempt(&mut self, cx: &mut Context, mut job: Pending, slot: Option<Slot>) {
        let (run, token) = (slot.as_ref().map(|slot| slot.run.clone()), cx.random.u128(..));
        let task = self.bucket.talk(self.bucket.short_timeout(), async move |store| {
            let ended = attempt(&store, &mut job, run, token).await;
            (job, ended)
        });
        self.follow(cx, Attempt { task, slot });
    }

    /// Passes on what the attempt and its subrequest have for each other, and keeps the attempt unless it is over.
    fn follow(&mut self, cx: &mut Context, mut attempt: Attempt) {
        if let Some(verdict) = attempt.slot.as_ref().and_then(|slot| self.verdict(slot))
            && let Some(slot) = attempt.slot.take()
        {
            let is_success = match verdict.fate {
                Fate::Done => Some(true),
                Fate::Failed(_) | Fate::Unsent => None,
                Fate::TurnedAway | Fate::Broke | Fate::Wasted => Some(false),
            };
            if verdict.fate == Fate::Unsent {
                self.backlog.pause(slot.flow.clone(), cx.now() + verdict.retry_in.clamp(SECOND, LONGEST_FLOW_PAUSE));
            }
            slot.run.verdict.replace(Some(verdict));
            self.free(cx, slot, is_success);
        }
        let Some((job, ended)) = attempt.task.advance() else {
            if let Some(slot) = &mut attempt.slot
                && let Some((request, body)) = slot.run.order.take()
            {
                slot.subrequest = start_subrequest(cx, request, body);
                slot.run.is_halted.set(slot.subrequest.is_none());
            }
            return self.attempts.push(attempt);
        };
        if let Some(slot) = attempt.slot {
            self.free(cx, slot, None);
        }
        self.file(cx, job, ended);
    }

    fn verdict(&self, slot: &Slot) -> Option<AttemptResult> {
        match slot.subrequest.as_ref().and_then(SubrequestHandle::take_result) {
            Some(result) => Some(AttemptResult::of(result, self.bucket.terms.max_job_bytes)),
            None => {
                (slot.run.is_halted.get() && !slot.is_sent()).then(|| AttemptResult::without_response(Fate::Unsent))
            }
        }
    }

    fn free(&mut self, cx: &mut Context, slot: Slot, is_success: Option<bool>) {
        if let Some(subrequest) = &slot.subrequest {
            cx.effects.cancel(subrequest);
        }
        self.paces.get_mut(&slot.pool).into_iter().for_each(|pace| pace.end(is_success, cx.now()));
        self.next_pass = Instant::ZERO;
    }

    fn file(&mut self, cx: &mut Context, job: Pending, ended: store::Result<AttemptEnd>) {
        let now = cx.now();
        self.next_pass = Instant::ZERO;
        match ended {
            Ok(AttemptEnd::Gone(outcome)) => {
                self.backlog.forget(job.name);
                if let Some(outcome) = outcome {
                    cx.metrics.count_job(cx.policy, &job.metadata.class, outcome);
                    self.board.update(|board: &mut SharedStatus| board.count_end(job.name.tag));
                }
            }
            Ok(AttemptEnd::Ready) => self.backlog.make_ready(job),
            Ok(AttemptEnd::Freed(pause)) => {
                cx.metrics.count_job(cx.policy, &job.metadata.class, "taken_over");
                self.backlog.rest(job, now + pause);
            }
            Ok(AttemptEnd::Requeued(pause) | AttemptEnd::Later(pause)) => self.backlog.rest(job, now + pause),
            Err(_) => self.backlog.rest(job, now + self.bucket.short_timeout()),
        }
    }
}
