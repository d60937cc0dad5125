//! Requests that wait for the store: to become a job, to be linked to one, or to read or cancel one.

use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;

use hashbrown::HashMap;
use weirgate_core::host::{SharedCell, Task};
use weirgate_core::request::{Actions, Call, Decision, Deferrable, Head, HeaderEdit, Reply, Summary};
use weirgate_core::routing::Profile;
use weirgate_core::service::{Answer, Context, Effect, Next};
use weirgate_core::{Duration, Held, Instant, Reason, Refusal, RequestId, SECOND};

use crate::deferral::{self, Deferral, FullJob, Source};
use crate::name::{JobId, Name, Salt};
use crate::operations::{self, Job};
use crate::reply;
use crate::shared_status::{SharedStatus, StoreHealth};
use crate::store::{self, Bucket};

/// How long a caller waits for the store.
const TIMEOUT: Duration = Duration::from_secs(8);
/// The same, for one that could be answered without it.
const OPTIONAL_TIMEOUT: Duration = SECOND;
/// While the first check of the store is under way.
const LOOK_AGAIN: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const RETRY_WHEN_FULL: Duration = Duration::from_secs(30);
/// On one worker: the store calls, and the bodies that they are writing. As many bytes again may wait for one.
const MAX_CALLS: usize = 1024;
const MAX_CALL_BYTES: usize = 128 << 20;

pub struct JobsApi {
    bucket: Rc<Bucket>,
    board: SharedCell,
    deferrals: HashMap<RequestId, Deferral>,
    waiters: HashMap<RequestId, Waiter>,
    waiting_bytes: usize,
    calls: Vec<StoreCall>,
}

#[derive(Clone, Copy)]
enum Purpose {
    /// Its `Idempotency-Key` may have a job already.
    LookUp,
    /// It could not start, for this reason.
    Defer(Reason),
    /// It is about to be reduced.
    Full,
    Read(JobId, Name),
    Cancel(JobId, Name),
}

struct Waiter {
    purpose: Purpose,
    until: Instant,
    /// Of the body that it holds.
    bytes: usize,
    progress: Progress,
}

enum Progress {
    NotBegun,
    Begun(JobId),
    Ended(Box<Found>),
}

type Found = Result<Option<(JobId, Job)>, Refusal>;

/// It goes on if its request has gone.
struct StoreCall {
    task: Task<store::Result<Option<Job>>>,
    /// With the id that it awaits, since a request that gave up on one call can have another.
    waiter: Option<(RequestId, JobId)>,
    bytes: usize,
    _held: Held,
    /// The job that it adds, if no one could ever find that but its waiter.
    secret: Option<Name>,
}

impl StoreCall {
    fn without_body(task: Task<store::Result<Option<Job>>>) -> StoreCall {
        StoreCall { task, waiter: None, bytes: 0, _held: Held::default(), secret: None }
    }

    fn read(bucket: &Rc<Bucket>, name: Name) -> StoreCall {
        Self::without_body(bucket.talk(TIMEOUT, async move |store| operations::read(&store, name).await))
    }

    fn cancel(bucket: &Rc<Bucket>, name: Name) -> StoreCall {
        Self::without_body(bucket.talk(TIMEOUT, async move |store| operations::cancel(&store, name).await))
    }
}

fn unavailable(message: &'static str) -> Refusal {
    Refusal::new(Reason::StoreUnavailable, message).retry_in(RETRY_AFTER)
}

fn crowded() -> Refusal {
    unavailable("Too many requests are waiting for the store.")
}

fn silent() -> Refusal {
    unavailable("The store of deferred jobs does not answer.")
}

/// `None` while the store is being checked.
fn salt(board: &SharedCell) -> Result<Option<Salt>, Refusal> {
    match SharedStatus::read(board).store_health {
        StoreHealth::Sound(salt) => Ok(Some(salt)),
        StoreHealth::Unknown => Ok(None),
        StoreHealth::IgnoresConditions => {
            Err(unavailable("The store ignores conditional writes, so nothing is deferred; tell the operator."))
        }
        StoreHealth::Down => Err(silent()),
    }
}

impl JobsApi {
    pub(crate) fn new(bucket: Rc<Bucket>, board: SharedCell) -> JobsApi {
        JobsApi {
            bucket,
            board,
            deferrals: HashMap::new(),
            waiters: HashMap::new(),
            waiting_bytes: 0,
            calls: Vec::new(),
        }
    }

    /// Call while a caller's headers and body are at hand. `Prefer: wait` shortens the profile's wait.
    pub fn prepare(
        &mut self,
        cx: &Context,
        id: RequestId,
        source: Source,
        profile: &mut Profile,
    ) -> Result<Deferrable, Refusal> {
        let Some(deferral) = Deferral::of(cx, source, profile)? else { return Ok(Deferrable::NotAsked) };
        Ok(self.deferrals.entry(id).or_insert(deferral).deferrable())
    }

    /// Parks a call whose `Idempotency-Key` may have a job already.
    pub fn look_up(&mut self, cx: &mut Context, id: RequestId, call: &Call) -> Next {
        match self.deferrals.get(&id).is_some_and(|it| it.idempotency_key.is_some()) && call.history.attempts() == 0 {
            true => Next::Park { until: self.wait(cx, id, Purpose::LookUp, TIMEOUT, call.body.length) },
            false => Next::Continue,
        }
    }

    /// The class of the job that would answer in full, if the call would be reduced now and its caller wants one.
    pub fn full_job_class(&self, cx: &mut Context, id: RequestId, call: &Call) -> Option<&str> {
        let FullJob::Wanted(request) = &self.deferrals.get(&id)?.full else { return None };
        let is_reduced = cx.replica.catch_up().is_ok() && cx.draft(call).is_ok_and(|(_, it)| !it.reduction.is_none());
        is_reduced.then_some(&request.metadata.class)
    }

    /// Parks a call that has a `full_job_class`.
    pub fn store_full_job(&mut self, cx: &mut Context, id: RequestId, call: &Call) -> Option<Instant> {
        self.full_job_class(cx, id, call)?;
        Some(self.wait(cx, id, Purpose::Full, OPTIONAL_TIMEOUT.min((call.deadline() - cx.now()) / 2), call.body.length))
    }

    /// Parks a call that will not start, or gives back the refusal.
    pub fn defer(
        &mut self,
        cx: &mut Context,
        id: RequestId,
        call: &Call,
        refusal: Refusal,
    ) -> Result<Instant, Refusal> {
        match call.deferrable {
            _ if !refusal.reason.shows_scarcity() && refusal.reason != Reason::DeadlineExceeded => Err(refusal),
            Deferrable::NotAsked => Err(refusal),
            Deferrable::No { because } => Err(refusal.and(format_args!("It cannot be deferred: {because}."))),
            Deferrable::Yes => {
                // A request that had no route was refused before its key was looked at.
                call.key.as_ref().map_or(Ok(()), |key| cx.ledger().check_key(key, cx.now()))?;
                Ok(self.wait(cx, id, Purpose::Defer(refusal.reason), TIMEOUT, call.body.length))
            }
        }
    }

    /// Why a parked call is becoming a job, if it is.
    pub fn reason_for_deferring(&self, id: RequestId) -> Option<Reason> {
        let Purpose::Defer(reason) = self.waiters.get(&id)?.purpose else { return None };
        Some(reason)
    }

    /// For a request to a job's URL. `None` if it can be for no job, and otherwise when to `resume_route`.
    pub fn open_route(&mut self, cx: &mut Context, id: RequestId, head: &Head, job: &str) -> Option<Instant> {
        let job = JobId::parse(job)?;
        let name = deferral::owner(cx.policy, head).name(job);
        match head.method() {
            "GET" => Some(self.wait(cx, id, Purpose::Read(job, name), TIMEOUT, 0)),
            "DELETE" => Some(self.wait(cx, id, Purpose::Cancel(job, name), TIMEOUT, 0)),
            _ => None,
        }
    }

    /// Store calls can begin only in a poll.
    fn wait(&mut self, cx: &mut Context, id: RequestId, purpose: Purpose, timeout: Duration, bytes: usize) -> Instant {
        self.waiting_bytes += bytes;
        self.waiters.insert(id, Waiter { purpose, until: cx.now() + timeout, bytes, progress: Progress::NotBegun });
        cx.replica.wake_self();
        Instant::ZERO
    }

    /// Breaks with the job, or with `None` if there is no such job.
    pub fn resume_route(
        &mut self,
        cx: &mut Context,
        id: RequestId,
    ) -> ControlFlow<Result<Option<Reply>, Refusal>, Instant> {
        let keep_results = self.bucket.terms.keep_results;
        let show = |(id, job)| reply::show(200, id, &job, keep_results);
        match self.advance(cx, id) {
            Continue(until) => Continue(until),
            Break((_, found)) => Break(found.map(|found| found.map(show))),
        }
    }

    pub fn resume(&mut self, cx: &mut Context, id: RequestId, call: &mut Call) -> Next {
        match self.advance(cx, id) {
            Continue(until) => Next::Park { until },
            // The concise answer does not depend on the store.
            Break((Purpose::Full, found)) => {
                self.set_full_job(id, found.ok().flatten().map_or(FullJob::None, |(job, _)| FullJob::Stored(job)));
                call.ready = call.ready.max(cx.now());
                Next::Continue
            }
            Break((_, Err(refusal))) => Next::Refuse(refusal),
            Break((Purpose::Defer(reason), Ok(Some(found)))) => self.accept(cx, id, call, Some(reason), found),
            Break((Purpose::Defer(_), Ok(None))) => Next::Refuse(silent()),
            Break((_, Ok(Some(found)))) => self.accept(cx, id, call, None, found),
            Break((_, Ok(None))) => Next::Continue,
        }
    }

    fn advance(&mut self, cx: &mut Context, id: RequestId) -> ControlFlow<(Purpose, Found), Instant> {
        if let Some(&Waiter { purpose, progress: Progress::NotBegun, .. }) = self.waiters.get(&id) {
            match self.begin(cx, id, purpose) {
                Ok(Some((job, call))) => {
                    self.waiters.entry(id).and_modify(|waiter| waiter.progress = Progress::Begun(job));
                    self.run(cx, StoreCall { waiter: Some((id, job)), ..call });
                }
                Ok(None) => {}
                Err(refusal) => {
                    _ = self.waiters.entry(id).and_modify(|it| it.progress = Progress::Ended(Box::new(Err(refusal))))
                }
            }
        }
        match self.waiters.get(&id).filter(|waiter| cx.now() < waiter.until) {
            Some(Waiter { progress: Progress::NotBegun, .. }) => return Continue(cx.now() + LOOK_AGAIN),
            Some(Waiter { progress: Progress::Begun(_), until, .. }) => return Continue(*until),
            _ => {}
        }
        let Some(Waiter { purpose, progress, .. }) = self.stop_waiting(id) else {
            return Break((Purpose::LookUp, Err(silent())));
        };
        let found = if let Progress::Ended(found) = progress { *found } else { Err(silent()) };
        if let Ok(Some((_, Job { state, is_changed: true, .. }))) = &found {
            cx.metrics.count_job(
                cx.policy,
                &state.metadata.class,
                state.phase.end().map_or("accepted", |_| "cancelled"),
            );
        }
        Break((purpose, found))
    }

    fn stop_waiting(&mut self, id: RequestId) -> Option<Waiter> {
        self.waiters.remove(&id).inspect(|waiter| self.waiting_bytes -= waiter.bytes)
    }

    /// `None` if it cannot begin yet.
    fn begin(
        &mut self,
        cx: &mut Context,
        id: RequestId,
        purpose: Purpose,
    ) -> Result<Option<(JobId, StoreCall)>, Refusal> {
        let (bucket, bytes) = (&self.bucket, self.waiting_bytes.max(self.calls.iter().map(|it| it.bytes).sum()));
        if self.calls.len() >= MAX_CALLS || bytes > MAX_CALL_BYTES {
            return Err(crowded());
        }
        let deferral = match purpose {
            Purpose::Read(job, name) => return Ok(Some((job, StoreCall::read(bucket, name)))),
            Purpose::Cancel(job, name) => return Ok(Some((job, StoreCall::cancel(bucket, name)))),
            Purpose::LookUp | Purpose::Defer(_) | Purpose::Full => self.deferrals.get_mut(&id),
        };
        let (Some(deferral), Some(salt)) = (deferral, salt(&self.board)?) else { return Ok(None) };
        let (owner, key) =
            (deferral.owner, deferral.idempotency_key.as_ref().filter(|_| !matches!(purpose, Purpose::Full)));
        let job = key.map_or_else(|| owner.new_id(&salt, cx.random.u128(..)), |key| owner.id_for_key(&salt, key));
        let (name, is_secret) = (owner.name(job), key.is_none());
        if matches!(purpose, Purpose::LookUp) {
            return Ok(Some((job, StoreCall::read(bucket, name))));
        }
        // The record that is written is a second copy.
        let held = cx.memory.hold(2 * deferral.body.len()).ok_or_else(crowded)?;
        if !self.board.update(|board: &mut SharedStatus| board.reserve(name.tag, bucket.terms.max_jobs)) {
            let message = "It cannot start, and the store has no room for another job.";
            return Err(Refusal::new(Reason::QueueFull, message).retry_in(RETRY_WHEN_FULL));
        }
        let (request, body) = match (purpose, &deferral.full, &deferral.job) {
            (Purpose::Full, FullJob::Wanted(request), _) => (*request.clone(), deferral.body.clone()),
            (Purpose::Defer(_), _, Some(Ok(request))) => (request.clone(), deferral.take_body()),
            _ => return Err(silent()),
        };
        let bytes = body.len();
        let task = bucket.talk(TIMEOUT, async move |store| operations::add(&store, name, request, body).await);
        Ok(Some((job, StoreCall { task, waiter: None, bytes, _held: held, secret: is_secret.then_some(name) })))
    }

    pub(crate) fn poll(&mut self, cx: &mut Context) {
        for call in std::mem::take(&mut self.calls) {
            self.run(cx, call);
        }
    }

    /// Keeps the call until it has ended, and then tells its waiter.
    fn run(&mut self, cx: &mut Context, mut call: StoreCall) {
        let Some(result) = call.task.advance() else { return self.calls.push(call) };
        if let Some((id, job)) = call.waiter
            && let Some(waiter) =
                self.waiters.get_mut(&id).filter(|it| matches!(it.progress, Progress::Begun(own) if own == job))
        {
            call.secret.take_if(|_| result.is_ok());
            waiter.progress =
                Progress::Ended(result.map(|found| found.map(|found| (job, found))).or(Err(silent())).into());
            cx.effects.push(Effect::Wake(id));
        }
        if let Some(name) = call.secret {
            self.withdraw(name);
        }
    }

    /// Cancels a job whose caller never got its URL, as far as the store allows.
    fn withdraw(&mut self, name: Name) {
        if self.calls.len() < MAX_CALLS {
            self.calls.push(StoreCall::cancel(&self.bucket, name));
        }
    }

    fn accept(
        &self,
        cx: &Context,
        id: RequestId,
        call: &Call,
        reason: Option<Reason>,
        (job_id, job): (JobId, Job),
    ) -> Next {
        if let Some(Deferral { job: Some(Ok(own)), .. }) = self.deferrals.get(&id)
            && own.metadata.fingerprint != job.state.metadata.fingerprint
        {
            return Next::Refuse(Refusal::invalid(
                "This `Idempotency-Key` was used for another request; give each its own.",
            ));
        }
        let (mut reply, mut headers) =
            (reply::show(202, job_id, &job, self.bucket.terms.keep_results), HeaderEdit::default());
        headers.set("preference-applied", "respond-async");
        headers.set("location", reply::url(job_id));
        if call.history.attempts() > 0 {
            headers.set_should_retry(false);
        }
        reply.headers.extend(headers.set);
        let summary = Summary::unsent(call, Decision { actions: Actions::DEFERRED, reason }, cx.now());
        Next::Answer(Answer { reply, summary }.into())
    }

    /// Call when a request is sent, and so can no longer become a job.
    pub fn drop_body(&mut self, id: RequestId) {
        if let Some(deferral) = self.deferrals.get_mut(&id) {
            deferral.take_body();
        }
    }

    pub fn full_job_url(&self, id: RequestId) -> Option<String> {
        let FullJob::Stored(job) = self.deferrals.get(&id)?.full else { return None };
        Some(reply::url(job))
    }

    fn set_full_job(&mut self, id: RequestId, full: FullJob) -> Option<Name> {
        let deferral = self.deferrals.get_mut(&id)?;
        let FullJob::Stored(earlier) = std::mem::replace(&mut deferral.full, full) else { return None };
        Some(deferral.owner.name(earlier))
    }

    /// For an attempt that ends without a reduced answer.
    pub fn cancel_full_job(&mut self, id: RequestId) {
        if let Some(name) = self.set_full_job(id, FullJob::None) {
            self.withdraw(name);
        }
    }

    /// Call when a request has ended.
    pub fn forget(&mut self, id: RequestId) {
        self.deferrals.remove(&id);
        self.stop_waiting(id);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }
}
