//! A pretend Envoy: several workers on the real core, with callers on one side and providers on the other.

mod call;
mod fetch;
mod host;
mod measure;
mod worker;

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde_json::Value;
use weirgate::sim::MemoryHost;
use weirgate_core::host::{FetchId, Fetched, Host};
use weirgate_core::{Instant, RequestId};

pub use self::call::{Answer, Call, Ending, Record, call, event, find};
use self::fetch::Clusters;
pub use self::fetch::fetched;
pub use self::measure::assert_within;
use self::worker::Worker;
pub use self::worker::ask_route;

/// The tests count time in plain numbers.
pub type Micros = u64;

pub const MS: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;
pub const MAX_WAKE_DELAY: Micros = 500;
/// 2026-03-10T12:00Z.
const START_UNIX_MS: u64 = 1_773_144_000_000;

/// The chance of each mishap, whenever it could happen.
#[derive(Clone, Copy, Default)]
pub struct Chaos {
    /// Another worker runs in the middle of a callback.
    pub interleavings: f64,
    pub lost_swaps: f64,
    /// Planted faults, which a correct Envoy and shell never commit.
    pub lost_wakes: f64,
    pub double_releases: f64,
}

/// A request at the provider's door.
pub struct Visit<'a> {
    pub now: Micros,
    pub pool: &'a str,
    /// The requests that the pool already has.
    pub active: usize,
    pub record: &'a Record,
}

type Provider = Box<dyn FnMut(Visit) -> Answer>;

#[derive(Debug)]
enum Event {
    Arrive(usize),
    Headers(usize, RequestId, Answer),
    Output(usize, RequestId, Option<Micros>),
    Finish(usize, RequestId, Ending),
    Piece { call: usize, id: RequestId, text: String, is_last: bool },
    HangUp { call: usize, unless_served: bool },
    Fetched(FetchId, Fetched),
    Wake,
    Timer,
    Die,
}

struct Inner {
    number: u64,
    host: MemoryHost,
    random: RefCell<fastrand::Rng>,
    chaos: Cell<Chaos>,
    swapped_bytes: Cell<usize>,
    listeners: RefCell<HashMap<String, usize>>,
    events: RefCell<BTreeMap<(Micros, u64), (usize, Event)>>,
    scheduled: Cell<u64>,
    workers: RefCell<Vec<Rc<Worker>>>,
    /// The workers that get new requests.
    serving: RefCell<Vec<usize>>,
    records: RefCell<Vec<Record>>,
    in_flight: RefCell<HashMap<String, usize>>,
    provider: RefCell<Provider>,
    clusters: RefCell<Clusters>,
}

impl Inner {
    fn now(&self) -> Micros {
        self.host.time.get().as_micros()
    }

    fn advance_to(&self, time: Micros) {
        self.host.time.set(Instant::from_micros(time.max(self.now())));
    }

    fn happens(&self, chance: f64) -> bool {
        chance > 0.0 && self.random.borrow_mut().f64() < chance
    }

    fn wake_delay(&self) -> Micros {
        self.random.borrow_mut().u64(0..=MAX_WAKE_DELAY)
    }

    fn schedule(&self, delay: Micros, worker: usize, event: Event) {
        let order = self.scheduled.replace(self.scheduled.get() + 1);
        self.events.borrow_mut().insert((self.now() + delay, order), (worker, event));
    }

    fn worker(&self, at: usize) -> Rc<Worker> {
        self.workers.borrow()[at].clone()
    }

    /// Runs the next event up to `until`, unless its worker is in the middle of another.
    fn step(&self, until: Micros) -> bool {
        let is_ready = |(worker, event): &(usize, Event)| match event {
            Event::Arrive(_) => self.serving.borrow().iter().all(|worker| !self.worker(*worker).is_busy()),
            _ => matches!(event, Event::Die) || !self.worker(*worker).is_busy(),
        };
        let mut events = self.events.borrow_mut();
        let Some(next) = events.first_entry().filter(|next| next.key().0 <= until && is_ready(next.get())) else {
            return false;
        };
        let ((at, _), (mut worker, event)) = next.remove_entry();
        drop(events);
        self.advance_to(at);
        if let Event::Arrive(call) = event {
            let serving = self.serving.borrow();
            worker = serving[worker % serving.len()];
            self.records.borrow_mut()[call].worker = worker;
        }
        self.worker(worker).handle(self, event);
        true
    }

    fn maybe_interleave(&self) {
        if self.happens(self.chaos.get().interleavings) {
            self.step(self.now() + MAX_WAKE_DELAY);
        }
    }
}

pub struct World {
    inner: Rc<Inner>,
    policy: Value,
}

/// Fills in `version` and the tenant header, and lets every tenant that lists no classes use them all.
pub fn policy(yaml: &str) -> Value {
    let mut policy: Value = serde_saphyr::from_str(yaml).unwrap();
    policy["version"] = 1.into();
    policy["identity"] = serde_json::json!({"tenant": {"header": "x-weirgate-tenant"}});
    if policy["classes"].is_null() {
        policy["classes"] = serde_json::json!({"only": {"deadline": "1h", "max_wait": "1h", "max_queue": 100_000}});
    }
    let classes: Vec<_> = policy["classes"].as_object().unwrap().keys().cloned().collect();
    policy["default_class"] = classes[0].clone().into();
    let unlisted = &mut policy["tenants"]["*"];
    *unlisted = if unlisted.is_null() { serde_json::json!({}) } else { unlisted.take() };
    for tenant in policy["tenants"].as_object_mut().unwrap().values_mut() {
        tenant.as_object_mut().unwrap().entry("classes").or_insert(classes.clone().into());
    }
    policy
}

impl World {
    pub fn new(yaml: &str) -> World {
        World::seeded(yaml, 4, 1)
    }

    pub fn seeded(yaml: &str, workers: usize, seed: u64) -> World {
        World::numbered(yaml, workers, seed, 0)
    }

    /// One of several Envoys. Those with different numbers draw different random numbers.
    pub fn numbered(yaml: &str, workers: usize, seed: u64, number: u64) -> World {
        let inner = Inner {
            number,
            host: MemoryHost::starting_at(START_UNIX_MS),
            random: fastrand::Rng::with_seed(seed).into(),
            chaos: Cell::default(),
            swapped_bytes: Cell::new(0),
            listeners: RefCell::default(),
            events: RefCell::default(),
            scheduled: Cell::new(0),
            workers: RefCell::default(),
            serving: RefCell::default(),
            records: RefCell::default(),
            in_flight: RefCell::default(),
            provider: RefCell::new(Box::new(|_| Answer::ok())),
            clusters: RefCell::default(),
        };
        let world = World { inner: Rc::new(inner), policy: policy(yaml) };
        let serving = (0..workers).map(|_| world.add_worker()).collect();
        world.inner.serving.replace(serving);
        // Like the copy on Envoy's main thread, this one ticks but never serves.
        world.add_worker();
        world
    }

    fn add_worker(&self) -> usize {
        let at = self.inner.workers.borrow().len();
        let worker = Worker::new(&self.inner, at, weirgate_config::from_value(self.policy.clone()).unwrap());
        self.inner.workers.borrow_mut().push(Rc::new(worker));
        self.inner.schedule(0, at, Event::Wake);
        at
    }

    pub fn now(&self) -> Micros {
        self.inner.now()
    }

    pub fn unix_ms(&self) -> u64 {
        self.inner.host.unix_ms()
    }

    pub fn set_chaos(&self, chaos: Chaos) {
        self.inner.chaos.set(chaos);
    }

    pub fn set_provider(&self, provider: impl FnMut(Visit) -> Answer + 'static) {
        *self.inner.provider.borrow_mut() = Box::new(provider);
    }

    /// The pool `main` answers so, and any other is well.
    pub fn set_main(&self, answer: Answer) {
        self.set_provider(move |visit| if visit.pool == "main" { answer.clone() } else { Answer::ok() });
    }

    /// A call whose time has passed is sent now. Returns its number.
    pub fn send(&self, call: Call) -> usize {
        let (mut records, at) = (self.inner.records.borrow_mut(), call.at.max(self.now()));
        let worker = call.worker.unwrap_or(records.len());
        self.inner.schedule(at - self.now(), worker, Event::Arrive(records.len()));
        records.push(Record::new(call.at(at), worker));
        records.len() - 1
    }

    pub fn send_all(&self, calls: impl IntoIterator<Item = Call>) -> Vec<usize> {
        calls.into_iter().map(|call| self.send(call)).collect()
    }

    /// Runs one event, if any comes by `until`.
    pub fn step(&self, until: Micros) -> bool {
        self.inner.step(until)
    }

    pub fn run_until(&self, until: Micros) {
        while self.step(until) {}
        self.inner.advance_to(until);
    }

    pub fn run_for(&self, span: Micros) {
        self.run_until(self.now() + span);
    }

    /// Sends a call, and runs until it has ended.
    pub fn ask(&self, call: Call) -> Record {
        let call = self.send(call);
        while self.records()[call].ended.is_none() {
            self.step(Micros::MAX);
        }
        self.record(call)
    }

    /// Runs until every call has ended, and checks that nothing is still held.
    pub fn finish(&self) {
        let calls = self.records().len();
        for call in 0..calls {
            while self.records()[call].ended.is_none() {
                assert!(self.now() < self.records()[call].call.at + 24 * 60 * MINUTE, "call {call} never ends");
                self.step(Micros::MAX);
            }
        }
        // Long enough for a dead worker to be found.
        self.run_for(10 * SECOND);
        for worker in self.inner.workers.borrow().iter() {
            assert!(worker.is_at_rest(), "worker {} still holds something", worker.at);
        }
        assert_eq!((self.metric("active", &[]), self.metric("queued", &[])), (0, 0));
    }

    pub fn records(&self) -> Ref<'_, Vec<Record>> {
        self.inner.records.borrow()
    }

    pub fn record(&self, call: usize) -> Record {
        self.records()[call].clone()
    }

    pub fn in_flight(&self, pool: &str) -> usize {
        self.inner.in_flight.borrow().get(pool).copied().unwrap_or(0)
    }

    /// The sum of the series of one metric that carry all of `labels`.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let has_labels = |full: &str| labels.iter().all(|(label, value)| full.contains(&format!("{label}=.={value};")));
        let values = self.inner.host.metrics.borrow();
        (self.inner.host.metric_handles.borrow().iter())
            .filter(|(full, _)| {
                full.strip_suffix(name).is_some_and(|start| start.ends_with([';', '.'])) && has_labels(full)
            })
            .map(|(_, handle)| values[*handle as usize])
            .sum()
    }

    pub fn series(&self) -> usize {
        self.inner.host.metrics.borrow().len()
    }

    pub fn swapped_bytes(&self) -> usize {
        self.inner.swapped_bytes.get()
    }

    pub fn shared_data(&self) -> &RefCell<hashbrown::HashMap<String, (Vec<u8>, u32)>> {
        &self.inner.host.shared
    }

    /// The audit lines for one kind of event.
    pub fn audit(&self, event: &str) -> Vec<Value> {
        audit_lines(&self.inner.host, event)
    }

    /// The status and body with which the first worker answers one of its own routes.
    pub fn route(&self, caller: &Call, method: &str, route: &str, body: &str) -> (u16, Value) {
        let worker = self.inner.worker(self.inner.serving.borrow()[0]);
        ask_route(&mut worker.proxy.borrow_mut().gate, caller.head(method, &format!("/weirgate/v1/{route}")), body)
    }

    /// The `wait` route's answer to a caller like `call`.
    pub fn expected_wait(&self, call: &Call) -> Value {
        self.route(call, "GET", &format!("wait?model={}", call.model), "").1
    }

    /// The worker crashes within the next moments, perhaps in the middle of a callback, and a new one takes its place.
    pub fn kill(&self, place: usize) {
        let replacement = self.add_worker();
        let old = std::mem::replace(&mut self.inner.serving.borrow_mut()[place], replacement);
        self.inner.schedule(self.inner.wake_delay(), old, Event::Die);
    }

    pub fn stall(&self, place: usize, span: Micros) {
        self.inner.worker(self.inner.serving.borrow()[place]).stall_until(self.now() + span);
    }

    /// New requests meet the new policy, while the old filters finish theirs.
    pub fn reload(&mut self, yaml: &str) {
        self.policy = policy(yaml);
        let places = self.inner.serving.borrow().len();
        self.inner.workers.borrow().iter().for_each(|old| old.retire());
        self.inner.serving.replace((0..places).map(|_| self.add_worker()).collect());
        self.add_worker();
    }

    pub fn step_wall_clock(&self, by_ms: i64) {
        self.inner.host.unix_ms_at_zero.update(|unix_ms| unix_ms.saturating_add_signed(by_ms));
    }
}

pub fn audit_lines(host: &MemoryHost, event: &str) -> Vec<Value> {
    let lines = host.audit.borrow();
    lines
        .iter()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|line| line["event"] == event)
        .collect()
}

/// `count` calls, `gap` apart from `first.at` on.
pub fn every(gap: Micros, count: u64, first: Call) -> impl Iterator<Item = Call> {
    (0..count).map(move |at| first.clone().at(first.at + at * gap))
}

pub fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// Calls that keep `load` slots busy until `until`: log-normal lengths around `like.lasts`, in bursts.
pub fn traffic(random: &mut fastrand::Rng, like: &Call, load: f64, until: Micros) -> Vec<Call> {
    const SIGMA: f64 = 0.6;
    let mean_gap = (Answer::ok().first_output as f64 + like.lasts as f64 * (SIGMA * SIGMA / 2.0).exp()) / load;
    let mut at = like.at;
    let next = || {
        // The square of a normal is gamma-distributed with shape one half.
        at += (mean_gap * normal(random).powi(2)) as Micros;
        let scale = (SIGMA * normal(random)).exp();
        let (lasts, output) = ((like.lasts as f64 * scale) as Micros, (like.output as f64 * scale) as u64);
        (at < until).then(|| Call { at, lasts, output, ..like.clone() })
    };
    std::iter::from_fn(next).collect()
}
