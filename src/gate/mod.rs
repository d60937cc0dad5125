//! The life cycle of a request on one worker. The shell reports events, and gets back what to do.
//!
//! A request is read (`reading`), takes a ticket and perhaps waits (`waiting`), is sent on (`outbound`),
//! is timed (`running`) while its reply passes (`replying`), and is settled (`ending`). Behind a `front`
//! hop, an attempt that fails can be followed by another (`retrying`), which takes the same path.
//! Between requests, each tick follows the overrides (`steering`) and the pools' stages (`watching`).

mod action;
mod batch;
mod browsers;
mod caching;
mod call;
mod comparing;
mod conclusion;
mod deferral;
mod ending;
mod errand;
mod fleet;
mod following;
mod forecast;
mod front;
mod inquiry;
mod job_reply;
mod judging;
mod listing;
mod memory;
mod observing;
mod operating;
mod outbound;
mod own_routes;
mod passing;
mod preflight;
#[cfg(not(target_arch = "wasm32"))]
pub mod preview;
mod reading;
mod receipt;
mod recording;
mod replying;
mod retrying;
mod runner;
mod running;
mod silence;
mod status;
mod steering;
mod storing;
mod unpacking;
mod uploading;
mod waiting;
mod watching;

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;

pub use self::action::{Action, HeaderEdit, Reply, ReplyPiece, ReplyStart};
use self::batch::Batches;
use self::browsers::Browsers;
use self::caching::Caching;
use self::call::{Attempt, Call};
use self::errand::Errands;
use self::fleet::Seat;
use self::following::Follow;
pub use self::front::Front;
use self::inquiry::{Inquiries, Inquiry};
pub use self::memory::Memory;
use self::operating::Strangers;
use self::reading::Head;
use self::runner::Jobs;
use self::running::Flight;
use self::steering::Steering;
use self::storing::Storing;
use self::uploading::Uploads;
use self::watching::Tally;
use crate::audit::Event;
use crate::books::{Books, RequestId, TICK};
use crate::clock::Micros;
use crate::fetch::{FetchId, Fetched};
use crate::headers::Headers;
use crate::host::Host;
use crate::journal::Corrupt;
use crate::metrics::Metrics;
use crate::policy::service::CLUSTER_PREFIX;
use crate::policy::{Policy, PolicyError};

/// Envoy nests the callbacks that actions cause, and a few hundred at once overflow the worker's stack.
const ACTIONS_PER_POLL: usize = 16;

enum Stage {
    Reading(Box<Head>),
    /// For the status, until the list of the fleet's members has come.
    Asking(Box<Head>),
    Inquiring(Box<Inquiry>),
    Following(Box<Call>, Follow),
    Comparing(Box<Call>),
    Batched(Box<Call>),
    Storing(Box<Storing>),
    BackingOff(Box<Call>),
    Waiting(Box<Call>, Attempt),
    Running(Box<Call>, Attempt, Box<Flight>),
    /// The gate is done with it, and keeps only its record until Envoy is too.
    Decided(String),
}

/// What one step did to a request: the stage to keep and when to look at it again, and what the shell must do.
struct Step {
    next: Option<(Stage, Micros)>,
    action: Option<Action>,
}

impl Step {
    fn stay(stage: Stage, due: Micros) -> Step {
        Step { next: Some((stage, due)), action: None }
    }

    fn finish(action: Action, record: Option<String>) -> Step {
        Step { next: record.map(|record| (Stage::Decided(record), Micros::MAX)), action: Some(action) }
    }
}

pub struct Gate<H> {
    policy: Policy,
    /// Each pool's key, in the order of `policy.pools`.
    keys: Vec<Option<String>>,
    /// Comes before the name of each cluster that was made from a `url`.
    cluster_prefix: String,
    books: Books<H>,
    metrics: Metrics,
    front: Option<Front>,
    errands: Errands,
    caching: Caching,
    batches: Batches,
    /// Set if the policy has a store.
    jobs: Option<Box<Jobs>>,
    /// Set in a fleet.
    seat: Option<Box<Seat>>,
    steering: Steering,
    tally: Tally,
    strangers: Strangers,
    uploads: Uploads,
    browsers: Browsers,
    inquiries: Inquiries,
    memory: Memory,
    /// For each pool, the latest start of a request of this worker that it has begun to answer.
    answered: Vec<Micros>,
    random: fastrand::Rng,
    requests: HashMap<RequestId, (Stage, Micros)>,
    timers: BTreeSet<(Micros, RequestId)>,
    /// Requests with a piece of their reply held.
    unflushed: VecDeque<RequestId>,
    /// Replies to the gate's own calls. Within the next poll, whichever part made a call takes its reply.
    fetched: HashMap<FetchId, Fetched>,
    next_tick: Micros,
    has_reported_corruption: bool,
}

impl<H: Host> Gate<H> {
    /// Gates with the same `name` share their limits, unless the policy has a name of its own. `variable` reads the environment.
    pub fn new(
        host: H,
        name: &str,
        policy: Policy,
        variable: impl Fn(&str) -> Option<String>,
        seed: u64,
    ) -> Result<Self, PolicyError> {
        let cluster_prefix = variable(CLUSTER_PREFIX).unwrap_or_default();
        Ok(Gate {
            jobs: Jobs::new(&policy, policy.name.as_deref().unwrap_or(name), &cluster_prefix, &variable, seed)?,
            seat: Seat::new(&policy, &cluster_prefix, &variable, seed)?,
            cluster_prefix,
            keys: policy.keys(variable)?,
            books: Books::new(host, policy.name.as_deref().unwrap_or(name), &policy),
            metrics: Metrics::new(&policy),
            answered: vec![0; policy.pools.len()],
            policy,
            errands: Errands::default(),
            caching: Caching::default(),
            batches: Batches::default(),
            steering: Steering::default(),
            tally: Tally::new(),
            strangers: Strangers::default(),
            uploads: Uploads::new(),
            browsers: Browsers::default(),
            inquiries: Inquiries::new(),
            memory: Memory::default(),
            front: None,
            random: fastrand::Rng::with_seed(seed),
            requests: HashMap::new(),
            timers: BTreeSet::new(),
            unflushed: VecDeque::new(),
            fetched: HashMap::new(),
            next_tick: 0,
            has_reported_corruption: false,
        })
    }

    /// For a gate that only a front hop can reach, so that its stamps can be believed.
    pub fn behind(self, front: Front) -> Self {
        Gate { front: Some(front), ..self }
    }

    /// For a gate whose VM may hold others.
    pub fn sharing(self, memory: Memory) -> Self {
        Gate { memory, ..self }
    }

    /// `None` means that the request is held: for its body, or in a queue. `property` reads Envoy's attributes.
    pub fn on_request_headers(
        &mut self,
        id: RequestId,
        headers: Headers,
        property: impl Fn(&[&str]) -> Option<Vec<u8>>,
    ) -> Option<Action> {
        self.books.read_clock();
        self.look_for_overrides();
        self.browsers.arrive(id, &headers);
        let step = self.read_head(id, headers, property);
        self.commit(id, step)
    }

    /// Whether the gate is still waiting for this request's body.
    pub fn wants_body(&self, id: RequestId) -> bool {
        matches!(self.requests.get(&id), Some((Stage::Reading(_), _)))
    }

    /// Call as a body grows, before it is copied anywhere.
    pub fn on_request_size(&mut self, id: RequestId, size: usize) -> Option<Action> {
        let refusal = self.note_upload(id, size).err()?;
        let head = self.take_head(id)?;
        let step = self.refuse_oversized(&head, refusal);
        self.commit(id, step)
    }

    pub fn on_request_body(&mut self, id: RequestId, body: &[u8]) -> Option<Action> {
        let head = self.take_head(id)?;
        self.books.read_clock();
        let step = self.read_body(id, *head, body);
        let action = self.commit(id, step);
        self.follow_up();
        action
    }

    /// Call once for every request, however it ended. `details` reads Envoy's `response.code_details`.
    /// Returns its decision record, unless another attempt follows.
    pub fn on_end(&mut self, id: RequestId, details: impl Fn() -> String) -> Option<String> {
        self.browsers.leave(id);
        let stage = self.take(id)?;
        self.books.read_clock();
        let record = self.settle(id, stage, details);
        self.leave_cache(id);
        self.follow_up();
        record
    }

    /// Call with the reply to each `Host::fetch`, and then `poll`.
    pub fn on_fetched(&mut self, id: FetchId, reply: Fetched) {
        self.fetched.insert(id, reply);
    }

    /// Call when woken and at `next_poll`, never from a request's callback.
    pub fn poll(&mut self) -> Vec<(RequestId, Action)> {
        self.books.note_poll();
        self.keep_books();
        self.run_errands();
        self.run_inquiries();
        self.run_batches();
        self.run_jobs();
        let mut actions = Vec::new();
        while actions.len() < ACTIONS_PER_POLL {
            if let Some(id) = self.unflushed.pop_front() {
                actions.push((id, Action::Flush(String::new())));
                continue;
            }
            let due = || self.timers.first().filter(|(due, _)| *due <= self.books.now()).map(|(_, id)| *id);
            let Some(id) = due().or_else(|| self.books.next_changed()) else { break };
            let step = match self.take(id) {
                Some(Stage::Reading(head)) => self.revisit_reading(head),
                Some(Stage::Asking(head)) => self.revisit_asking(head),
                Some(Stage::Inquiring(inquiry)) => self.revisit_inquiring(id, inquiry),
                Some(Stage::Following(call, follow)) => self.revisit_following(id, call, follow),
                Some(Stage::Comparing(call)) => self.revisit_comparing(id, call),
                Some(Stage::Batched(call)) => self.revisit_batched(id, call),
                Some(Stage::Storing(storing)) => self.revisit_storing(id, storing),
                Some(Stage::BackingOff(call)) => self.admit(id, call),
                Some(Stage::Waiting(call, attempt)) => self.revisit_waiting(id, call, attempt),
                Some(Stage::Running(call, attempt, flight)) => self.revisit_running(id, call, attempt, flight),
                Some(decided @ Stage::Decided(_)) => Step::stay(decided, Micros::MAX),
                None => continue,
            };
            match self.commit(id, step) {
                Some(action) if errand::is_errand(id) => self.act_for_errand(id, action),
                action => actions.extend(action.map(|action| (id, action))),
            }
        }
        self.fetched.clear();
        self.follow_up();
        if actions.len() == ACTIONS_PER_POLL {
            self.books.wake_self();
        }
        actions
    }

    pub fn next_poll(&self) -> Micros {
        self.timers
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(self.books.look_again)
            .chain(self.batches.due)
            .chain(self.seat.as_ref().and_then(|seat| seat.next_poll()))
            .chain(self.errands.needs_poll.then_some(0))
            .fold(self.next_tick, Micros::min)
    }

    /// Call when Envoy has no more requests for this filter. Returns whether it has no work of its own left.
    /// Until then it should still be polled, or its jobs and merged calls would be made again.
    pub fn retire(&mut self) -> bool {
        self.retire_runner() && self.batches.is_empty() && self.errands.is_empty()
    }

    /// Call when Envoy is done with this filter.
    pub fn close(&mut self) {
        self.books.read_clock();
        self.leave_seat();
        let left = if self.tally.is_empty() { Ok(()) } else { self.watch_pools() }.and_then(|()| self.books.leave());
        self.note(left);
        // The new policy may not name this one's pools, and would leave their gauges where they stood.
        if self.next_tick > 0 {
            self.metrics.publish(&self.books, &self.policy);
        }
    }

    /// Whether this worker has no request, and the ledger as it last saw it holds nothing for anyone.
    pub fn is_at_rest(&self) -> bool {
        self.requests.is_empty()
            && self.caching.is_idle()
            && self.errands.is_empty()
            && self.batches.is_empty()
            && self.books.ledger().is_at_rest()
    }

    fn keep_books(&mut self) {
        let now = self.books.read_clock();
        let is_tick = now >= self.next_tick;
        let kept = self.books.catch_up().and_then(|()| self.follow_overrides());
        let kept = kept.and_then(|()| if is_tick { self.tick() } else { Ok(()) });
        let kept = kept.and_then(|()| self.tend_fleet()).and_then(|()| self.books.schedule());
        self.note(kept);
        self.rouse_followers(is_tick);
        if is_tick {
            self.sweep_caches();
            self.next_tick = now + TICK;
            self.metrics.publish(&self.books, &self.policy);
        }
    }

    fn tick(&mut self) -> Result<(), Corrupt> {
        self.books.tick()?;
        self.watch_pools()?;
        self.steer()
    }

    fn audit(&self, event: Event) {
        self.books.host.audit(&event.line(self.books.name(), self.books.unix_ms()));
    }

    /// After a change to the ledger: serves whom it can, and has this worker polled if any are its own.
    fn follow_up(&mut self) {
        let scheduled = self.books.schedule();
        self.note(scheduled);
        if self.books.has_changed() {
            self.books.wake_self();
        }
    }

    fn note(&mut self, result: Result<(), Corrupt>) {
        if result.is_err() && !std::mem::replace(&mut self.has_reported_corruption, true) {
            log::error!(
                "weirgate: another module has overwritten the shared data; give this filter a `vm_id` of its own"
            );
        }
    }

    fn take(&mut self, id: RequestId) -> Option<Stage> {
        let (stage, due) = self.requests.remove(&id)?;
        self.timers.remove(&(due, id));
        Some(stage)
    }

    /// Has the poll that is under way, or else the next, look at a request.
    fn revisit_now(&mut self, id: RequestId) {
        if let Some(stage) = self.take(id) {
            self.commit(id, Step::stay(stage, 0));
        }
    }

    fn take_head(&mut self, id: RequestId) -> Option<Box<Head>> {
        match self.wants_body(id).then(|| self.take(id))?? {
            Stage::Reading(head) => Some(head),
            _ => None,
        }
    }

    fn commit(&mut self, id: RequestId, mut step: Step) -> Option<Action> {
        if let Some(Action::Reply(reply)) = &mut step.action {
            self.browsers.open_reply(&self.books, id, reply.status, &mut reply.headers);
        }
        self.track_lead(id, step.next.as_ref().map(|(stage, _)| stage));
        if let Some((stage, due)) = step.next {
            if due < Micros::MAX {
                self.timers.insert((due, id));
            }
            self.requests.insert(id, (stage, due));
        }
        step.action
    }
}
