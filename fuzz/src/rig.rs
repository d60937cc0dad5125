//! One worker's gate on a fake clock, treated as the shell treats it.

use std::rc::Rc;

use http::HeaderValue;
use serde_json::Value;
use weirgate::Policy;
use weirgate::unstable::{Action, Gate, HeaderEdit, Headers, Micros, Reply, ReplyStart, RequestId};
use weirgate_cli::policy_file::PolicyFile;

use crate::envoy::{Envoy, Machine};
use crate::message::Message;

thread_local! {
    static POLICY: PolicyFile = PolicyFile::parse(include_bytes!("policy.yaml")).unwrap();
}

/// Has every feature that needs neither etcd nor a store.
pub fn usual_policy() -> PolicyFile {
    POLICY.with(PolicyFile::clone)
}

pub struct Rig {
    pub gate: Gate<Envoy>,
    pub machine: Rc<Machine>,
}

impl Rig {
    pub fn new(policy: &Policy, machine: Rc<Machine>, seed: u64) -> Rig {
        let gate = Gate::new(Envoy(machine.clone()), "fuzz", policy.clone(), |_| Some("secret".into()), seed);
        Rig { gate: gate.expect("a valid policy starts once its variables are set"), machine }
    }

    pub fn usual() -> Rig {
        POLICY.with(|file| Rig::new(file.policy(), Rc::default(), 1))
    }

    /// `None` while it waits, and for what Envoy would not let in.
    pub fn send(&mut self, id: RequestId, request: &Message) -> Option<Action> {
        let gate = &mut self.gate;
        let action = gate.on_request_headers(id, request.request_headers()?, |_| None);
        let action = action.or_else(|| gate.on_request_size(id, request.body.len()));
        action.or_else(|| gate.on_request_body(id, request.body)).inspect(check_action)
    }

    /// Returns the body that the caller gets.
    pub fn reply(&mut self, id: RequestId, headers: &Headers, body: &[u8], piece_size: usize) -> Vec<u8> {
        match self.gate.on_response_headers(id, headers, via_upstream) {
            Some(ReplyStart::Pass(edit)) => check_headers(&edit),
            Some(ReplyStart::Replace(reply)) => return reply.body.into(),
            Some(ReplyStart::Hold) | None => {}
        }
        let mut passed = Vec::new();
        for (piece, is_last) in body.chunks(piece_size).map(|piece| (piece, false)).chain([(&[][..], true)]) {
            let verdict = self.gate.on_response_body(id, piece, is_last);
            verdict.start.inspect(check_headers);
            passed.extend(verdict.replacement.as_deref().unwrap_or(piece));
        }
        passed
    }

    /// Returns its decision record.
    pub fn end(&mut self, id: RequestId) -> Option<Value> {
        let record = self.gate.on_end(id, via_upstream)?;
        assert!(!record.contains(['\n', '\r']), "a record is one line");
        Some(serde_json::from_str(&record).expect("a record is JSON"))
    }

    pub fn poll_after(&mut self, pause: Micros) -> Vec<(RequestId, Action)> {
        self.machine.time.set(self.machine.time.get() + pause);
        let actions = self.gate.poll();
        actions.iter().for_each(|(_, action)| check_action(action));
        actions
    }
}

fn via_upstream() -> String {
    "via_upstream".into()
}

fn check_action(action: &Action) {
    match action {
        Action::Forward { headers, .. } | Action::Release(headers) => check_headers(headers),
        Action::Reply(Reply { headers, .. }) => check_headers(&HeaderEdit { set: headers.clone(), remove: Vec::new() }),
        Action::Flush(_) | Action::Reset => {}
    }
}

fn check_headers(edit: &HeaderEdit) {
    for (name, value) in &edit.set {
        assert!(HeaderValue::from_bytes(value.as_bytes()).is_ok(), "{name} is set to {value:?}");
    }
}
