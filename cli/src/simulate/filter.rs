//! The filter's own core as a gateway. This does for it what the shell, Envoy's router and the front hop do.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use weirgate::Policy;
use weirgate::unstable::outline::Outline;
use weirgate::unstable::{Action, Front, Gate, HeaderEdit, Headers, Host, Reply, ReplyStart, RequestId};

use super::errands::Errands;
use super::host::FakeHost;
use super::link::{Head, Part};
use super::world::{self, Gateway, Script, World};
use crate::plan::STAND_IN_KEY;
use crate::policy_file::PolicyFile;
use crate::traffic::{Caller, Record, Stop};

const AGAIN: &str = "x-weirgate-again";
/// The front hop's ceiling, as in the rendered configuration.
const MAX_ATTEMPTS: u32 = 11;
/// Reading a job takes two calls to the store.
const READ_POLLS: usize = 3;
/// Envoy's timers are no finer.
const TIMER_STEP: Duration = Duration::from_millis(1);

// Values of Envoy's `response.code_details`.
const ANSWERED: &str = "via_upstream";
const BROKEN_EARLY: &str = "upstream_reset_before_response_started{connection_termination}";
const BROKEN_LATE: &str = "upstream_reset_after_response_started{connection_termination}";
const HUNG_UP: &str = "downstream_remote_disconnect";

/// Plays a script through a policy that has no real credentials, and whose pools have no `cluster` of their own.
pub fn play(script: Script, policy: &PolicyFile, started: Timestamp, seed: u64) -> Result<Record> {
    let host = FakeHost::new(started.as_millisecond().try_into()?);
    let variable = |name: &str| (name == STAND_IN_KEY).then(|| "simulated".into());
    let gate = Gate::new(&host, "simulate", Policy::from_value(policy.document().clone())?, variable, seed)?;
    let has_front = policy.policy().has_retries();
    let mut filter = Filter {
        gate: if has_front { gate.behind(Front::default()) } else { gate },
        host: &host,
        outline: Outline::of(policy.policy()),
        has_front,
        requests: BTreeMap::new(),
        by_call: vec![0; script.calls.len()],
        errands: Errands::default(),
        last_id: 0,
        last_poll: Duration::ZERO,
    };
    Ok(world::play(script, &mut filter))
}

struct Filter<'a> {
    gate: Gate<&'a FakeHost>,
    host: &'a FakeHost,
    outline: Outline,
    has_front: bool,
    requests: BTreeMap<RequestId, Request>,
    /// Each call's latest request.
    by_call: Vec<RequestId>,
    errands: Errands,
    last_id: RequestId,
    last_poll: Duration,
}

/// One attempt, as the filter's listener sees it.
struct Request {
    call: usize,
    /// Counted by the front hop, from 1.
    attempt: u32,
    body: String,
    /// It was sent on with a deadline, which a request that is only observed lacks.
    is_enforced: bool,
    reply: ReplyState,
    held: Vec<u8>,
}

enum ReplyState {
    Awaited,
    HeadHeld(Head),
    Flowing,
    /// The provider has sent its last byte, and the filter still holds it.
    Ending,
}

/// What a provider reads of a body, apart from the prompt.
#[derive(Deserialize)]
struct Chat {
    model: String,
    #[serde(alias = "max_tokens")]
    max_completion_tokens: Option<u32>,
    #[serde(default)]
    stream_options: serde_json::Value,
}

impl Gateway for Filter<'_> {
    fn on_request(&mut self, world: &mut World, call: usize) {
        // Ticks are left out while no request is open, so that an idle day costs nothing.
        if self.requests.is_empty() {
            self.poll(world);
        }
        self.host.now.set(world.now());
        self.begin(world, call, 1, world.call(call).bare_body(call));
    }

    fn on_reply(&mut self, world: &mut World, call: usize, part: Part) {
        self.host.now.set(world.now());
        let id = self.by_call[call];
        match part {
            Part::Head(head) => self.on_head(world, id, head, ANSWERED),
            Part::Piece(text) => self.on_piece(world, id, text.as_bytes(), false),
            Part::Last(text) => self.on_piece(world, id, text.as_bytes(), true),
            Part::Reset => self.on_reset(world, id),
        }
    }

    fn on_hang_up(&mut self, world: &mut World, call: usize) {
        self.host.now.set(world.now());
        self.end(world, self.by_call[call], HUNG_UP);
    }

    fn next_poll(&self) -> Option<Duration> {
        if self.host.is_woken.get() {
            return Some(self.host.now.get());
        }
        let due = Duration::from_micros(self.gate.next_poll()).max(self.last_poll + TIMER_STEP);
        (!self.requests.is_empty() || self.has_jobs()).then_some(due).into_iter().chain(self.errands.next_end()).min()
    }

    fn poll(&mut self, world: &mut World) {
        self.last_poll = world.now();
        self.host.now.set(world.now());
        self.host.is_woken.set(false);
        while let Some((id, reply)) = self.errands.take_ended(world) {
            self.gate.on_fetched(id, reply);
        }
        for (id, action) in self.gate.poll() {
            self.carry_out(world, id, action);
        }
        for (id, fetch) in self.host.fetches.take() {
            match self.outline.pools.iter().position(|pool| pool.name == fetch.cluster) {
                Some(pool) => self.errands.begin(world, pool, id, &fetch),
                None => {
                    let reply = self.errands.ask_store(&fetch, self.host.unix_ms());
                    self.errands.answer_soon(world.now(), id, reply);
                }
            }
        }
    }

    fn has_jobs(&self) -> bool {
        self.gate.has_jobs()
    }

    fn job_status(&mut self, caller: &Caller, url: &str) -> Option<String> {
        self.last_id += 1;
        let headers = [(":method", "GET"), (":path", url)].into_iter().chain(caller.all_headers()).collect();
        let mut action = self.gate.on_request_headers(self.last_id, headers, |_| None);
        // The clock stands still, so only the store answers.
        for _ in 0..READ_POLLS {
            action = action.or_else(|| self.gate.poll().into_iter().find(|(id, _)| *id == self.last_id).map(|it| it.1));
            for (id, fetch) in self.host.fetches.take() {
                if self.outline.pools.iter().all(|pool| pool.name != fetch.cluster) {
                    self.gate.on_fetched(id, self.errands.ask_store(&fetch, self.host.unix_ms()));
                }
            }
        }
        self.gate.on_end(self.last_id, String::new);
        let Some(Action::Reply(reply)) = action else { return None };
        serde_json::from_str::<serde_json::Value>(&reply.body).ok()?["status"].as_str().map(str::to_owned)
    }

    fn shortest_stall(&self) -> Option<Duration> {
        self.outline.classes.iter().filter_map(|class| class.stall_timeout).min()
    }
}

impl Filter<'_> {
    fn begin(&mut self, world: &mut World, call: usize, attempt: u32, body: String) {
        self.last_id += 1;
        let (id, tries) = (self.last_id, world.earlier_tries(call));
        let line = [(":method", "POST".to_owned()), (":path", world.call(call).caller.path().to_owned())];
        let stamp =
            || [("x-weirgate-request", format!("{call}-{tries}")), ("x-envoy-attempt-count", attempt.to_string())];
        let stamp = self.has_front.then(stamp).into_iter().flatten();
        let headers = line.into_iter().chain(world.call(call).headers(tries)).chain(stamp).collect();

        let early = self.gate.on_request_headers(id, headers, |_| None);
        let early = early.or_else(|| self.gate.on_request_size(id, body.len()));
        let action = early.or_else(|| self.gate.on_request_body(id, body.as_bytes()));
        self.by_call[call] = id;
        self.requests.insert(
            id,
            Request { call, attempt, body, is_enforced: false, reply: ReplyState::Awaited, held: Vec::new() },
        );
        if let Some(action) = action {
            self.carry_out(world, id, action);
        }
    }

    fn carry_out(&mut self, world: &mut World, id: RequestId, action: Action) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        let call = request.call;
        match action {
            Action::Forward { headers, body } => {
                let chat: Chat = serde_json::from_slice(&body.apply(request.body.as_bytes()))
                    .expect("the filter keeps a body valid");
                request.is_enforced = headers.set.iter().any(|(name, _)| name == "x-weirgate-deadline");
                let cluster = headers.set.iter().find(|(name, _)| name == "x-weirgate-cluster");
                match cluster.and_then(|(_, name)| self.outline.pools.iter().position(|pool| pool.name == *name)) {
                    Some(pool) => {
                        let wants_usage = chat.stream_options["include_usage"] == true;
                        world.connect(call, pool, &chat.model, chat.max_completion_tokens, wants_usage);
                    }
                    None => self.answer(world, id, Head { status: 404, headers: Vec::new() }, "route_not_found"),
                }
            }
            Action::Reply(Reply { status: 200, headers, body }) => {
                self.end(world, id, "");
                world.pass_head(call, &Head { status: 200, headers });
                world.pass_piece(call, body.as_bytes());
                world.close(call, Stop::Closed);
            }
            Action::Reply(Reply { status, headers, .. }) => self.answer(world, id, Head { status, headers }, ""),
            Action::Release(edit) => {
                self.release_head(world, id, edit);
                self.release(world, id);
            }
            Action::Flush(added) => {
                request.held.extend(added.bytes());
                self.release(world, id);
            }
            Action::Reset => {
                self.end(world, id, "wasm_close_stream");
                world.close(call, Stop::Reset);
            }
        }
    }

    fn on_head(&mut self, world: &mut World, id: RequestId, mut head: Head, details: &str) {
        let status = [(":status", head.status.to_string())];
        let all = status.iter().map(|(name, value)| (*name, value));
        let headers: Headers = all.chain(head.headers.iter().map(|(name, value)| (&**name, value))).collect();
        match self.gate.on_response_headers(id, &headers, || details.into()) {
            Some(ReplyStart::Hold) => return self.set_reply(id, ReplyState::HeadHeld(head)),
            Some(ReplyStart::Replace(Reply { status, headers, .. })) => {
                return self.answer(world, id, Head { status, headers }, details);
            }
            Some(ReplyStart::Pass(edit)) => apply(edit, &mut head),
            None => {}
        }
        if details == ANSWERED { self.pass_head(world, id, head) } else { self.answer(world, id, head, details) }
    }

    fn on_piece(&mut self, world: &mut World, id: RequestId, piece: &[u8], is_last: bool) {
        let passing = self.gate.on_response_body(id, piece, is_last);
        let Some(request) = self.requests.get_mut(&id) else { return };
        request.held.extend(passing.replacement.as_deref().unwrap_or(piece));
        if let Some(edit) = passing.start {
            self.release_head(world, id, edit);
        }
        if is_last {
            self.set_reply(id, ReplyState::Ending);
        }
        if !passing.is_held {
            self.release(world, id);
        }
    }

    fn release_head(&mut self, world: &mut World, id: RequestId, edit: HeaderEdit) {
        let Some(request) = self.requests.get_mut(&id) else { return };
        if let ReplyState::HeadHeld(mut head) = std::mem::replace(&mut request.reply, ReplyState::Flowing) {
            apply(edit, &mut head);
            self.pass_head(world, id, head);
        }
    }

    fn on_reset(&mut self, world: &mut World, id: RequestId) {
        let Some(&Request { call, ref reply, .. }) = self.requests.get(&id) else { return };
        match reply {
            ReplyState::Awaited => self.on_head(world, id, Head::unavailable(), BROKEN_EARLY),
            ReplyState::HeadHeld(_) => self.answer(world, id, Head::unavailable(), BROKEN_LATE),
            ReplyState::Flowing | ReplyState::Ending => {
                self.end(world, id, BROKEN_LATE);
                world.close(call, Stop::Reset);
            }
        }
    }

    fn set_reply(&mut self, id: RequestId, reply: ReplyState) {
        if let Some(request) = self.requests.get_mut(&id) {
            request.reply = reply;
        }
    }

    fn pass_head(&mut self, world: &mut World, id: RequestId, head: Head) {
        if self.has_front && head.get(AGAIN).is_some() {
            return self.answer(world, id, head, HUNG_UP);
        }
        self.set_reply(id, ReplyState::Flowing);
        world.pass_head(self.requests[&id].call, &head);
    }

    /// Lets go of the pieces that are held, unless the headers are too.
    fn release(&mut self, world: &mut World, id: RequestId) {
        let Some(request) = self.requests.get_mut(&id).filter(|it| !matches!(it.reply, ReplyState::HeadHeld(_))) else {
            return;
        };
        let call = request.call;
        world.pass_piece(call, &request.held);
        request.held.clear();
        if matches!(request.reply, ReplyState::Ending) {
            self.end(world, id, ANSWERED);
            world.close(call, Stop::Closed);
        }
    }

    /// Ends an attempt with a head whose body does not matter. The front hop repeats it if it is marked.
    fn answer(&mut self, world: &mut World, id: RequestId, head: Head, details: &str) {
        let Some(Request { call, attempt, body, is_enforced, .. }) = self.end(world, id, details) else { return };
        // The rendered configuration marks Envoy's own answer to a broken connection.
        let is_marked = head.get(AGAIN).is_some() || is_enforced && [BROKEN_EARLY, BROKEN_LATE].contains(&details);
        if self.has_front && is_marked && attempt < MAX_ATTEMPTS {
            return self.begin(world, call, attempt + 1, body);
        }
        world.pass_head(call, &head);
        world.close(call, Stop::Closed);
    }

    fn end(&mut self, world: &mut World, id: RequestId, details: &str) -> Option<Request> {
        let request = self.requests.remove(&id)?;
        world.disconnect(request.call);
        self.gate.on_end(id, || details.into());
        Some(request)
    }
}

fn apply(edit: HeaderEdit, head: &mut Head) {
    head.headers.retain(|(name, _)| !edit.remove.contains(name));
    head.headers.extend(edit.set);
}
