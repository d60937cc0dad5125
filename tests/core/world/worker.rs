//! One worker: it does for the gate what the shell and Envoy's router do.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::{Value, json};
use weirgate::Policy;
use weirgate::unstable::{Action, Gate, Headers, Micros, ReplyStart, RequestId};

use super::host::FakeHost;
use super::{Answer, Ending, Event, Inner, MS, Record, Visit, find};

pub struct Worker {
    pub at: usize,
    gate: RefCell<Gate<FakeHost>>,
    is_alive: Rc<Cell<bool>>,
    is_retired: Cell<bool>,
    stalled_until: Cell<Micros>,
    armed_for: Cell<Micros>,
    open: RefCell<BTreeSet<usize>>,
}

fn owned(headers: Vec<(impl ToString, String)>) -> Vec<(String, String)> {
    headers.into_iter().map(|(name, value)| (name.to_string(), value)).collect()
}

fn record(world: &Inner, call: usize) -> RefMut<'_, Record> {
    RefMut::map(world.records.borrow_mut(), |records| &mut records[call])
}

impl Worker {
    pub(super) fn new(world: &Rc<Inner>, at: usize, policy: Policy) -> Worker {
        let is_alive = Rc::new(Cell::new(true));
        let host = FakeHost { world: Rc::downgrade(world), worker: at, is_alive: is_alive.clone() };
        let gate = Gate::new(host, "test", policy, |name| Some(format!("key-of-{name}")), at as u64).unwrap();
        Worker {
            at,
            gate: gate.into(),
            is_alive,
            is_retired: Cell::new(false),
            stalled_until: Cell::new(0),
            armed_for: Cell::new(Micros::MAX),
            open: RefCell::default(),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.gate.try_borrow_mut().is_err()
    }

    pub fn is_at_rest(&self) -> bool {
        !self.is_alive.get() || self.gate.borrow().is_at_rest()
    }

    pub fn stall_until(&self, until: Micros) {
        self.stalled_until.set(until.max(self.stalled_until.get()));
    }

    pub fn retire(&self) {
        self.is_retired.set(true);
    }

    pub fn ask_route(&self, headers: Headers) -> Option<Action> {
        self.gate.borrow_mut().on_request_headers(RequestId::MAX, headers, |_| None)
    }

    pub(super) fn handle(&self, world: &Inner, event: Event) {
        let now = world.now.get();
        if matches!(event, Event::Die) {
            self.is_alive.set(false);
            return self.open.take().into_iter().for_each(|call| close(world, call));
        }
        if self.is_alive.get() && now < self.stalled_until.get() {
            return world.schedule(self.stalled_until.get() - now, self.at, event);
        }
        if !self.is_alive.get() {
            return;
        }
        let gate = &mut *self.gate.borrow_mut();
        let is_open = |call: usize| self.open.borrow().contains(&call);
        match event {
            Event::Arrive(call) => self.arrive(world, gate, call),
            Event::Headers(call, answer) if is_open(call) => self.start_reply(world, gate, call, answer),
            Event::Output(call, gap) if is_open(call) => {
                record(world, call).first_output.get_or_insert(now);
                gap.into_iter().for_each(|next| world.schedule(next, self.at, Event::Output(call, gap)));
                pass(world, gate, call, "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n", false);
                if world.happens(world.chaos.get().double_releases) {
                    gate.on_end(call as RequestId, String::new);
                }
            }
            Event::Finish(call, ending) if is_open(call) => self.finish_reply(world, gate, call, ending),
            Event::HangUp { call, unless_served } if !(unless_served && record(world, call).first_output.is_some()) => {
                self.end(world, gate, call, "downstream_remote_disconnect");
            }
            Event::Timer if now < self.armed_for.get() => {}
            Event::Timer | Event::Wake => {
                if matches!(event, Event::Timer) {
                    self.armed_for.set(Micros::MAX);
                }
                gate.poll().into_iter().for_each(|(call, action)| self.act(world, gate, call as usize, action));
            }
            _ => {}
        }
        if self.is_retired.get() && self.open.borrow().is_empty() {
            gate.close();
            self.is_alive.set(false);
        }
        if gate.next_poll() < self.armed_for.get() {
            let delay = gate.next_poll().saturating_sub(world.now.get()).next_multiple_of(MS).max(MS);
            self.armed_for.set(gate.next_poll());
            world.schedule(delay, self.at, Event::Timer);
        }
    }

    fn arrive(&self, world: &Inner, gate: &mut Gate<FakeHost>, call: usize) {
        let request = record(world, call).call.clone();
        self.open.borrow_mut().insert(call);
        for (after, unless_served) in [(request.patience, true), (request.hangs_up_after, false)] {
            after.into_iter().for_each(|after| world.schedule(after, self.at, Event::HangUp { call, unless_served }));
        }
        let early = gate.on_request_headers(call as RequestId, request.head("POST", "/v1/chat/completions"), |_| None);
        if let Some(action) = early.or_else(|| gate.on_request_body(call as RequestId, &request.body())) {
            self.act(world, gate, call, action);
        }
    }

    fn act(&self, world: &Inner, gate: &mut Gate<FakeHost>, call: usize, action: Action) {
        if !self.open.borrow().contains(&call) {
            return;
        }
        let mut it = record(world, call);
        match action {
            Action::Forward { headers, body } => {
                assert!(it.sent.replace(world.now.get()).is_none(), "call {call} was sent twice");
                let body: Value = serde_json::from_slice(&body.apply(&it.call.body())).unwrap();
                it.sent_cap = body["max_tokens"].as_u64().or(body["max_completion_tokens"].as_u64());
                it.removed_headers = headers.remove.iter().map(ToString::to_string).collect();
                it.sent_headers = owned(headers.set);
                let pool = find(&it.sent_headers, "x-weirgate-cluster").unwrap().to_owned();
                let mut in_flight = world.in_flight.borrow_mut();
                let active = in_flight.entry(pool.clone()).or_default();
                let answer = world.provider.borrow_mut()(Visit {
                    now: world.now.get(),
                    pool: &pool,
                    active: *active,
                    record: &it,
                });
                (*active, it.pool) = (*active + 1, Some(pool));
                world.schedule(MS, self.at, Event::Headers(call, answer));
            }
            Action::Flush(bytes) => it.body += &bytes,
            Action::Reply(reply) => {
                assert_eq!(it.status, 0, "call {call} was answered twice");
                (it.status, it.headers, it.body) = (reply.status, owned(reply.headers), reply.body);
                drop(it);
                self.end(world, gate, call, "");
            }
            Action::Reset => {
                drop(it);
                self.end(world, gate, call, "wasm_close_stream");
            }
        }
    }

    fn start_reply(&self, world: &Inner, gate: &mut Gate<FakeHost>, call: usize, answer: Answer) {
        let media_type = if answer.status == 200 { "text/event-stream" } else { "application/json" };
        let usual = [(":status", answer.status.to_string()), ("content-type", media_type.into())];
        let headers = usual.into_iter().chain(answer.headers).collect();
        match gate.on_response_headers(call as RequestId, &headers, || "via_upstream".into()) {
            Some(ReplyStart::Pass(edit)) => record(world, call).headers = owned(edit.set),
            other => panic!("the provider's reply was not passed on: {other:?}"),
        }
        record(world, call).status = answer.status;
        if answer.status != 200 {
            return self.finish_reply(world, gate, call, answer.ending);
        }
        pass(world, gate, call, "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n", false);
        world.schedule(answer.first_output, self.at, Event::Output(call, answer.output_gap));
        world.schedule(
            answer.first_output + record(world, call).call.lasts,
            self.at,
            Event::Finish(call, answer.ending),
        );
    }

    fn finish_reply(&self, world: &Inner, gate: &mut Gate<FakeHost>, call: usize, ending: Ending) {
        let it = record(world, call).clone();
        let usage = json!({"choices": [], "usage": {"prompt_tokens": it.call.input, "completion_tokens": it.output()}});
        let last = match ending {
            Ending::Reset => return self.end(world, gate, call, "upstream_reset_after_response_started"),
            Ending::Whole => format!("data: {usage}\n\ndata: [DONE]\n\n"),
            Ending::Error(error) if it.status == 200 => format!("data: {{\"error\":{error}}}\n\n"),
            Ending::Error(error) => format!("{{\"error\":{error}}}"),
        };
        pass(world, gate, call, &last, true);
        let is_whole = record(world, call).body.ends_with("[DONE]\n\n");
        record(world, call).is_whole = is_whole;
        self.end(world, gate, call, "via_upstream");
    }

    fn end(&self, world: &Inner, gate: &mut Gate<FakeHost>, call: usize, details: &str) {
        if self.open.borrow_mut().remove(&call) {
            close(world, call);
            gate.on_end(call as RequestId, || details.into());
        }
    }
}

fn pass(world: &Inner, gate: &mut Gate<FakeHost>, call: usize, piece: &str, is_last: bool) {
    let replacement = gate.on_response_body(call as RequestId, piece.as_bytes(), is_last).replacement;
    record(world, call).body += replacement.as_deref().map_or(piece, |bytes| str::from_utf8(bytes).unwrap());
}

fn close(world: &Inner, call: usize) {
    let mut it = record(world, call);
    it.ended = Some(world.now.get());
    if let Some(pool) = &it.pool {
        *world.in_flight.borrow_mut().get_mut(pool).unwrap() -= 1;
    }
}
