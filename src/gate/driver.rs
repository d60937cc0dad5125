//! The gate's parts, and the poll that drives them.

use std::collections::VecDeque;
use std::rc::Rc;

use hashbrown::HashMap;
use weirgate_batch::Batcher;
use weirgate_cache::Cache;
use weirgate_control::{Escalations, OperatorApi, Overrides, PoolMonitor, Supervisor};
use weirgate_core::conversation::ConversationMemory;
use weirgate_core::host::{Clock, FetchId, Fetched, Host, HttpClient, SharedData};
use weirgate_core::policy::{CLUSTER_PREFIX, Policy, PolicyError};
use weirgate_core::replica::{Corrupt, Errand, Replica, TICK, journal};
use weirgate_core::request::{REQUEST_ID, RequestName};
use weirgate_core::secrets::{KeyFiles, Secrets};
use weirgate_core::service::{Effect, Effects, Environment, is_subrequest};
use weirgate_core::telemetry::{AuditLog, Metrics, record};
use weirgate_core::{Instant, Memory, RequestId};
use weirgate_credentials::Renewer;
use weirgate_fleet::Fleet;
use weirgate_jobs::Jobs;

use super::action::Action;
use super::cors::Cors;
use super::front_hop::Front;
use super::pools::Pools;
use super::subrequest::Subrequests;
use super::table::{RequestTable, State, Step};
use super::upload::LargeUploads;

/// Envoy nests the callbacks that actions cause, and a few hundred at once overflow the worker's stack.
const ACTIONS_PER_POLL: usize = 16;

#[derive(Default)]
pub struct Settings {
    /// Gates with the same name share their limits, unless the policy has a name of its own.
    pub name: String,
    pub seed: u64,
    /// For the key of conversations' hashes. It is apart from the seed, which callers could work out from their ids.
    pub secret: u64,
    /// This Envoy's name in the fleet's status.
    pub node: Option<String>,
    /// Set if only a front hop can reach the gate, so that its headers can be believed.
    pub front: Option<Front>,
    /// That of all the gates in this VM.
    pub memory: Memory,
}

pub struct Gate {
    // What every service is lent, as its `Context`.
    pub(super) policy: Rc<Policy>,
    pub(super) clock: Clock,
    pub(super) shared: SharedData,
    pub(super) replica: Replica,
    pub(super) metrics: Metrics,
    pub(super) audit: AuditLog,
    pub(super) memory: Memory,
    pub(super) random: fastrand::Rng,
    pub(super) effects: Effects,

    // The services.
    pub(super) cache: Cache,
    pub(super) batcher: Batcher,
    pub(super) jobs: Option<Jobs>,
    fleet: Option<Fleet>,
    pub(super) overrides: Overrides,
    pub(super) operators: OperatorApi,
    pub(super) monitor: PoolMonitor,
    escalations: Escalations,
    pub(super) supervisor: Option<Supervisor>,
    pub(super) key_files: KeyFiles,
    pub(super) renewer: Renewer,

    // The gate's own.
    pub(super) requests: RequestTable,
    /// For every reply, also those that the gate does not watch.
    pub(super) names: HashMap<RequestId, RequestName>,
    pub(super) subrequests: Subrequests,
    pub(super) pools: Pools,
    pub(super) front: Option<Front>,
    pub(super) uploads: LargeUploads,
    pub(super) cors: Cors,
    pub(super) conversations: ConversationMemory,
    /// The request that awaits each call of a fan-out.
    pub(super) fan_out_calls: HashMap<FetchId, RequestId>,
    /// Requests with a piece of their reply held.
    pub(super) unflushed: VecDeque<RequestId>,
    /// False if nothing logs the decision records.
    pub(super) writes_records: bool,
    next_tick: Instant,
}

/// A service's view of a gate. A method would borrow the whole gate, and the service with it.
macro_rules! context {
    ($gate:expr) => {
        &mut weirgate_core::service::Context {
            policy: &$gate.policy,
            clock: &$gate.clock,
            shared: &$gate.shared,
            replica: &mut $gate.replica,
            metrics: &mut $gate.metrics,
            audit: &$gate.audit,
            memory: &$gate.memory,
            random: &mut $gate.random,
            effects: &mut $gate.effects,
        }
    };
}
pub(super) use context;

impl Gate {
    /// `variable` reads the environment.
    pub fn new(
        host: Rc<dyn Host>,
        policy: Policy,
        Settings { name, seed, secret, node, front, memory }: Settings,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Gate, PolicyError> {
        let (name, policy) = (policy.name.clone().unwrap_or(name), Rc::new(policy));
        let (clock, http) = (Clock::new(host.clone()), HttpClient::new(host.clone()));
        let (shared, cluster_prefix) =
            (journal::shared_data(host.clone(), &name), &variable(CLUSTER_PREFIX).unwrap_or_default());
        let secrets = Secrets::new(&policy, &shared, variable)?;
        let env = Environment {
            secrets: &secrets,
            policy: &policy,
            name: &name,
            clock: &clock,
            shared: &shared,
            http: &http,
            cluster_prefix,
            variable,
            seed,
        };
        Ok(Gate {
            jobs: Jobs::new(&env),
            fleet: Fleet::new(&env, node.as_deref()),
            pools: Pools::new(&env),
            supervisor: Supervisor::new(&env),
            renewer: Renewer::new(&env),
            key_files: KeyFiles::new(&policy, secrets, http, cluster_prefix),
            replica: Replica::new(shared.clone(), clock.clone(), &policy),
            metrics: Metrics::new(host.clone(), &policy),
            audit: AuditLog { host, clock: clock.clone(), policy: name },
            overrides: Overrides::new(policy.clone()),
            cors: Cors::new(shared.clone()),
            conversations: ConversationMemory::new(&shared, secret),
            policy,
            clock,
            shared,
            memory,
            front,
            random: fastrand::Rng::with_seed(seed),
            effects: Effects::default(),
            cache: Cache::default(),
            batcher: Batcher::default(),
            operators: OperatorApi::default(),
            monitor: PoolMonitor::default(),
            escalations: Escalations::default(),
            requests: RequestTable::default(),
            names: HashMap::new(),
            subrequests: Subrequests::default(),
            uploads: LargeUploads::default(),
            fan_out_calls: HashMap::new(),
            unflushed: VecDeque::new(),
            writes_records: variable(record::SWITCH).is_none_or(|value| value != record::OFF),
            next_tick: Instant::ZERO,
        })
    }

    /// Call with the reply to each `Host::fetch`, and then `poll`.
    pub fn on_fetched(&mut self, fetch: FetchId, reply: Fetched) {
        self.pools.http.deliver(fetch, reply);
        self.subrequests.note_reply(fetch);
        if let Some(id) = self.fan_out_calls.remove(&fetch) {
            self.requests.wake(id);
        }
    }

    /// Call when woken and at `next_poll`, never from a request's callback.
    pub fn poll(&mut self) -> Vec<(RequestId, Action)> {
        self.replica.take_errand();
        self.poll_services();
        let mut actions = Vec::new();
        while actions.len() < ACTIONS_PER_POLL {
            if let Some(id) = self.unflushed.pop_front() {
                actions.push((id, Action::Flush(Vec::new())));
                continue;
            }
            let due = self.requests.first_due().filter(|(due, _)| *due <= self.now()).map(|(_, id)| id);
            let Some(id) = due.or_else(|| self.replica.next_changed()) else { break };
            let Some((state, _)) = self.requests.take(id) else { continue };
            let step = self.resume(id, state);
            match self.commit(id, step) {
                Some(action) if is_subrequest(id) => self.act_for_subrequest(id, action),
                action => actions.extend(action.map(|action| (id, action))),
            }
        }
        self.replica.serve_waiters();
        if actions.len() == ACTIONS_PER_POLL {
            self.replica.wake_self();
        }
        actions
    }

    /// In place of `poll`, after a single wake-up. `None` if it must be polled after all.
    pub fn take_unflushed(&mut self) -> Option<VecDeque<RequestId>> {
        let is_enough = self.replica.take_errand() == Some(Errand::Flush) && self.unflushed.len() <= ACTIONS_PER_POLL;
        is_enough.then(|| std::mem::take(&mut self.unflushed))
    }

    fn resume(&mut self, id: RequestId, state: State) -> Step {
        match state {
            State::Reading(head, upload) => self.keep_reading(head, upload),
            State::Early(request) => self.resume_early(id, request),
            State::AwaitingRoster(head) => self.await_roster(head),
            State::AwaitingJob(head) => self.await_job(id, head),
            State::FanningOut(fan_out) => self.resume_fan_out(id, fan_out),
            State::Parked(call, service) => self.resume_parked(id, call, service),
            State::BackingOff(call) => self.admit(id, call),
            State::Queued(call, attempt) => self.resume_queued(id, call, attempt),
            State::InFlight(flight) => self.resume_in_flight(id, flight),
            done @ State::Done(_) => Step::wait(done, None),
        }
    }

    fn poll_services(&mut self) {
        let now = self.clock.read();
        let is_tick = now >= self.next_tick;
        _ = self.update_ledger(is_tick);
        self.key_files.poll(&self.audit, now);
        if !self.key_files.is_starting {
            self.renewer.poll(context!(self));
        }
        self.wind_down();
        self.cache.poll(context!(self), is_tick);
        if is_tick {
            self.next_tick = now + TICK;
            self.publish_gauges();
        }
        self.apply_effects();
        self.run_subrequests();
        self.batcher.poll(context!(self));
        let has_keys = !self.key_files.is_starting && self.renewer.starting().next().is_none();
        let is_ready = has_keys && !self.awaits_overrides();
        if let Some(jobs) = self.jobs.as_mut().filter(|_| is_ready) {
            jobs.poll(context!(self));
        }
        self.apply_effects();
    }

    fn publish_gauges(&mut self) {
        let is_rejected = self.supervisor.as_ref().is_some_and(|it| it.rejection().is_some());
        self.metrics.publish(&self.policy, self.replica.ledger(), is_rejected, self.clock.now());
    }

    fn update_ledger(&mut self, is_tick: bool) -> Result<(), Corrupt> {
        self.overrides.sync(context!(self))?;
        self.apply_effects();
        if is_tick {
            self.replica.tick()?;
            self.monitor.tick(context!(self))?;
            self.overrides.expire(context!(self))?;
            self.escalations.tick(context!(self), &mut self.overrides)?;
        }
        self.fleet.as_mut().map_or(Ok(()), |fleet| fleet.receive(context!(self)))?;
        self.apply_effects();
        self.fleet.as_mut().map_or(Ok(()), |fleet| fleet.send(context!(self)))?;
        self.replica.schedule()
    }

    pub(super) fn apply_effects(&mut self) {
        while let Some(effect) = self.effects.pop() {
            match effect {
                Effect::Wake(id) => self.requests.wake(id),
                Effect::Start(handle, subrequest) => self.start_subrequest(handle, *subrequest),
                Effect::Cancel(id) => self.cancel_subrequest(id),
                Effect::UsePolicy(policy) => self.policy = policy,
                Effect::Impose(imposed) => self.overrides.import(context!(self), &imposed),
                Effect::Lift(id) => {
                    _ = self.overrides.lift(context!(self), None, "lifted at another Envoy", |it| it.id == id)
                }
            }
        }
    }

    /// Every step of every request ends here.
    pub(super) fn commit(&mut self, id: RequestId, Step { state, due, mut action }: Step) -> Option<Action> {
        if let Some(Action::Reply(reply)) = &mut action {
            if let Some(name) = self.name_of(id) {
                reply.headers.retain(|(header, _)| header != REQUEST_ID);
                reply.headers.push((REQUEST_ID.into(), name.to_string()));
            }
            self.cors.open_reply(id, reply.status, &mut reply.headers);
        }
        self.requests.put(id, state, due);
        self.apply_effects();
        action
    }

    /// What its reply and its record call it.
    pub fn name_of(&self, id: RequestId) -> Option<RequestName> {
        self.names.get(&id).copied()
    }

    pub(super) fn now(&self) -> Instant {
        self.clock.now()
    }

    pub fn next_poll(&self) -> Instant {
        let due = [
            self.requests.first_due().map(|(due, _)| due),
            self.replica.look_again,
            self.batcher.next_poll(),
            self.fleet.as_ref().and_then(Fleet::next_poll),
            self.subrequests.needs_poll.then_some(Instant::ZERO),
        ];
        due.into_iter().flatten().fold(self.next_tick, Instant::min)
    }

    /// Call when Envoy has no more requests for this filter. Returns whether it has no work of its own left.
    /// Until then it should still be polled, or its jobs and merged calls would be made again.
    pub fn retire(&mut self) -> bool {
        self.jobs.as_mut().is_none_or(|jobs| jobs.retire(context!(self)))
            && self.batcher.is_idle()
            && self.renewer.is_idle()
            && self.subrequests.is_empty()
    }

    /// Call when Envoy is done with this filter.
    pub fn close(&mut self) {
        self.clock.read();
        if let Some(fleet) = &mut self.fleet {
            fleet.resign(context!(self));
        }
        if self.monitor.has_news() {
            _ = self.monitor.tick(context!(self));
        }
        _ = self.replica.leave();
        // The new policy may not name this one's pools, and would leave their gauges where they stood.
        if self.next_tick > Instant::ZERO {
            self.publish_gauges();
        }
    }

    /// Whether it has work with the store, as far as it knows. A simulation leaves out the polls while it has none.
    pub fn has_jobs(&self) -> bool {
        self.jobs.as_ref().is_some_and(Jobs::has_work)
    }

    /// Whether this worker has no request, and the ledger as it last saw it holds nothing for anyone.
    pub fn is_at_rest(&self) -> bool {
        self.requests.is_empty()
            && self.cache.is_idle()
            && self.subrequests.is_empty()
            && self.batcher.is_idle()
            && self.replica.ledger().is_at_rest()
    }
}
