//! One worker: it does for a gate what the shell, Envoy's router and the front hop do.

use std::collections::BTreeMap;
use std::rc::Rc;

use weirgate_core::host::{Host, Origin};
use weirgate_core::policy::{Policy, PolicyError};
use weirgate_core::request::{HeaderEdit, Reply};
use weirgate_core::{HeaderList, Headers, RequestId};

use crate::gate::{Action, Front, Gate, ReplyStart, Settings};

/// The front hop's ceiling, as in the rendered configuration.
const MAX_ATTEMPTS: u32 = 11;

/// What lies on both sides of a proxy: the callers, whose calls have numbers, and the providers.
pub trait Network {
    /// Sends an attempt to a provider, whose reply is then given to the proxy with this `id`.
    fn forward(&mut self, call: usize, id: RequestId, request: Forwarded);
    /// An attempt is over, whether or not it was forwarded.
    fn disconnect(&mut self, call: usize);
    fn send_head(&mut self, call: usize, head: Head);
    fn send_body(&mut self, call: usize, piece: &[u8]);
    /// Ends the caller's stream, cleanly or with a reset.
    fn close(&mut self, call: usize, is_clean: bool);
    fn log(&mut self, _call: usize, _record: String) {}
}

pub struct Forwarded {
    pub headers: HeaderEdit,
    pub body: Vec<u8>,
}

impl Forwarded {
    pub fn cluster(&self) -> Option<&str> {
        self.headers.set.iter().find(|(name, _)| name == "x-weirgate-cluster").map(|(_, cluster)| cluster.as_str())
    }
}

#[derive(Clone, Debug)]
pub struct Head {
    pub status: u16,
    pub headers: HeaderList,
}

impl Head {
    /// Envoy's own answer when a connection breaks.
    pub fn unavailable() -> Head {
        Head { status: 503, headers: Vec::new() }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().rfind(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    fn edited(mut self, edit: HeaderEdit) -> Head {
        self.status = edit.status().unwrap_or(self.status);
        let HeaderEdit { set, remove } = edit;
        self.headers.retain(|(name, _)| !remove.contains(name) && set.iter().all(|(other, _)| other != name));
        self.headers.extend(set);
        self
    }
}

pub struct Proxy {
    pub gate: Gate,
    has_front: bool,
    attempts: BTreeMap<RequestId, Attempt>,
    last_id: RequestId,
}

struct Attempt {
    call: usize,
    /// The front hop's name for the request: the id of its first attempt.
    first: RequestId,
    number: u32,
    headers: Headers,
    body: Vec<u8>,
    /// It was sent on with a deadline, which a request that is only observed lacks.
    is_enforced: bool,
    reply: ReplyState,
    held: Vec<u8>,
}

enum ReplyState {
    Awaited,
    HeadHeld(Head),
    Flowing,
    /// The provider has sent its last byte, and the gate still holds it.
    Ending,
}

impl Proxy {
    /// There is a front hop if the policy has retries.
    pub fn new(
        host: Rc<dyn Host>,
        policy: Policy,
        settings: Settings,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Proxy, PolicyError> {
        let has_front = policy.has_retries();
        let gate = Gate::new(host, policy, Settings { front: has_front.then(Front::default), ..settings }, variable)?;
        Ok(Proxy { gate, has_front, attempts: BTreeMap::new(), last_id: 0 })
    }

    pub fn is_idle(&self) -> bool {
        self.attempts.is_empty()
    }

    pub fn on_request(&mut self, network: &mut dyn Network, call: usize, headers: Headers, body: Vec<u8>) {
        let (first, reply) = (self.last_id + 1, ReplyState::Awaited);
        self.begin(
            network,
            Attempt { call, first, number: 1, headers, body, is_enforced: false, reply, held: Vec::new() },
        );
    }

    pub fn on_hang_up(&mut self, network: &mut dyn Network, call: usize) {
        if let Some(id) = self.attempts.iter().find(|(_, attempt)| attempt.call == call).map(|(id, _)| *id) {
            self.end(network, id, Origin::Other, |_, _| ());
        }
    }

    pub fn on_head(&mut self, network: &mut dyn Network, id: RequestId, head: Head) {
        self.start_reply(network, id, head, Origin::Upstream);
    }

    pub fn on_piece(&mut self, network: &mut dyn Network, id: RequestId, piece: &[u8], is_last: bool) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let passing = self.gate.on_response_body(id, piece, is_last);
        attempt.held.extend(passing.replacement.as_deref().unwrap_or(piece));
        if let Some(edit) = passing.start {
            self.release_head(network, id, edit);
        }
        if let Some(attempt) = self.attempts.get_mut(&id).filter(|_| is_last) {
            attempt.reply = ReplyState::Ending;
        }
        if !passing.is_held {
            self.release_body(network, id);
        }
    }

    /// The provider's connection breaks.
    pub fn on_reset(&mut self, network: &mut dyn Network, id: RequestId) {
        match self.attempts.get(&id).map(|attempt| &attempt.reply) {
            Some(ReplyState::Awaited) => self.start_reply(network, id, Head::unavailable(), Origin::Reset),
            Some(ReplyState::HeadHeld(_)) => self.answer(network, id, Head::unavailable(), &[], Origin::Reset),
            _ => _ = self.end(network, id, Origin::Reset, |network, call| network.close(call, false)),
        }
    }

    pub fn poll(&mut self, network: &mut dyn Network) {
        for (id, action) in self.gate.poll() {
            self.carry_out(network, id, action);
        }
    }

    fn begin(&mut self, network: &mut dyn Network, attempt: Attempt) {
        self.last_id += 1;
        let (id, gate) = (self.last_id, &mut self.gate);
        let (name, number) = (attempt.first.to_string(), attempt.number.to_string());
        let added = [(&b"x-weirgate-request"[..], name.as_bytes()), (b"x-envoy-attempt-count", number.as_bytes())];
        let headers = attempt.headers.iter().chain(added.into_iter().filter(|_| self.has_front)).collect();
        let action = (gate.on_request_headers(id, headers, &|_| None))
            .or_else(|| gate.on_request_size(id, attempt.body.len()))
            .or_else(|| gate.wants_body(id).then(|| gate.on_request_body(id, &attempt.body))?);
        self.attempts.insert(id, attempt);
        if let Some(action) = action {
            self.carry_out(network, id, action);
        }
    }

    fn carry_out(&mut self, network: &mut dyn Network, id: RequestId, action: Action) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        match action {
            Action::Forward { headers, body } => {
                attempt.is_enforced = headers.set.iter().any(|(name, _)| name == "x-weirgate-deadline");
                network.forward(attempt.call, id, Forwarded { headers, body: body.apply(&attempt.body) });
            }
            Action::Reply(Reply { status, headers, body, .. }) => {
                self.answer(network, id, Head { status, headers }, &body, Origin::Other)
            }
            Action::Release(edit) => {
                self.release_head(network, id, edit);
                self.release_body(network, id);
            }
            Action::Flush(added) => {
                attempt.held.extend(added);
                self.release_body(network, id);
            }
            Action::Reset => _ = self.end(network, id, Origin::Other, |network, call| network.close(call, false)),
        }
    }

    fn start_reply(&mut self, network: &mut dyn Network, id: RequestId, head: Head, origin: Origin) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let status = head.status.to_string();
        let headers =
            [(":status", &status)].into_iter().chain(head.headers.iter().map(|(name, value)| (&**name, value)));
        let head = match self.gate.on_response_headers(id, &headers.collect(), &|| origin) {
            Some(ReplyStart::Hold) => return attempt.reply = ReplyState::HeadHeld(head),
            Some(ReplyStart::Replace(Reply { status, headers, body, .. })) => {
                return self.answer(network, id, Head { status, headers }, &body, origin);
            }
            Some(ReplyStart::Pass(edit)) => head.edited(edit),
            None => head,
        };
        match origin {
            Origin::Upstream => self.pass_head(network, id, head),
            _ => self.answer(network, id, head, &[], origin),
        }
    }

    fn release_head(&mut self, network: &mut dyn Network, id: RequestId, edit: HeaderEdit) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if let ReplyState::HeadHeld(head) = std::mem::replace(&mut attempt.reply, ReplyState::Flowing) {
            self.pass_head(network, id, head.edited(edit));
        }
    }

    fn pass_head(&mut self, network: &mut dyn Network, id: RequestId, head: Head) {
        if self.is_repeated(id, &head, Origin::Other) {
            return self.answer(network, id, head, &[], Origin::Other);
        }
        if let Some(attempt) = self.attempts.get_mut(&id) {
            attempt.reply = ReplyState::Flowing;
            network.send_head(attempt.call, head);
        }
    }

    /// Lets go of the pieces that are held, unless the headers are too.
    fn release_body(&mut self, network: &mut dyn Network, id: RequestId) {
        let Some(attempt) = self.attempts.get_mut(&id).filter(|it| !matches!(it.reply, ReplyState::HeadHeld(_))) else {
            return;
        };
        network.send_body(attempt.call, &attempt.held);
        attempt.held.clear();
        if matches!(attempt.reply, ReplyState::Ending) {
            self.end(network, id, Origin::Upstream, |network, call| network.close(call, true));
        }
    }

    /// The gate marks a reply for the front hop to drop, and the rendered configuration marks a broken connection.
    fn is_repeated(&self, id: RequestId, head: &Head, origin: Origin) -> bool {
        let is_marked =
            |it: &Attempt| head.get("x-weirgate-again").is_some() || it.is_enforced && origin == Origin::Reset;
        self.has_front && self.attempts.get(&id).is_some_and(|it| it.number < MAX_ATTEMPTS && is_marked(it))
    }

    /// Ends an attempt with a whole reply.
    fn answer(&mut self, network: &mut dyn Network, id: RequestId, head: Head, body: &[u8], origin: Origin) {
        if !self.is_repeated(id, &head, origin) {
            self.end(network, id, origin, |network, call| {
                network.send_head(call, head);
                network.send_body(call, body);
                network.close(call, true);
            });
        } else if let Some(failed) = self.end(network, id, origin, |_, _| ()) {
            let (number, reply) = (failed.number + 1, ReplyState::Awaited);
            self.begin(network, Attempt { number, reply, is_enforced: false, held: Vec::new(), ..failed });
        }
    }

    /// Both connections are done with before the gate hears of it, as in Envoy.
    fn end(
        &mut self,
        network: &mut dyn Network,
        id: RequestId,
        origin: Origin,
        tell_caller: impl FnOnce(&mut dyn Network, usize),
    ) -> Option<Attempt> {
        let attempt = self.attempts.remove(&id)?;
        network.disconnect(attempt.call);
        tell_caller(network, attempt.call);
        if let Some(record) = self.gate.on_end(id, &|| origin) {
            network.log(attempt.call, record);
        }
        Some(attempt)
    }
}
