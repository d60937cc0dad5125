//! The filter's own gate as a gateway.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Deserialize;
use weirgate::gate::{Action, Settings};
use weirgate::sim::{Forwarded, Head, MemoryHost, Network, Proxy};
use weirgate_core::host::{Host, Origin};
use weirgate_core::policy::Policy;
use weirgate_core::{Instant, RequestId};

use super::reply_stream::Part;
use super::subrequests::Subrequests;
use super::world::{self, Gateway, Script, World};
use crate::plan::DUMMY_KEY;
use crate::traffic::{Caller, Record, Stop};

/// Reading a job takes two calls to the store.
const READ_POLLS: usize = 3;
/// Above the ids of all the calls.
const READ_ID: RequestId = u32::MAX as RequestId;
/// Envoy's timers are no finer.
const TIMER_STEP: Duration = Duration::from_millis(1);

/// Plays a script through a policy that has no real credentials, and whose pools have no `cluster` of their own.
pub fn play(script: Script, policy: &Policy, started: Timestamp, seed: u64) -> Result<Record> {
    let host = Rc::new(MemoryHost::starting_at(started.as_millisecond().try_into()?));
    let variable = |name: &str| (name == DUMMY_KEY).then(|| "simulated".into());
    let settings = Settings { name: "simulate".into(), seed, ..Settings::default() };
    let proxy = Proxy::new(host.clone(), policy.clone(), settings, &variable)?;
    let (attempts, subrequests) = (HashMap::new(), Subrequests::default());
    Ok(world::play(script, &mut Filter { proxy, host, policy, attempts, subrequests, last_poll: Duration::ZERO }))
}

struct Filter<'a> {
    proxy: Proxy,
    host: Rc<MemoryHost>,
    policy: &'a Policy,
    /// For each call, the one that was last forwarded.
    attempts: HashMap<usize, RequestId>,
    subrequests: Subrequests,
    last_poll: Duration,
}

impl Filter<'_> {
    fn with_proxy(&mut self, world: &mut World, event: impl FnOnce(&mut Proxy, &mut dyn Network)) {
        self.host.time.set(Instant::ZERO + world.now().into());
        event(&mut self.proxy, &mut Wires { world, policy: self.policy, attempts: &mut self.attempts });
    }
}

fn pool_of(policy: &Policy, cluster: &str) -> Option<usize> {
    policy.pools.iter().position(|pool| pool.name == cluster)
}

impl Gateway for Filter<'_> {
    fn on_request(&mut self, world: &mut World, call: usize) {
        // Ticks are left out while no request is open, so that an idle day costs nothing.
        if self.proxy.is_idle() {
            self.poll(world);
        }
        let sent = world.call(call);
        let line = [(":method", "POST".to_owned()), (":path", sent.caller.path().to_owned())];
        let headers = line.into_iter().chain(sent.headers(world.earlier_tries(call))).collect();
        let body = sent.bare_body(call).into();
        self.with_proxy(world, |proxy, wires| proxy.on_request(wires, call, headers, body));
    }

    fn on_reply(&mut self, world: &mut World, call: usize, part: Part) {
        let id = self.attempts[&call];
        self.with_proxy(world, |proxy, wires| match part {
            Part::Head(head) => proxy.on_head(wires, id, head),
            Part::Piece(text) => proxy.on_piece(wires, id, text.as_bytes(), false),
            Part::Last(text) => proxy.on_piece(wires, id, text.as_bytes(), true),
            Part::Reset => proxy.on_reset(wires, id),
        });
    }

    fn on_hang_up(&mut self, world: &mut World, call: usize) {
        self.with_proxy(world, |proxy, wires| proxy.on_hang_up(wires, call));
    }

    fn next_poll(&self) -> Option<Duration> {
        if self.host.is_woken.get() {
            return Some((self.host.now() - Instant::ZERO).into());
        }
        let due = Duration::from(self.proxy.gate.next_poll() - Instant::ZERO).max(self.last_poll + TIMER_STEP);
        (!self.proxy.is_idle() || self.has_jobs()).then_some(due).into_iter().chain(self.subrequests.next_end()).min()
    }

    fn poll(&mut self, world: &mut World) {
        self.last_poll = world.now();
        self.host.is_woken.set(false);
        self.host.audit.take();
        let replies: Vec<_> = std::iter::from_fn(|| self.subrequests.take_ended(world)).collect();
        self.with_proxy(world, |proxy, wires| {
            replies.into_iter().for_each(|(id, reply)| proxy.gate.on_fetched(id, reply));
            proxy.poll(wires);
        });
        for (id, fetch) in self.host.outbox.take() {
            match pool_of(self.policy, &fetch.cluster) {
                Some(pool) => self.subrequests.begin(world, pool, id, &fetch),
                None => {
                    let reply = self.subrequests.ask_store(&fetch, self.host.unix_ms());
                    self.subrequests.answer_soon(world.now(), id, reply);
                }
            }
        }
    }

    fn has_jobs(&self) -> bool {
        self.proxy.gate.has_jobs()
    }

    fn job_status(&mut self, caller: &Caller, url: &str) -> Option<String> {
        let gate = &mut self.proxy.gate;
        let headers = [(":method", "GET"), (":path", url)].into_iter().chain(caller.all_headers()).collect();
        let mut action = gate.on_request_headers(READ_ID, headers, &|_| None);
        // The clock stands still, so only the store answers.
        for _ in 0..READ_POLLS {
            action = action.or_else(|| gate.poll().into_iter().find(|(id, _)| *id == READ_ID).map(|it| it.1));
            for (id, fetch) in self.host.outbox.take() {
                if pool_of(self.policy, &fetch.cluster).is_none() {
                    gate.on_fetched(id, self.subrequests.ask_store(&fetch, self.host.unix_ms()));
                }
            }
        }
        gate.on_end(READ_ID, &|| Origin::Other);
        let Some(Action::Reply(reply)) = action else { return None };
        serde_json::from_slice::<serde_json::Value>(&reply.body).ok()?["status"].as_str().map(str::to_owned)
    }

    fn shortest_stall(&self) -> Option<Duration> {
        self.policy.classes.iter().filter_map(|class| class.stall_timeout).min().map(Duration::from)
    }
}

struct Wires<'a, 'w> {
    world: &'a mut World<'w>,
    policy: &'a Policy,
    attempts: &'a mut HashMap<usize, RequestId>,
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

impl Network for Wires<'_, '_> {
    fn forward(&mut self, call: usize, id: RequestId, request: Forwarded) {
        let chat: Chat = serde_json::from_slice(&request.body).expect("the filter keeps a body valid");
        let pool = request.cluster().and_then(|name| pool_of(self.policy, name)).expect("every call names a model");
        let wants_usage = chat.stream_options["include_usage"] == true;
        self.attempts.insert(call, id);
        self.world.connect(call, pool, &chat.model, chat.max_completion_tokens, wants_usage);
    }

    fn disconnect(&mut self, call: usize) {
        self.world.disconnect(call);
    }

    fn send_head(&mut self, call: usize, head: Head) {
        self.world.pass_head(call, &head);
    }

    fn send_body(&mut self, call: usize, piece: &[u8]) {
        self.world.pass_piece(call, piece);
    }

    fn close(&mut self, call: usize, is_clean: bool) {
        self.world.close(call, if is_clean { Stop::Closed } else { Stop::Reset });
    }
}
