//! What a root and its streams share: the gate, its timer, and the carrying out of its actions.

use std::borrow::Cow;

use hashbrown::HashMap;
use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};
use weirgate_core::request::Reply;
use weirgate_core::{Duration, Headers, Instant, RequestId};

use super::{abi, headers};
use crate::gate::{Action, Gate};

pub struct Worker {
    pub gate: Gate,
    /// How many bytes of each reply Envoy is holding. It shows them again with the next piece.
    pub held: HashMap<RequestId, usize>,
    armed_for: Instant,
}

impl Worker {
    pub fn new(gate: Gate) -> Worker {
        let mut worker = Worker { gate, held: HashMap::new(), armed_for: Instant::NEVER };
        worker.arm();
        worker
    }

    /// A root has one timer, so it is set for whatever comes first.
    pub fn arm(&mut self) {
        let due = self.gate.next_poll();
        if due < self.armed_for {
            let delay = (due - abi::monotonic_time()).ceil_millis().max(1);
            _ = hostcalls::set_tick_period(Duration::from_millis(delay).into());
            self.armed_for = due;
        }
    }

    /// Only a root's callback may act on requests: a reply sent from another request's callback hangs that one.
    pub fn poll(&mut self, root: u32, is_tick: bool) {
        for (id, action) in self.gate.poll() {
            if !turn_to(id) {
                continue;
            }
            match action {
                Action::Flush(bytes) => self.flush(id, &bytes),
                Action::Release(edit) => {
                    headers::edit(MapType::HttpResponseHeaders, None, &edit);
                    self.held.remove(&id);
                    _ = hostcalls::resume_http_response();
                }
                action => {
                    if carry_out(action, None, &[]) {
                        _ = hostcalls::resume_http_request();
                    }
                }
            }
        }
        _ = hostcalls::set_effective_context(root);
        if is_tick {
            self.armed_for = Instant::NEVER;
        }
        self.arm();
    }

    /// Lets the held pieces go, if the worker was woken for nothing else. Returns whether it was.
    pub fn only_flush(&mut self) -> bool {
        let Some(held) = self.gate.take_unflushed() else { return false };
        held.into_iter().filter(|id| turn_to(*id)).for_each(|id| self.flush(id, &[]));
        self.arm();
        true
    }

    fn flush(&mut self, id: RequestId, bytes: &[u8]) {
        if !bytes.is_empty() {
            abi::append(BufferType::HttpResponseBody, bytes);
        }
        if self.held.remove(&id).is_some() || !bytes.is_empty() {
            _ = hostcalls::resume_http_response();
        }
    }
}

/// Makes it the request that calls to Envoy are about. Returns false if it has gone.
fn turn_to(id: RequestId) -> bool {
    u32::try_from(id).is_ok_and(|stream| hostcalls::set_effective_context(stream).is_ok())
}

/// Acts on the current request. `present` is a copy of its headers, and `at_hand` is one of its body or empty.
/// Returns whether it should now go on to the router.
pub fn carry_out(action: Action, present: Option<&Headers>, at_hand: &[u8]) -> bool {
    match action {
        Action::Forward { headers, body } => {
            headers::edit(MapType::HttpRequestHeaders, present, &headers);
            if !body.is_empty() {
                let read = || abi::read(BufferType::HttpRequestBody, 0, body.reach()).into();
                let start = at_hand.get(..body.reach()).map_or_else(read, Cow::Borrowed);
                abi::replace_start(BufferType::HttpRequestBody, start.len(), &body.apply(&start));
            }
            return true;
        }
        Action::Reply(reply) => send(&reply),
        Action::Reset => _ = hostcalls::reset_http_response(),
        Action::Release(_) | Action::Flush(_) => {}
    }
    false
}

pub fn send(reply: &Reply) {
    let headers = reply.headers.iter().map(|(name, value)| (&**name, value.as_str())).collect();
    _ = hostcalls::send_http_response(reply.status.into(), headers, Some(&reply.body));
}
