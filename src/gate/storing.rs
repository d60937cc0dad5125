//! A request that waits for the store: to become a job, to be linked to one, or to read or cancel one.

use super::action::{Action, HeaderEdit, Reply};
use super::call::Call;
use super::memory::Held;
use super::reading::Head;
use super::{Gate, Stage, Step, deferral, job_reply};
use crate::books::RequestId;
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::decision::Decision;
use crate::host::Host;
use crate::jobs::board::{Board, Soundness};
use crate::jobs::desk::{self, Job};
use crate::jobs::name::{JobId, Name, Salt};
use crate::refusal::{Reason, Refusal};
use crate::store::{self, Task};

pub(super) const DEFERRED: &str = "deferred";
/// How long a caller waits for the store, and how long one does that could be answered without it.
const PATIENCE: (Micros, Micros) = (8 * SECOND, SECOND);
/// While the first check of the store is under way.
const LOOK_AGAIN: Micros = 20 * MILLISECOND;
const RETRY_AFTER: Micros = 2 * SECOND;
const RETRY_WHEN_FULL: Micros = 30 * SECOND;
/// On one worker: the conversations, and the bodies that they are writing. As many bytes again may wait for one.
const MAX_CHORES: usize = 1024;
const MAX_CHORE_BYTES: usize = 128 << 20;

pub(super) enum Purpose {
    /// Its `Idempotency-Key` may have a job already.
    LookUp(Box<Call>),
    /// It could not start, for this reason.
    Defer(Box<Call>, Reason),
    /// It is about to be reduced.
    Full(Box<Call>),
    Read(Box<Head>, JobId),
    Cancel(Box<Head>, JobId),
}

pub(super) struct Storing {
    pub purpose: Purpose,
    until: Micros,
    /// Of the body that it holds.
    bytes: usize,
    /// Set once its chore has begun.
    id: Option<JobId>,
    heard: Option<Heard>,
}

type Heard = store::Result<Option<Job>>;

/// A conversation with the store for a request. It goes on if that has gone.
pub(super) struct Chore {
    task: Task<Heard>,
    /// With the id that it awaits, since a request that gave up on one chore can have another.
    waiter: Option<(RequestId, JobId)>,
    bytes: usize,
    _held: Held,
    /// The job that it adds, if no one could ever find that but its waiter.
    secret: Option<Name>,
}

fn unavailable(message: &'static str) -> Refusal {
    Refusal::new(Reason::StoreUnavailable, message).retry_in(RETRY_AFTER)
}

impl Chore {
    /// One that writes no body.
    fn light(task: Task<Heard>) -> Chore {
        Chore { task, waiter: None, bytes: 0, _held: Held::default(), secret: None }
    }
}

fn crowded() -> Refusal {
    unavailable("Too many requests are waiting for the store.")
}

fn silent() -> Refusal {
    unavailable("The store of deferred jobs does not answer.")
}

impl<H: Host> Gate<H> {
    pub(super) fn await_store(&mut self, purpose: Purpose) -> Step {
        let now = self.books.now();
        let patience = match &purpose {
            Purpose::Full(call) => PATIENCE.1.min(call.deadline().saturating_sub(now) / 2),
            _ => PATIENCE.0,
        };
        let bytes = match &purpose {
            Purpose::LookUp(call) | Purpose::Defer(call, _) | Purpose::Full(call) => call.body.length,
            Purpose::Read(..) | Purpose::Cancel(..) => 0,
        };
        self.jobs.iter_mut().for_each(|jobs| jobs.waiting_bytes += bytes);
        let storing = Storing { purpose, until: now + patience, bytes, id: None, heard: None };
        self.books.wake_self();
        Step::stay(Stage::Storing(storing.into()), 0)
    }

    /// Whether the call must look for its job before anything else.
    pub(super) fn may_have_job(call: &Call) -> bool {
        call.tries.made() == 0 && call.deferral.as_ref().is_some_and(|deferral| deferral.idempotency_key.is_some())
    }

    /// Whether the call would be reduced now, and its caller wants the full answer later.
    pub(super) fn needs_full_job(&mut self, call: &Call) -> bool {
        call.deferral.as_ref().is_some_and(|deferral| deferral.full.is_some())
            && self.books.catch_up().is_ok()
            && (call.draft(&call.choice(&self.policy, self.books.ledger(), self.books.moment())))
                .is_ok_and(|(_, attempt)| !attempt.reduction.is_none())
    }

    /// For a call that will not start.
    pub(super) fn defer_or_refuse(&mut self, call: Box<Call>, mut refusal: Refusal) -> Step {
        let lacks_capacity = refusal.reason.shows_scarcity() || refusal.reason == Reason::DeadlineExceeded;
        match call.job().filter(|_| lacks_capacity) {
            // A request that had no route was refused before its key was looked at.
            Some(Ok(_)) => match call.key.as_ref().map(|key| self.books.ledger().check_key(key, self.books.now())) {
                Some(Err(duplicate)) => refusal = duplicate,
                _ => return self.await_store(Purpose::Defer(call, refusal.reason)),
            },
            Some(Err(why)) => refusal = refusal.and(format_args!("It cannot be deferred: {why}.")),
            None => {}
        }
        if refusal.reason.shows_scarcity() && refusal.reason != Reason::FallbackUnsupported {
            let choice = call.choice(&self.policy, self.books.ledger(), self.books.moment());
            refusal =
                choice.why_no_fallback(|route| call.draft_for(route, &choice)).into_iter().fold(refusal, Refusal::and);
        }
        self.refuse_call(&call, refusal)
    }

    pub(super) fn revisit_storing(&mut self, id: RequestId, mut storing: Box<Storing>) -> Step {
        let now = self.books.now();
        if storing.id.is_none() {
            match self.begin_chore(&mut storing.purpose) {
                Ok(Some((job, mut chore))) => {
                    (storing.id, storing.heard) = (Some(job), chore.task.advance(&self.books, &mut self.fetched));
                    if let (Some(jobs), None) = (&mut self.jobs, &storing.heard) {
                        jobs.chores.push(Chore { waiter: Some((id, job)), ..chore });
                    }
                }
                Ok(None) if now < storing.until => return Step::stay(Stage::Storing(storing), now + LOOK_AGAIN),
                Ok(None) => {}
                Err(refusal) => return self.follow_store(id, *storing, Err(refusal)),
            }
        }
        let found = match (storing.id, storing.heard.take()) {
            (Some(job), Some(Ok(found))) => Ok(found.map(|found| (job, found))),
            (_, None) if now < storing.until => {
                let until = storing.until;
                return Step::stay(Stage::Storing(storing), until);
            }
            _ => Err(silent()),
        };
        self.follow_store(id, *storing, found)
    }

    /// `None` while the store is being checked.
    fn salt(&self) -> Result<Option<Salt>, Refusal> {
        match self.jobs.as_ref().map(|jobs| Board::read(&self.books.host, &jobs.board).soundness) {
            Some(Soundness::Sound(salt)) => Ok(Some(salt)),
            Some(Soundness::Unknown) => Ok(None),
            Some(Soundness::IgnoresConditions) => {
                Err(unavailable("The store ignores conditional writes, so nothing is deferred; tell the operator."))
            }
            Some(Soundness::Down) | None => Err(silent()),
        }
    }

    /// `None` if it cannot begin yet.
    fn begin_chore(&mut self, purpose: &mut Purpose) -> Result<Option<(JobId, Chore)>, Refusal> {
        let jobs = self.jobs.as_ref().ok_or_else(silent)?;
        let bucket = &jobs.bucket;
        let bytes = jobs.waiting_bytes.max(jobs.chores.iter().map(|it| it.bytes).sum());
        if jobs.chores.len() >= MAX_CHORES || bytes > MAX_CHORE_BYTES {
            return Err(crowded());
        }
        let light = Chore::light;
        let read = |name| light(bucket.talk(PATIENCE.0, async move |store| desk::read(&store, name).await));
        let (is_full, is_look_up) = (matches!(purpose, Purpose::Full(_)), matches!(purpose, Purpose::LookUp(_)));
        let deferral = match purpose {
            Purpose::Read(head, id) => return Ok(Some((*id, read(deferral::owner(&self.policy, head).name(*id))))),
            Purpose::Cancel(head, id) => {
                let name = deferral::owner(&self.policy, head).name(*id);
                let task = bucket.talk(PATIENCE.0, async move |store| desk::cancel(&store, name).await);
                return Ok(Some((*id, light(task))));
            }
            Purpose::LookUp(call) | Purpose::Defer(call, _) | Purpose::Full(call) => call.deferral.as_mut(),
        };
        let (Some(deferral), Some(salt)) = (deferral, self.salt()?) else { return Ok(None) };
        let (owner, key) = (deferral.owner, deferral.idempotency_key.as_ref().filter(|_| !is_full));
        let id = key.map_or_else(|| owner.new_id(&salt, self.random.u128(..)), |key| owner.id_for_key(&salt, key));
        let (name, is_secret) = (owner.name(id), key.is_none());
        if is_look_up {
            return Ok(Some((id, read(name))));
        }
        // The record that is written is a second copy.
        let held = self.memory.hold(2 * deferral.body.len()).ok_or_else(crowded)?;
        if !Board::change(&self.books.host, &jobs.board, |board| board.reserve(name.tag, bucket.terms.max_jobs)) {
            let message = "It cannot start, and the store has no room for another job.";
            return Err(Refusal::new(Reason::QueueFull, message).retry_in(RETRY_WHEN_FULL));
        }
        let (request, body) = match is_full {
            true => (deferral.full.clone(), deferral.body.clone()),
            false => (deferral.job.clone().and_then(Result::ok), std::mem::take(&mut deferral.body)),
        };
        if !is_full {
            deferral.held = Held::default();
        }
        let (request, bytes) = (request.ok_or_else(silent)?, body.len());
        let task = bucket.talk(PATIENCE.0, async move |store| desk::add(&store, name, request, body).await);
        Ok(Some((id, Chore { task, waiter: None, bytes, _held: held, secret: is_secret.then_some(name) })))
    }

    /// Call in each poll, before the requests are looked at.
    pub(super) fn run_chores(&mut self) {
        let Some(jobs) = &mut self.jobs else { return };
        let mut finished = Vec::new();
        jobs.chores.retain_mut(|chore| {
            let heard = chore.task.advance(&self.books, &mut self.fetched);
            heard.map(|heard| finished.push((chore.waiter, chore.secret, heard))).is_none()
        });
        for (waiter, secret, heard) in finished {
            let mut is_told = false;
            if let Some((waiter, job)) = waiter
                && let Some((Stage::Storing(storing), _)) = self.requests.get_mut(&waiter)
                && storing.id == Some(job)
            {
                is_told = storing.heard.insert(heard).is_ok();
                self.revisit_now(waiter);
            }
            secret.filter(|_| !is_told).into_iter().for_each(|name| self.withdraw(name));
        }
    }

    /// Cancels a job whose caller never got its URL, as far as the store allows.
    fn withdraw(&mut self, name: Name) {
        if let Some(jobs) = self.jobs.as_mut().filter(|jobs| jobs.chores.len() < MAX_CHORES) {
            let task = jobs.bucket.talk(PATIENCE.0, async move |store| desk::cancel(&store, name).await);
            jobs.chores.push(Chore::light(task));
        }
    }

    /// For an attempt that has ended without a reduced answer.
    pub(super) fn withdraw_full_job(&mut self, call: &Call) {
        if let Some(name) = call.deferral.as_ref().and_then(|it| Some(it.owner.name(it.full_id?))) {
            self.withdraw(name);
        }
    }

    fn leave_store(&mut self, storing: Storing) -> Purpose {
        self.jobs.iter_mut().for_each(|jobs| jobs.waiting_bytes -= storing.bytes);
        storing.purpose
    }

    fn follow_store(&mut self, id: RequestId, storing: Storing, found: Result<Option<(JobId, Job)>, Refusal>) -> Step {
        if let Ok(Some((_, job))) = found.as_ref().map(|found| found.as_ref().filter(|(_, job)| job.is_changed)) {
            self.count_job(&job.state.facts.class, job.state.phase.end().map_or("accepted", |_| "cancelled"));
        }
        match (self.leave_store(storing), found) {
            (Purpose::LookUp(call), Ok(None)) => self.place(id, call),
            (Purpose::LookUp(call), Ok(Some(found))) => self.accept(&call, None, found),
            (Purpose::Defer(call, reason), Ok(Some(found))) => self.accept(&call, Some(reason), found),
            (Purpose::Defer(call, _), Ok(None)) => self.refuse_call(&call, silent()),
            (Purpose::LookUp(call) | Purpose::Defer(call, _), Err(refusal)) => self.refuse_call(&call, refusal),
            // The concise answer does not depend on the store.
            (Purpose::Full(mut call), found) => {
                if let Some(deferral) = &mut call.deferral {
                    (deferral.full, deferral.full_id) = (None, found.ok().flatten().map(|(id, _)| id));
                }
                call.ready = call.ready.max(self.books.now());
                self.admit(id, call)
            }
            (Purpose::Read(head, _) | Purpose::Cancel(head, _), found) => {
                let reply = found.map(|found| found.map(|(id, job)| self.show_job(200, id, &job)));
                self.finish_answer(&head, reply)
            }
        }
    }

    fn show_job(&self, status: u16, id: JobId, job: &Job) -> Reply {
        job_reply::show(status, id, job, self.policy.store.as_ref().map_or(0, |store| store.keep_results))
    }

    fn accept(&mut self, call: &Call, reason: Option<Reason>, (id, job): (JobId, Job)) -> Step {
        if call
            .job()
            .and_then(|own| own.as_ref().ok())
            .is_some_and(|own| own.facts.fingerprint != job.state.facts.fingerprint)
        {
            let message = "This `Idempotency-Key` was used for another request; give each its own.";
            return self.refuse_call(call, Refusal::invalid(message));
        }
        let mut headers: HeaderEdit = self.refusal_receipt(call);
        headers.set("x-weirgate-action", DEFERRED);
        reason.into_iter().for_each(|reason| headers.set("x-weirgate-reason", reason.name()));
        headers.set("preference-applied", "respond-async");
        headers.set("location", job_reply::url(id));
        let mut reply = self.show_job(202, id, &job);
        reply.headers.extend(headers.set);
        let record = self.conclude(call, None, Decision { action: DEFERRED, reason });
        Step::finish(Action::Reply(reply), Some(record))
    }

    /// For a request that has ended while it waited for the store. Returns its record.
    pub(super) fn abandon_storing(&mut self, storing: Storing) -> String {
        let abandoned = Decision::to("abandoned");
        match self.leave_store(storing) {
            Purpose::LookUp(call) | Purpose::Defer(call, _) | Purpose::Full(call) => {
                self.conclude(&call, None, abandoned)
            }
            Purpose::Read(head, _) | Purpose::Cancel(head, _) => self.record_head(&head, abandoned, None),
        }
    }
}
