//! What a root and its streams share: the gate, its timer, and the carrying out of its actions.

use std::borrow::Cow;

use hashbrown::HashMap;
use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};
use weirgate_core::request::{HeaderEdit, Reply};
use weirgate_core::{Duration, Instant, RequestId};

use super::abi;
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
            if !u32::try_from(id).is_ok_and(|stream| hostcalls::set_effective_context(stream).is_ok()) {
                continue;
            }
            match action {
                Action::Flush(bytes) => self.flush(id, &bytes),
                Action::Release(edit) => {
                    edit_headers(MapType::HttpResponseHeaders, &edit);
                    self.held.remove(&id);
                    _ = hostcalls::resume_http_response();
                }
                action => {
                    if carry_out(action, &[]) {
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

    fn flush(&mut self, id: RequestId, bytes: &[u8]) {
        if !bytes.is_empty() {
            abi::append(BufferType::HttpResponseBody, bytes);
        }
        if self.held.remove(&id).is_some() || !bytes.is_empty() {
            _ = hostcalls::resume_http_response();
        }
    }
}

/// Acts on the current request, of whose body `at_hand` is a copy or empty. Returns whether it should now go on to the router.
pub fn carry_out(action: Action, at_hand: &[u8]) -> bool {
    match action {
        Action::Forward { headers, body } => {
            edit_headers(MapType::HttpRequestHeaders, &headers);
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

pub fn edit_headers(map: MapType, edit: &HeaderEdit) {
    let is_set = |name: &str| edit.set.iter().any(|(other, _)| other == name);
    edit.remove.iter().filter(|name| !is_set(name)).for_each(|name| abi::remove_header(map, name));
    edit.set.iter().for_each(|(name, value)| abi::set_header(map, name, value));
}

pub fn send(reply: &Reply) {
    let headers = reply.headers.iter().map(|(name, value)| (&**name, value.as_str())).collect();
    _ = hostcalls::send_http_response(reply.status.into(), headers, Some(&reply.body));
}
