//! One worker: it does for the gate what the shell, Envoy's router and the front hop do.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::{Value, json};
use weirgate::Policy;
use weirgate::unstable::{Action, Front, Gate, Headers, Micros, ReplyPiece, ReplyStart, RequestId};

use super::host::FakeHost;
use super::{Answer, Call, Ending, Event, Inner, MS, Record, Visit, find};

/// Each attempt is a request of its own to the gate.
const IDS_PER_CALL: RequestId = 16;
const OUTPUT: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n";

pub struct Worker {
    pub at: usize,
    gate: RefCell<Gate<FakeHost>>,
    is_alive: Rc<Cell<bool>>,
    is_retired: Cell<bool>,
    stalled_until: Cell<Micros>,
    armed_for: Cell<Micros>,
    has_front: bool,
    open: RefCell<BTreeMap<usize, Open>>,
}

/// A call's present attempt.
struct Open {
    id: RequestId,
    pool: Option<String>,
    /// The status and body of a reply whose headers the gate holds.
    held: Option<(u16, String)>,
}

impl Open {
    fn close(self, world: &Inner, call: usize, is_last: bool) {
        let mut it = record(world, call);
        (it.ended, it.is_at_pool) = (is_last.then(|| world.now.get()), false);
        if let Some(pool) = &self.pool {
            *world.in_flight.borrow_mut().get_mut(pool).unwrap() -= 1;
        }
    }
}

fn call_of(id: RequestId) -> usize {
    (id / IDS_PER_CALL) as usize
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
        let has_front = policy.has_retries();
        let variable = |name: &str| (name != "WEIRGATE_CLUSTER_PREFIX").then(|| format!("key-of-{name}"));
        let gate = Gate::new(host, "test", policy, variable, world.number << 32 | at as u64).unwrap();
        Worker {
            at,
            gate: if has_front { gate.behind(Front::default()) } else { gate }.into(),
            has_front,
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

    pub fn ask_route(&self, headers: Headers, body: &str) -> Option<Action> {
        let (gate, id) = (&mut *self.gate.borrow_mut(), RequestId::MAX);
        let action = gate.on_request_headers(id, headers, |_| None).or_else(|| gate.on_request_size(id, body.len()));
        let action = action.or_else(|| gate.on_request_body(id, body.as_bytes()));
        gate.on_end(id, String::new);
        action
    }

    pub(super) fn handle(&self, world: &Inner, event: Event) {
        let now = world.now.get();
        if matches!(event, Event::Die) {
            self.is_alive.set(false);
            return self.open.take().into_iter().for_each(|(call, open)| open.close(world, call, true));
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
        let gate = &mut *self.gate.borrow_mut();
        match event {
            Event::Arrive(call) => self.arrive(world, gate, call),
            Event::Headers(id, answer) if self.is_open(id) => self.start_reply(world, gate, id, answer),
            Event::Output(id, gap) if self.is_open(id) => {
                gap.into_iter().for_each(|next| world.schedule(next, self.at, Event::Output(id, gap)));
                self.pass(world, gate, id, OUTPUT, false);
                if world.happens(world.chaos.get().double_releases) {
                    gate.on_end(id, String::new);
                }
            }
            Event::Finish(id, ending) if self.is_open(id) => self.finish_reply(world, gate, id, ending),
            Event::Piece { id, text, is_last } if self.is_open(id) => {
                if self.pass(world, gate, id, &text, is_last) && is_last {
                    record(world, call_of(id)).is_whole = true;
                    self.end(world, gate, id, "via_upstream");
                }
            }
            Event::HangUp { call, unless_served } if !(unless_served && record(world, call).first_output.is_some()) => {
                let id = self.open.borrow().get(&call).map(|open| open.id);
                id.into_iter().for_each(|id| self.end(world, gate, id, "downstream_remote_disconnect"));
            }
            Event::Fetched(fetch, reply) => {
                gate.on_fetched(fetch, reply);
                gate.poll().into_iter().for_each(|(id, action)| self.act(world, gate, id, action));
            }
            Event::Timer if now < self.armed_for.get() => {}
            Event::Timer | Event::Wake => {
                if matches!(event, Event::Timer) {
                    self.armed_for.set(Micros::MAX);
                }
                gate.poll().into_iter().for_each(|(id, action)| self.act(world, gate, id, action));
            }
            _ => {}
        }
        if self.is_retired.get() && self.open.borrow().is_empty() && gate.retire() {
            gate.close();
            self.is_alive.set(false);
        }
        if gate.next_poll() < self.armed_for.get() {
            let delay = gate.next_poll().saturating_sub(world.now.get()).next_multiple_of(MS).max(MS);
            self.armed_for.set(gate.next_poll());
            world.schedule(delay, self.at, Event::Timer);
        }
    }

    fn is_open(&self, id: RequestId) -> bool {
        self.open.borrow().get(&call_of(id)).is_some_and(|open| open.id == id)
    }

    fn attempt(&self, id: RequestId) -> RefMut<'_, Open> {
        RefMut::map(self.open.borrow_mut(), |open| open.get_mut(&call_of(id)).unwrap())
    }

    fn arrive(&self, world: &Inner, gate: &mut Gate<FakeHost>, call: usize) {
        let request = record(world, call).call.clone();
        for (after, unless_served) in [(request.patience, true), (request.hangs_up_after, false)] {
            after.into_iter().for_each(|after| world.schedule(after, self.at, Event::HangUp { call, unless_served }));
        }
        self.start_attempt(world, gate, call as RequestId * IDS_PER_CALL);
    }

    fn start_attempt(&self, world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId) {
        let mut request = record(world, call_of(id)).call.clone();
        if self.has_front {
            request =
                request.with("x-weirgate-request", call_of(id)).with("x-envoy-attempt-count", id % IDS_PER_CALL + 1);
        }
        self.open.borrow_mut().insert(call_of(id), Open { id, pool: None, held: None });
        let early = gate.on_request_headers(id, request.head(request.method, request.path), |_| None);
        if let Some(action) = early.or_else(|| gate.on_request_body(id, &request.body())) {
            self.act(world, gate, id, action);
        }
    }

    fn act(&self, world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId, action: Action) {
        if !self.is_open(id) {
            return;
        }
        match action {
            Action::Forward { headers, body } => {
                let mut it = record(world, call_of(id));
                it.sent = Some(world.now.get());
                it.sent_body = serde_json::from_slice(&body.apply(&it.call.body())).unwrap();
                it.sent_cap = it.sent_body["max_tokens"].as_u64().or(it.sent_body["max_completion_tokens"].as_u64());
                it.removed_headers = headers.remove.iter().map(ToString::to_string).collect();
                it.sent_headers = owned(headers.set);
                let pool = find(&it.sent_headers, "x-weirgate-cluster").unwrap().to_owned();
                assert!(self.attempt(id).pool.replace(pool.clone()).is_none(), "attempt {id} was sent twice");
                it.visits.push((pool.clone(), world.now.get()));
                let mut in_flight = world.in_flight.borrow_mut();
                let active = in_flight.entry(pool.clone()).or_default();
                let visit = Visit { now: world.now.get(), pool: &pool, active: *active, record: &it };
                let answer = world.provider.borrow_mut()(visit);
                let is_plain = !it.call.streams && answer.status == 200 && answer.pieces.is_empty();
                let delay = MS + if is_plain { answer.first_output + it.call.lasts } else { 0 };
                (*active, it.pool, it.is_at_pool) = (*active + 1, Some(pool), true);
                if !answer.is_mute {
                    world.schedule(delay, self.at, Event::Headers(id, answer));
                }
            }
            Action::Release(edit) => {
                let (status, text) = self.attempt(id).held.take().unwrap();
                if self.begin(world, gate, id, status, owned(edit.set)) {
                    record(world, call_of(id)).body += &text;
                }
            }
            Action::Flush(bytes) => record(world, call_of(id)).body += &bytes,
            Action::Reply(reply) => {
                if self.begin(world, gate, id, reply.status, owned(reply.headers)) {
                    record(world, call_of(id)).body = reply.body;
                    self.end(world, gate, id, "");
                }
            }
            Action::Reset => self.end(world, gate, id, "wasm_close_stream"),
        }
    }

    /// Gives the caller a reply's headers. Returns false if the front hop tries again instead.
    fn begin(
        &self,
        world: &Inner,
        gate: &mut Gate<FakeHost>,
        id: RequestId,
        status: u16,
        headers: Vec<(String, String)>,
    ) -> bool {
        if find(&headers, "x-weirgate-again").is_some() {
            self.repeat(world, gate, id, "downstream_remote_disconnect");
            return false;
        }
        let mut it = record(world, call_of(id));
        assert_eq!(it.status, 0, "call {} was answered twice", call_of(id));
        (it.status, it.headers, it.answered) = (status, headers, Some(world.now.get()));
        true
    }

    fn repeat(&self, world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId, details: &str) {
        self.open.borrow_mut().remove(&call_of(id)).unwrap().close(world, call_of(id), false);
        finish(world, gate, id, details);
        self.start_attempt(world, gate, id + 1);
    }

    fn start_reply(&self, world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId, answer: Answer) {
        let Call { streams, lasts, .. } = record(world, call_of(id)).call;
        let is_stream = streams && answer.status == 200;
        let media_type = if is_stream { "text/event-stream" } else { "application/json" };
        let usual = [(":status", answer.status.to_string()), ("content-type", media_type.into())];
        let headers = usual.into_iter().chain(answer.headers).collect();
        match gate.on_response_headers(id, &headers, || "via_upstream".into()) {
            Some(ReplyStart::Pass(edit)) => assert!(self.begin(world, gate, id, answer.status, owned(edit.set))),
            Some(ReplyStart::Hold) => self.attempt(id).held = Some((answer.status, String::new())),
            None => assert!(self.begin(world, gate, id, answer.status, Vec::new())),
            other => panic!("the provider's reply was not passed on: {other:?}"),
        }
        if let Some(last) = answer.pieces.len().checked_sub(1) {
            for (at, (delay, text)) in answer.pieces.into_iter().enumerate() {
                world.schedule(delay, self.at, Event::Piece { id, text, is_last: at == last });
            }
            return;
        }
        if !is_stream {
            return self.finish_plain(world, gate, id, answer.ending);
        }
        self.pass(world, gate, id, "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n", false);
        if answer.has_output {
            world.schedule(answer.first_output, self.at, Event::Output(id, answer.output_gap));
        }
        let lasts = if answer.has_output { lasts } else { 0 };
        world.schedule(answer.first_output + lasts, self.at, Event::Finish(id, answer.ending));
    }

    fn finish_plain(&self, world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId, ending: Ending) {
        let body = match ending {
            Ending::Error(error) => format!("{{\"error\":{error}}}"),
            _ => json!({"choices": [{"message": {"content": "word"}}], "usage": usage(world, id)}).to_string(),
        };
        if self.pass(world, gate, id, &body, true) {
            record(world, call_of(id)).is_whole = ending == Ending::Whole;
            self.end(world, gate, id, "via_upstream");
        }
    }

    fn finish_reply(&self, world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId, ending: Ending) {
        const RESET: &str = "upstream_reset_after_response_started";
        let is_held = self.attempt(id).held.is_some();
        let last = match ending {
            Ending::Reset if is_held && self.has_front => return self.repeat(world, gate, id, RESET),
            Ending::Reset => {
                _ = is_held && self.begin(world, gate, id, 502, Vec::new());
                return self.end(world, gate, id, RESET);
            }
            Ending::Close => String::new(),
            Ending::Whole => format!("data: {}\n\ndata: [DONE]\n\n", json!({"choices": [], "usage": usage(world, id)})),
            Ending::Error(error) => format!("data: {{\"error\":{error}}}\n\n"),
        };
        if self.pass(world, gate, id, &last, true) {
            let is_whole = record(world, call_of(id)).body.ends_with("[DONE]\n\n");
            record(world, call_of(id)).is_whole = is_whole;
            self.end(world, gate, id, "via_upstream");
        }
    }

    /// Returns false if the front hop has dropped this attempt for another.
    fn pass(&self, world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId, piece: &str, is_last: bool) -> bool {
        let ReplyPiece { replacement, start, .. } = gate.on_response_body(id, piece.as_bytes(), is_last);
        let mut text = replacement.map_or(piece.to_owned(), |bytes| String::from_utf8(bytes).unwrap());
        let held = self.attempt(id).held.take();
        if let Some((status, earlier)) = held {
            text = earlier + &text;
            let Some(edit) = start else {
                self.attempt(id).held = Some((status, text));
                return true;
            };
            if !self.begin(world, gate, id, status, owned(edit.set)) {
                return false;
            }
        }
        let mut it = record(world, call_of(id));
        if text.contains("word") {
            it.first_output.get_or_insert(world.now.get());
        }
        it.body += &text;
        true
    }

    fn end(&self, world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId, details: &str) {
        let open = self.open.borrow_mut().remove(&call_of(id));
        if let Some(open) = open {
            open.close(world, call_of(id), true);
            finish(world, gate, id, details);
        }
    }
}

fn finish(world: &Inner, gate: &mut Gate<FakeHost>, id: RequestId, details: &str) {
    let decision = gate.on_end(id, || details.into());
    record(world, call_of(id)).decisions.extend(decision.map(|line| serde_json::from_str::<Value>(&line).unwrap()));
}

fn usage(world: &Inner, id: RequestId) -> Value {
    let it = record(world, call_of(id));
    json!({"prompt_tokens": it.call.input, "completion_tokens": it.output()})
}
