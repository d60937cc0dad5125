//! Many Envoys on the real core, one provider, and an unreliable way to etcd.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use serde_json::{Value, json};
use weirgate::gate::Settings;
use weirgate::sim::{Forwarded, Head, MemoryHost, Network, Proxy};
use weirgate_core::host::{Fetch, FetchId};
use weirgate_core::policy::spend::SERVE_TOKEN;
use weirgate_core::{Instant, RequestId};

use super::etcd::Etcd;
use crate::world::{Call, MS, Micros, SECOND, ask_route, audit_lines, fetched, policy};

/// 2026-03-10T12:10Z.
const START_UNIX_MS: u64 = 1_773_144_600_000;

#[derive(Clone, Copy, Default)]
pub struct Weather {
    /// The chance that a call or a reply is lost, comes twice, or comes seconds late.
    pub mishaps: f64,
    /// The most that a clock runs fast or slow, as a fraction.
    pub drift: f64,
    pub wall_error_ms: i64,
}

pub struct Visit {
    pub call: Call,
    pub envoy: usize,
    /// At the provider.
    pub ran: Option<Range<Micros>>,
    pub output: u64,
    pub refusal: Option<String>,
}

enum Event {
    Arrive(usize),
    Finish(usize, RequestId),
    Poll,
    AtEtcd(Option<FetchId>, Rc<Fetch>),
    Reply(FetchId, u16, Vec<u8>),
}

struct Node {
    host: Rc<MemoryHost>,
    /// `None` once it is killed.
    proxy: Option<Proxy>,
    armed_for: Micros,
    frozen_until: Micros,
    cut_until: Micros,
    deaf_until: Micros,
}

pub struct Fleet {
    pub etcd: Etcd,
    pub etcd_down_until: Micros,
    pub weather: Weather,
    pub visits: Vec<Visit>,
    pub policy: Value,
    time: Rc<Cell<Instant>>,
    random: Rng,
    nodes: Vec<Node>,
    /// The node that now stands in each place.
    places: Vec<usize>,
    events: BTreeMap<(Micros, u64), (usize, Event)>,
    scheduled: u64,
}

impl Fleet {
    pub fn new(yaml: &str, envoys: usize) -> Fleet {
        Fleet::seeded(yaml, envoys, Weather::default(), 1)
    }

    pub fn seeded(yaml: &str, envoys: usize, weather: Weather, seed: u64) -> Fleet {
        let mut policy = policy(yaml);
        policy["fleet"]["etcd"] = json!({"cluster": "etcd"});
        let mut fleet = Fleet {
            etcd: Etcd::default(),
            etcd_down_until: 0,
            weather,
            visits: Vec::new(),
            policy,
            time: Rc::default(),
            random: Rng::with_seed(seed),
            nodes: Vec::new(),
            places: Vec::new(),
            events: BTreeMap::new(),
            scheduled: 0,
        };
        fleet.places = (0..envoys).map(|_| fleet.start_node()).collect();
        fleet
    }

    fn start_node(&mut self) -> usize {
        let Weather { drift, wall_error_ms, .. } = self.weather;
        let host = Rc::new(MemoryHost {
            time: self.time.clone(),
            drift: drift * (2.0 * self.random.f64() - 1.0),
            ..MemoryHost::starting_at(
                START_UNIX_MS.saturating_add_signed(self.random.i64(-wall_error_ms..=wall_error_ms)),
            )
        });
        let variable = |name: &str| (name == SERVE_TOKEN).then(|| "token".into());
        let settings = Settings { name: "test".into(), seed: self.random.u64(..), ..Settings::default() };
        let proxy =
            Proxy::new(host.clone(), weirgate_config::from_value(self.policy.clone()).unwrap(), settings, &variable);
        let (proxy, delay) = (Some(proxy.unwrap()), self.random.u64(..200 * MS));
        let armed_for = self.now() + delay;
        self.nodes.push(Node { host, proxy, armed_for, frozen_until: 0, cut_until: 0, deaf_until: 0 });
        self.schedule(delay, self.nodes.len() - 1, Event::Poll);
        self.nodes.len() - 1
    }

    pub fn now(&self) -> Micros {
        self.time.get().as_micros()
    }

    fn schedule(&mut self, delay: Micros, node: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now() + delay, self.scheduled), (node, event));
    }

    pub fn send(&mut self, envoy: usize, calls: impl IntoIterator<Item = Call>) {
        for call in calls {
            self.schedule(call.at.saturating_sub(self.now()), envoy, Event::Arrive(self.visits.len()));
            self.visits.push(Visit { call, envoy, ran: None, output: 0, refusal: None });
        }
    }

    /// Its requests break off, and a new Envoy takes its place.
    pub fn restart(&mut self, envoy: usize) {
        let now = self.now();
        self.nodes[self.places[envoy]].proxy = None;
        for ran in self.visits.iter_mut().filter(|visit| visit.envoy == envoy).filter_map(|visit| visit.ran.as_mut()) {
            ran.end = ran.end.min(now);
        }
        self.places[envoy] = self.start_node();
    }

    /// As `weirgate serve` ends it. A new Envoy then takes its place.
    pub fn stop_in_order(&mut self, envoy: usize) {
        let (serve, limit) =
            (Call { authorization: "Bearer token", ..crate::world::call("only") }, self.now() + 60 * SECOND);
        while self.route(envoy, &serve, "GET", "serve/drain", "")["left"] != true {
            assert!(self.now() < limit, "it never left");
            self.run_for(20 * MS);
        }
        self.restart(envoy);
    }

    pub fn freeze(&mut self, envoy: usize, span: Micros) {
        self.nodes[self.places[envoy]].frozen_until = self.now() + span;
    }

    pub fn cut_off(&mut self, envoy: usize, span: Micros) {
        self.nodes[self.places[envoy]].cut_until = self.now() + span;
    }

    /// Its calls reach etcd, and the replies are lost.
    pub fn deafen(&mut self, envoy: usize, span: Micros) {
        self.nodes[self.places[envoy]].deaf_until = self.now() + span;
    }

    pub fn audit(&self, envoy: usize, event: &str) -> usize {
        audit_lines(&self.nodes[self.places[envoy]].host, event).len()
    }

    /// The body with which an Envoy answers one of its own routes at once.
    pub fn route(&mut self, envoy: usize, caller: &Call, method: &str, route: &str, body: &str) -> Value {
        let gate = &mut self.nodes[self.places[envoy]].proxy.as_mut().unwrap().gate;
        ask_route(gate, caller.head(method, &format!("/weirgate/v1/{route}")), body).1
    }

    pub fn run_until(&mut self, until: Micros) {
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= until) {
            let ((at, _), (node, event)) = next.remove_entry();
            self.time.set(Instant::from_micros(at));
            match event {
                Event::AtEtcd(id, call) => self.reach_etcd(node, id, &call),
                Event::Arrive(_) => self.handle(self.places[node], node, event),
                _ => self.handle(node, node, event),
            }
        }
        self.time.set(Instant::from_micros(until));
    }

    pub fn run_for(&mut self, span: Micros) {
        self.run_until(self.now() + span);
    }

    fn handle(&mut self, node: usize, addressee: usize, event: Event) {
        if self.now() < self.nodes[node].frozen_until {
            return self.schedule(self.nodes[node].frozen_until - self.now(), addressee, event);
        }
        let Some(mut proxy) = self.nodes[node].proxy.take() else { return };
        match event {
            Event::Arrive(visit) => {
                let call = &self.visits[visit].call;
                let (headers, body) = (call.head("POST", call.path), call.body());
                proxy.on_request(self, visit, headers, body);
            }
            Event::Finish(visit, id) => {
                let Visit { call, output, .. } = &self.visits[visit];
                let usage = json!({"usage": {"prompt_tokens": call.input, "completion_tokens": output}});
                let headers = vec![("content-type".into(), "application/json".into())];
                proxy.on_head(self, id, Head { status: 200, headers });
                proxy.on_piece(self, id, usage.to_string().as_bytes(), true);
            }
            Event::Reply(id, status, body) => {
                proxy.gate.on_fetched(id, fetched(status, body));
                proxy.poll(self);
            }
            Event::Poll if self.now() == self.nodes[node].armed_for || self.now() == self.nodes[node].frozen_until => {
                self.nodes[node].armed_for = Micros::MAX;
                proxy.poll(self);
            }
            _ => {}
        }

        let host = self.nodes[node].host.clone();
        for (id, call) in host.outbox.take() {
            self.transmit(node, id, call.into());
        }
        let true_time = (proxy.gate.next_poll().as_micros() as f64 / (1.0 + host.drift)).ceil() as Micros;
        let due = if host.is_woken.take() { self.now() + 100 } else { true_time.max(self.now() + MS) };
        if due < self.nodes[node].armed_for {
            self.nodes[node].armed_for = due;
            self.schedule(due - self.now(), node, Event::Poll);
        }
        self.nodes[node].proxy = Some(proxy);
    }

    /// The delays with which one message arrives: none if it is lost.
    fn passage(&mut self, node: usize) -> Vec<Micros> {
        let (quick, late) = (self.random.u64(300..3 * MS), self.random.u64(100 * MS..7 * SECOND));
        match (self.random.f64() < self.weather.mishaps).then(|| self.random.u8(..3)) {
            _ if self.now() < self.nodes[node].cut_until.max(self.etcd_down_until) => vec![],
            None => vec![quick],
            Some(0) => vec![],
            Some(1) => vec![late],
            Some(_) => vec![quick, late],
        }
    }

    /// A reply may come after Envoy's own 504, or twice. The gate must take only the first.
    fn transmit(&mut self, node: usize, id: FetchId, call: Rc<Fetch>) {
        let delays = self.passage(node);
        if self.weather.mishaps > 0.0 || delays.is_empty() {
            self.schedule(call.timeout.as_micros(), node, Event::Reply(id, 504, b"upstream request timeout".into()));
        }
        for (copy, delay) in delays.into_iter().enumerate() {
            self.schedule(delay, node, Event::AtEtcd((copy == 0).then_some(id), call.clone()));
        }
    }

    fn reach_etcd(&mut self, node: usize, id: Option<FetchId>, call: &Fetch) {
        let reply = self.etcd.transact(&call.body);
        let id = id.filter(|_| self.now() >= self.nodes[node].deaf_until);
        for (id, delay) in id.into_iter().cycle().zip(self.passage(node)) {
            self.schedule(delay, node, Event::Reply(id, 200, reply.clone()));
        }
    }

    fn runs(&self, counts: impl Fn(&Visit) -> bool) -> impl Iterator<Item = &Range<Micros>> {
        self.visits.iter().filter(move |visit| counts(visit)).filter_map(|visit| visit.ran.as_ref())
    }

    /// The most of these requests that the provider had at once.
    pub fn peak(&self, counts: impl Fn(&Visit) -> bool) -> i32 {
        let mut changes: Vec<_> = self.runs(counts).flat_map(|ran| [(ran.start, 1), (ran.end, -1)]).collect();
        changes.sort_unstable();
        changes.iter().fold((0, 0), |(active, most), (_, change)| (active + change, most.max(active + change))).1
    }

    /// The mean number of slots that they held during `span`.
    pub fn slots_used(&self, span: Range<Micros>, counts: impl Fn(&Visit) -> bool) -> f64 {
        let time: u64 =
            self.runs(counts).map(|ran| ran.end.min(span.end).saturating_sub(ran.start.max(span.start))).sum();
        time as f64 / (span.end - span.start) as f64
    }

    /// The start and the size of each that ran, in order.
    pub fn starts(&self, size: impl Fn(&Visit) -> u64) -> Vec<(Micros, u64)> {
        let mut starts: Vec<_> = self.visits.iter().filter_map(|it| Some((it.ran.as_ref()?.start, size(it)))).collect();
        starts.sort_unstable();
        starts
    }

    pub fn started(&self, span: Range<Micros>, size: impl Fn(&Visit) -> u64) -> f64 {
        self.starts(size).iter().filter(|(at, _)| span.contains(at)).map(|(_, size)| size).sum::<u64>() as f64
    }
}

impl Network for Fleet {
    fn forward(&mut self, call: usize, id: RequestId, request: Forwarded) {
        let (now, visit) = (self.now(), &mut self.visits[call]);
        let sent: Value = serde_json::from_slice(&request.body).unwrap();
        let cap = sent["max_tokens"].as_u64().or(sent["max_completion_tokens"].as_u64());
        let (lasts, node) = (visit.call.lasts, self.places[visit.envoy]);
        (visit.ran, visit.output) = (Some(now..now + lasts), visit.call.output.min(cap.unwrap_or(u64::MAX)));
        self.schedule(lasts, node, Event::Finish(call, id));
    }

    fn disconnect(&mut self, call: usize) {
        let now = self.now();
        self.visits[call].ran.iter_mut().for_each(|ran| ran.end = ran.end.min(now));
    }

    fn send_head(&mut self, call: usize, head: Head) {
        self.visits[call].refusal = head.get("x-weirgate-reason").filter(|_| head.status != 200).map(Into::into);
    }

    fn send_body(&mut self, _: usize, _: &[u8]) {}

    fn close(&mut self, _: usize, _: bool) {}
}

/// Calls at random times that would keep `load` slots busy during `span`, each from half to 1.5 times as long as `like`.
pub fn load(random: &mut Rng, like: &Call, load: f64, span: Range<Micros>) -> Vec<Call> {
    let mut at = span.start;
    let next = || {
        at += (-(1.0 - random.f64()).ln() * like.lasts as f64 / load) as Micros;
        let lasts = random.u64(like.lasts / 2..=like.lasts * 3 / 2);
        (at < span.end).then(|| like.clone().plain().at(at).lasting(lasts))
    };
    std::iter::from_fn(next).collect()
}
