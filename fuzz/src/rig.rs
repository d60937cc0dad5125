//! One worker on a fake clock, and what it sends to callers and providers.

use std::collections::BTreeMap;
use std::rc::Rc;

use http::HeaderValue;
use serde_json::Value;
use weirgate::gate::Settings;
use weirgate::sim::{Forwarded, Head, MemoryHost, Network, Proxy};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_core::policy::Policy;
use weirgate_core::{Duration, HeaderList, RequestId};

use crate::message::Message;

/// 2026-03-10T12:10Z.
const START_UNIX_MS: u64 = 1_773_144_600_000;

thread_local! {
    static POLICY: PolicyFile = PolicyFile::parse(include_bytes!("policy.yaml")).unwrap();
}

/// Has every feature that needs neither etcd nor a store.
pub fn usual_policy() -> PolicyFile {
    POLICY.with(PolicyFile::clone)
}

pub fn new_host() -> Rc<MemoryHost> {
    Rc::new(MemoryHost::starting_at(START_UNIX_MS))
}

/// What has become of one call.
#[derive(Default)]
pub struct Exchange {
    /// Its attempt at a provider, with the body that was sent.
    pub sent: Option<(RequestId, Vec<u8>)>,
    pub head: Option<Head>,
    pub body: Vec<u8>,
    pub record: Option<Value>,
}

#[derive(Default)]
pub struct Exchanges(pub BTreeMap<usize, Exchange>);

pub struct Rig {
    pub proxy: Proxy,
    pub host: Rc<MemoryHost>,
    pub calls: Exchanges,
}

impl Rig {
    pub fn new(policy: &Policy, host: Rc<MemoryHost>, seed: u64) -> Rig {
        let settings = Settings { seed, ..Settings::default() };
        let proxy = Proxy::new(host.clone(), policy.clone(), settings, &|_| Some("secret".into()));
        Rig {
            proxy: proxy.expect("a valid policy starts once its variables are set"),
            host,
            calls: Exchanges::default(),
        }
    }

    pub fn usual() -> Rig {
        POLICY.with(|file| Rig::new(file.policy(), new_host(), 1))
    }

    /// Unless Envoy would not let it in.
    pub fn send(&mut self, call: usize, request: &Message) {
        if let Some(headers) = request.request_headers() {
            self.proxy.on_request(&mut self.calls, call, headers, request.body.to_vec());
        }
    }

    /// Answers it, if it is at a provider.
    pub fn reply(&mut self, call: usize, head: Head, body: &[u8], piece_size: usize) {
        let Some((id, _)) = self.calls.of(call).sent.take() else { return };
        self.proxy.on_head(&mut self.calls, id, head);
        for (piece, is_last) in body.chunks(piece_size).map(|piece| (piece, false)).chain([(&[][..], true)]) {
            self.proxy.on_piece(&mut self.calls, id, piece, is_last);
        }
        self.poll_after(Duration::ZERO);
    }

    pub fn hang_up(&mut self, call: usize) {
        self.proxy.on_hang_up(&mut self.calls, call);
    }

    pub fn poll_after(&mut self, pause: Duration) {
        self.host.time.update(|now| now + pause);
        self.proxy.poll(&mut self.calls);
    }
}

impl Exchanges {
    pub fn of(&mut self, call: usize) -> &mut Exchange {
        self.0.entry(call).or_default()
    }
}

impl Network for Exchanges {
    fn forward(&mut self, call: usize, id: RequestId, request: Forwarded) {
        check_headers(&request.headers.set);
        self.of(call).sent = Some((id, request.body));
    }

    fn disconnect(&mut self, call: usize) {
        self.of(call).sent = None;
    }

    fn send_head(&mut self, call: usize, head: Head) {
        check_headers(&head.headers);
        assert!(self.of(call).head.replace(head).is_none(), "a call has one reply");
    }

    fn send_body(&mut self, call: usize, piece: &[u8]) {
        self.of(call).body.extend(piece);
    }

    fn close(&mut self, _: usize, _: bool) {}

    fn log(&mut self, call: usize, record: String) {
        assert!(!record.contains(['\n', '\r']), "a record is one line");
        self.of(call).record = Some(serde_json::from_str(&record).expect("a record is JSON"));
    }
}

fn check_headers(headers: &HeaderList) {
    for (name, value) in headers {
        assert!(HeaderValue::from_bytes(value.as_bytes()).is_ok(), "{name} is set to {value:?}");
    }
}
