//! One worker, with its timer, and the callers and providers at the ends of its connections.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};
use weirgate::gate::{Action, Gate, Settings};
use weirgate::sim::{Forwarded, Head, Network, Proxy};
use weirgate_core::host::Origin;
use weirgate_core::policy::Policy;
use weirgate_core::{Headers, RequestId};

use super::host::UnreliableHost;
use super::{Answer, Call, Ending, Event, Inner, MS, Micros, Record, Visit};

const OUTPUT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n";

pub struct Worker {
    pub at: usize,
    pub proxy: RefCell<Proxy>,
    is_alive: Rc<Cell<bool>>,
    is_retired: Cell<bool>,
    stalled_until: Cell<Micros>,
    armed_for: Cell<Micros>,
    /// The calls that have not ended, each with its attempt if that is at a provider.
    open: RefCell<BTreeMap<usize, Option<RequestId>>>,
}

/// The status and body with which a gate answers one of its own routes at once.
pub fn ask_route(gate: &mut Gate, headers: Headers, body: &str) -> (u16, Value) {
    let id = RequestId::from(u32::MAX);
    let action = gate.on_request_headers(id, headers, &|_| None).or_else(|| gate.on_request_size(id, body.len()));
    let action = action.or_else(|| gate.on_request_body(id, body.as_bytes()));
    gate.on_end(id, &|| Origin::Other);
    let Some(Action::Reply(reply)) = action else { panic!("not an answer: {action:?}") };
    (reply.status, serde_json::from_slice(&reply.body).unwrap())
}

fn owned(headers: Vec<(impl ToString, String)>) -> Vec<(String, String)> {
    headers.into_iter().map(|(name, value)| (name.to_string(), value)).collect()
}

impl Worker {
    pub(super) fn new(world: &Rc<Inner>, at: usize, policy: Policy) -> Worker {
        let is_alive = Rc::new(Cell::new(true));
        let host = Rc::new(UnreliableHost { world: Rc::downgrade(world), worker: at, is_alive: is_alive.clone() });
        let variable = |name: &str| (name != "WEIRGATE_CLUSTER_PREFIX").then(|| format!("key-of-{name}"));
        let settings = Settings { name: "test".into(), seed: world.number << 32 | at as u64, ..Settings::default() };
        Worker {
            at,
            proxy: Proxy::new(host, policy, settings, &variable).unwrap().into(),
            is_alive,
            is_retired: Cell::new(false),
            stalled_until: Cell::new(0),
            armed_for: Cell::new(Micros::MAX),
            open: RefCell::default(),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.proxy.try_borrow_mut().is_err()
    }

    pub fn is_at_rest(&self) -> bool {
        !self.is_alive.get() || self.proxy.borrow().gate.is_at_rest()
    }

    pub fn stall_until(&self, until: Micros) {
        self.stalled_until.set(until.max(self.stalled_until.get()));
    }

    pub fn retire(&self) {
        self.is_retired.set(true);
    }

    pub(super) fn handle(&self, world: &Inner, event: Event) {
        let (now, wires) = (world.now(), &mut Wires { world, worker: self });
        if matches!(event, Event::Die) {
            self.is_alive.set(false);
            let calls: Vec<_> = self.open.borrow().keys().copied().collect();
            return calls.into_iter().for_each(|call| wires.close(call, false));
        }
        if self.is_alive.get() && now < self.stalled_until.get() {
            return world.schedule(self.stalled_until.get() - now, self.at, event);
        }
        if let Event::Fetched(id, _) = event {
            world.end_fetch(id);
        }
        if !self.is_alive.get() {
            return;
        }
        let proxy = &mut *self.proxy.borrow_mut();
        let is_open = |call, id| self.open.borrow().get(&call) == Some(&Some(id));
        match event {
            Event::Arrive(call) => wires.arrive(proxy, call),
            Event::Headers(call, id, answer) if is_open(call, id) => wires.start_reply(proxy, call, id, answer),
            Event::Output(call, id, gap) if is_open(call, id) => {
                gap.into_iter().for_each(|next| world.schedule(next, self.at, Event::Output(call, id, gap)));
                proxy.on_piece(wires, id, OUTPUT.as_bytes(), false);
                if world.happens(world.chaos.get().double_releases) {
                    proxy.gate.on_end(id, &|| Origin::Other);
                }
            }
            Event::Finish(call, id, ending) if is_open(call, id) => wires.finish_stream(proxy, call, id, ending),
            Event::Piece { call, id, text, is_last } if is_open(call, id) => {
                wires.pass(proxy, call, id, &text, is_last.then_some(true))
            }
            Event::HangUp { call, unless_served } if !(unless_served && wires.record(call).first_output.is_some()) => {
                wires.close(call, false);
                proxy.on_hang_up(wires, call);
            }
            Event::Fetched(fetch, reply) => {
                proxy.gate.on_fetched(fetch, reply);
                proxy.poll(wires);
            }
            Event::Timer if now < self.armed_for.get() => {}
            Event::Timer | Event::Wake => {
                if matches!(event, Event::Timer) {
                    self.armed_for.set(Micros::MAX);
                }
                proxy.poll(wires);
            }
            _ => {}
        }
        if self.is_retired.get() && proxy.is_idle() && proxy.gate.retire() {
            proxy.gate.close();
            self.is_alive.set(false);
        }
        let due = proxy.gate.next_poll().as_micros();
        if due < self.armed_for.get() {
            self.armed_for.set(due);
            world.schedule(due.saturating_sub(world.now()).next_multiple_of(MS).max(MS), self.at, Event::Timer);
        }
    }
}

struct Wires<'a> {
    world: &'a Inner,
    worker: &'a Worker,
}

impl Wires<'_> {
    fn record(&self, call: usize) -> RefMut<'_, Record> {
        RefMut::map(self.world.records.borrow_mut(), |records| &mut records[call])
    }

    /// A worker may die in the middle of a callback, and what it then sends reaches no one.
    fn if_open(&self, call: usize) -> Option<RefMut<'_, Record>> {
        self.worker.open.borrow().contains_key(&call).then(|| self.record(call))
    }

    fn schedule(&self, delay: Micros, event: Event) {
        self.world.schedule(delay, self.worker.at, event);
    }

    fn arrive(&mut self, proxy: &mut Proxy, call: usize) {
        let request = self.record(call).call.clone();
        for (after, unless_served) in [(request.timeout, true), (request.hangs_up_after, false)] {
            after.into_iter().for_each(|after| self.schedule(after, Event::HangUp { call, unless_served }));
        }
        self.worker.open.borrow_mut().insert(call, None);
        proxy.on_request(self, call, request.head(request.method, request.path), request.body());
    }

    fn start_reply(&mut self, proxy: &mut Proxy, call: usize, id: RequestId, answer: Answer) {
        let Call { streams, lasts, .. } = self.record(call).call;
        let is_stream = streams && answer.status == 200;
        let media_type = if is_stream { "text/event-stream" } else { "application/json" };
        let headers = [("content-type", media_type.into())].into_iter().chain(answer.headers);
        let headers: Vec<_> = headers.map(|(name, value)| (name.into(), value)).collect();
        self.record(call).providers_headers = owned(headers.clone());
        proxy.on_head(self, id, Head { status: answer.status, headers });
        if let Some(last) = answer.pieces.len().checked_sub(1) {
            for (at, (delay, text)) in answer.pieces.into_iter().enumerate() {
                self.schedule(delay, Event::Piece { call, id, text, is_last: at == last });
            }
        } else if is_stream {
            self.pass(proxy, call, id, "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n", None);
            if answer.has_output {
                self.schedule(answer.first_output, Event::Output(call, id, answer.output_gap));
            }
            let lasts = if answer.has_output { lasts } else { 0 };
            self.schedule(answer.first_output + lasts, Event::Finish(call, id, answer.ending));
        } else {
            let body = match answer.ending {
                Ending::Error(error) => format!("{{\"error\":{error}}}"),
                _ => json!({"choices": [{"message": {"content": "word"}}], "usage": self.usage(call)}).to_string(),
            };
            self.pass(proxy, call, id, &body, Some(answer.ending == Ending::Whole));
        }
    }

    fn finish_stream(&mut self, proxy: &mut Proxy, call: usize, id: RequestId, ending: Ending) {
        let last = match ending {
            Ending::Reset => return proxy.on_reset(self, id),
            Ending::Close => String::new(),
            Ending::Whole => format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [], "usage": self.usage(call)})),
            Ending::Error(error) => format!("data: {{\"error\":{error}}}\n\n"),
        };
        self.pass(proxy, call, id, &last, Some(ending == Ending::Whole));
    }

    /// `ends_whole` is set for the last piece.
    fn pass(&mut self, proxy: &mut Proxy, call: usize, id: RequestId, piece: &str, ends_whole: Option<bool>) {
        if self.worker.open.borrow().get(&call) == Some(&Some(id)) {
            self.record(call).is_whole = ends_whole == Some(true);
            proxy.on_piece(self, id, piece.as_bytes(), ends_whole.is_some());
        }
    }

    fn usage(&self, call: usize) -> Value {
        let it = self.record(call);
        json!({"prompt_tokens": it.call.input, "completion_tokens": it.output()})
    }
}

impl Network for Wires<'_> {
    fn forward(&mut self, call: usize, id: RequestId, request: Forwarded) {
        let (Some(mut it), now) = (self.if_open(call), self.world.now()) else { return };
        assert_eq!(self.worker.open.borrow_mut().insert(call, Some(id)), Some(None), "attempt {id} was sent twice");
        let pool = request.cluster().unwrap().to_owned();
        (it.sent, it.is_whole) = (Some(now), false);
        it.sent_body = serde_json::from_slice(&request.body).unwrap();
        it.sent_cap = it.sent_body["max_tokens"].as_u64().or(it.sent_body["max_completion_tokens"].as_u64());
        it.removed_headers = request.headers.remove.iter().map(ToString::to_string).collect();
        it.sent_headers = owned(request.headers.set);
        it.visits.push((pool.clone(), now));
        let mut in_flight = self.world.in_flight.borrow_mut();
        let active = in_flight.entry(pool.clone()).or_default();
        let answer = self.world.provider.borrow_mut()(Visit { now, pool: &pool, active: *active, record: &it });
        let is_plain = !it.call.streams && answer.status == 200 && answer.pieces.is_empty();
        let delay = MS + if is_plain { answer.first_output + it.call.lasts } else { 0 };
        (*active, it.pool, it.is_at_pool) = (*active + 1, Some(pool), true);
        if !answer.is_mute {
            self.schedule(delay, Event::Headers(call, id, answer));
        }
    }

    fn disconnect(&mut self, call: usize) {
        if self.worker.open.borrow_mut().get_mut(&call).and_then(Option::take).is_some() {
            let mut it = self.record(call);
            it.is_at_pool = false;
            *self.world.in_flight.borrow_mut().get_mut(it.pool.as_ref().unwrap()).unwrap() -= 1;
        }
    }

    fn send_head(&mut self, call: usize, head: Head) {
        let Some(mut it) = self.if_open(call) else { return };
        assert_eq!(it.status, 0, "call {call} was answered twice");
        // After a whole reply has come, only the gate's own takes its place.
        it.is_whole &= it.is_at_pool;
        let added =
            owned(head.headers).into_iter().filter(|header| !(it.is_at_pool && it.providers_headers.contains(header)));
        (it.status, it.headers, it.answered) = (head.status, added.collect(), Some(self.world.now()));
    }

    fn send_body(&mut self, call: usize, piece: &[u8]) {
        let (Some(mut it), text) = (self.if_open(call), str::from_utf8(piece).unwrap()) else { return };
        if it.is_at_pool && text.contains("word") {
            it.first_output.get_or_insert(self.world.now());
        }
        it.body += text;
    }

    fn close(&mut self, call: usize, is_clean: bool) {
        self.disconnect(call);
        if self.worker.open.borrow_mut().remove(&call).is_some() {
            let mut it = self.record(call);
            (it.ended, it.is_whole) = (Some(self.world.now()), it.is_whole && is_clean);
        }
    }

    fn log(&mut self, call: usize, record: String) {
        self.record(call).decisions.push(serde_json::from_str(&record).unwrap());
    }
}
