//! Several pretend Envoys in step, with one store and one provider that can each fail.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use serde_json::{Value, json};
use weirgate_core::Headers;
use weirgate_core::host::{Fetch, Fetched};
use weirgate_jobs::MemoryBucket;

use crate::world::{Answer, Call, MS, Micros, Record, SECOND, World, call, fetched};

pub const STORE: &str = "weirgate-store";
/// In place of a provider's status: its reply begins, and is then reset.
pub const BREAKS_OFF: u16 = 0;
const NEVER: Micros = Micros::MAX;
const STRIDE: Micros = 20 * MS;

/// One job at the provider.
#[derive(Clone, Debug)]
pub struct Run {
    pub label: u64,
    pub envoy: usize,
    pub during: Range<Micros>,
    pub status: u16,
    pub body: Value,
}

/// An error with which the store answers the next call of this method to a job's object.
#[derive(Clone, Copy, Debug)]
pub struct Hiccup {
    pub method: &'static str,
    pub status: u16,
    pub code: &'static str,
    /// The call takes effect all the same.
    pub is_applied: bool,
}

pub struct Services {
    pub bucket: MemoryBucket,
    pub is_store_down: bool,
    /// As SeaweedFS does for a while after a restart.
    pub hangs_on_writes: bool,
    pub ignored_header: &'static str,
    /// This Envoy cannot reach the store.
    pub cut_off: Option<usize>,
    /// The chance of each: a call is lost, its reply is lost, it arrives after its timeout, it is slow.
    pub mishaps: f64,
    pub hiccups: VecDeque<Hiccup>,
    pub provider_status: u16,
    pub job_takes: Micros,
    pub runs: Vec<Run>,
    late: Vec<(Micros, Fetch)>,
    random: fastrand::Rng,
}

impl Services {
    fn store(&mut self, envoy: usize, now: Micros, epoch_ms: u64, call: &Fetch) -> (Micros, Fetched) {
        for (_, call) in self.late.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            self.apply(&call, epoch_ms + now / MS);
        }
        if self.is_store_down || self.cut_off == Some(envoy) {
            return (MS, fetched(503, "upstream connect error"));
        }
        let is_listing = header(call, ":path").is_some_and(|path| path.contains('?'));
        if let Some(hiccup) = self.hiccups.pop_front_if(|it| !is_listing && header(call, ":method") == Some(it.method))
        {
            if hiccup.is_applied {
                self.apply(call, epoch_ms + now / MS);
            }
            return (MS, fetched(hiccup.status, format!("<Error><Code>{}</Code></Error>", hiccup.code)));
        }
        let [is_lost, loses_reply, is_late, is_slow] = [(); 4].map(|()| self.random.f64() < self.mishaps);
        if is_lost || self.hangs_on_writes && header(call, ":method") == Some("PUT") {
            return (NEVER, Fetched::default());
        }
        if is_late {
            self.late.push((now + call.timeout.as_micros() + self.random.u64(..SECOND), call.clone()));
            return (NEVER, Fetched::default());
        }
        let reply = self.apply(call, epoch_ms + now / MS);
        let took = self.random.u64(MS..if is_slow { SECOND } else { 10 * MS });
        (took, if loses_reply { Fetched::default() } else { reply })
    }

    pub fn apply(&mut self, call: &Fetch, unix_ms: u64) -> Fetched {
        let heeded = call.headers.iter().filter(|(name, _)| name != self.ignored_header);
        self.bucket.answer(&heeded.map(|(name, value)| (&**name, value)).collect::<Headers>(), &call.body, unix_ms)
    }

    fn provider(&mut self, envoy: usize, now: Micros, call: &Fetch) -> (Micros, Fetched) {
        let (body, status): (Value, _) = (serde_json::from_slice(&call.body).unwrap(), self.provider_status);
        let (label, took) = (body["seed"].as_u64().unwrap(), if status == 200 { self.job_takes } else { MS });
        self.runs.push(Run { label, envoy, during: now..now + took.min(call.timeout.as_micros()), status, body });
        let answer = json!({"object": "chat.completion", "choices": [{"message": {"content": label}}], "usage": {"prompt_tokens": 5, "completion_tokens": 7}});
        if status == BREAKS_OFF {
            return (took, Fetched::default());
        }
        (took, fetched(status, if status == 200 { answer.to_string() } else { r#"{"error":{}}"#.into() }))
    }
}

pub fn header<'a>(call: &'a Fetch, name: &str) -> Option<&'a str> {
    call.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
}

/// A request that would rather be a job than wait.
pub fn job(label: u64) -> Call {
    call("background").plain().with("prefer", "respond-async, wait=0").having("seed", label.into())
}

pub struct Cloud {
    services: Rc<RefCell<Services>>,
    policy: String,
    seed: u64,
    now: Micros,
    /// `None` for one that has been killed.
    pub envoys: Vec<Option<World>>,
}

impl Cloud {
    /// It has no Envoy yet, and its provider is down.
    pub fn empty(policy: &str, seed: u64) -> Cloud {
        let services = Services {
            bucket: MemoryBucket::default(),
            is_store_down: false,
            hangs_on_writes: false,
            ignored_header: "",
            cut_off: None,
            mishaps: 0.0,
            hiccups: VecDeque::new(),
            provider_status: 503,
            job_takes: SECOND,
            runs: Vec::new(),
            late: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
        };
        Cloud { services: Rc::new(services.into()), policy: policy.into(), seed, now: 0, envoys: Vec::new() }
    }

    /// With every Envoy's breaker open.
    pub fn in_outage(policy: &str, envoys: usize, seed: u64) -> Cloud {
        let mut cloud = Cloud::empty(policy, seed);
        (0..envoys).for_each(|_| cloud.start_envoy());
        cloud.open_breakers();
        cloud
    }

    pub fn open_breakers(&mut self) {
        let calls = || ["one", "another"].map(|tenant| call("interactive").of(tenant)).into_iter().cycle().take(10);
        self.living().for_each(|world| _ = world.send_all(calls()));
        self.run_for(SECOND);
    }

    pub fn start_envoy(&mut self) {
        let number = self.envoys.len();
        let world = World::numbered(&self.policy, 2, self.seed, number as u64);
        let (epoch_ms, [store, provider, callers]) = (world.unix_ms(), [(); 3].map(|()| self.services.clone()));
        world.run_until(self.now);
        world.serve(STORE, move |now, call| store.borrow_mut().store(number, now, epoch_ms, call));
        world.serve("main", move |now, call| provider.borrow_mut().provider(number, now, call));
        world.set_provider(move |_| match callers.borrow().provider_status {
            200 => Answer::ok(),
            status => Answer::error(status),
        });
        self.envoys.push(Some(world));
    }

    /// Its connections close.
    pub fn kill(&mut self, envoy: usize) {
        self.envoys[envoy] = None;
        for run in self.set().runs.iter_mut().filter(|run| run.envoy == envoy) {
            run.during.end = run.during.end.min(self.now);
        }
    }

    pub fn set(&self) -> RefMut<'_, Services> {
        self.services.borrow_mut()
    }

    pub fn get(&self) -> Ref<'_, Services> {
        self.services.borrow()
    }

    pub fn now(&self) -> Micros {
        self.now
    }

    pub fn living(&self) -> impl Iterator<Item = &World> {
        self.envoys.iter().flatten()
    }

    pub fn first(&self) -> &World {
        self.living().next().unwrap()
    }

    pub fn run_for(&mut self, span: Micros) {
        for _ in 0..span.div_ceil(STRIDE) {
            self.now += STRIDE;
            self.living().for_each(|world| world.run_until(self.now));
        }
    }

    #[track_caller]
    pub fn run_until(&mut self, holds: impl Fn(&Cloud) -> bool) {
        let until = self.now + 3600 * SECOND;
        while !holds(self) {
            assert!(self.now < until, "it never came to hold, with the seed {}", self.seed);
            self.run_for(STRIDE);
        }
    }

    pub fn drain(&mut self) {
        self.set().provider_status = 200;
        self.run_until(|cloud| cloud.stored("requests") == 0);
    }

    /// Deals the calls to the living Envoys, and runs until all have ended.
    pub fn ask_all(&mut self, calls: impl IntoIterator<Item = Call>) -> Vec<Record> {
        let living: Vec<_> = (0..self.envoys.len()).filter(|at| self.envoys[*at].is_some()).collect();
        fn world(cloud: &Cloud, at: usize) -> &World {
            cloud.envoys[at].as_ref().unwrap()
        }
        let dealt = calls.into_iter().zip(living.into_iter().cycle());
        let sent: Vec<_> = dealt.map(|(call, at)| (at, world(self, at).send(call))).collect();
        self.run_until(|cloud| sent.iter().all(|(at, call)| world(cloud, *at).records()[*call].ended.is_some()));
        sent.into_iter().map(|(at, call)| world(self, at).record(call)).collect()
    }

    pub fn ask(&mut self, call: Call) -> Record {
        self.ask_all([call]).remove(0)
    }

    /// Returns the jobs' URLs.
    pub fn defer(&mut self, calls: impl IntoIterator<Item = Call>) -> Vec<String> {
        let url = |it: &Record| it.header("location").unwrap_or_else(|| panic!("not deferred: {it:?}")).to_owned();
        self.ask_all(calls).iter().map(url).collect()
    }

    pub fn route(&mut self, caller: Call, method: &'static str, url: &str) -> (u16, Value) {
        let record = self.ask(Call { method, path: url.to_owned().leak(), ..caller });
        (record.status, serde_json::from_str(&record.body).unwrap())
    }

    pub fn read(&mut self, url: &str) -> Value {
        self.route(job(0), "GET", url).1
    }

    pub fn stored(&self, folder: &str) -> usize {
        self.get().bucket.objects().filter(|(key, _)| key.split('/').nth(1) == Some(folder)).count()
    }

    /// Those that the provider took on.
    pub fn runs(&self) -> Vec<Run> {
        self.get().runs.iter().filter(|run| run.status == 200).cloned().collect()
    }

    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.living().map(|world| world.metric(name, labels)).sum()
    }
}
