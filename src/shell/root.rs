//! One loaded policy on one thread. Envoy makes a new root for each change of configuration.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{BufferType, ContextType, MapType};
use weirgate_core::Memory;
use weirgate_core::host::{Fetched, Host};
use weirgate_core::policy::spend::SERVE_TOKEN;
use weirgate_core::telemetry::Event;

use super::envoy::Envoy;
use super::stream::Stream;
use super::worker::Worker;
use super::{abi, origin};
use crate::gate::{Front, Gate, Settings};

/// The `root_id` with which a configuration vouches that only a front hop can reach the filter.
const BEHIND_FRONT: &[u8] = b"behind-front";

thread_local! {
    static FRONT: Front = Front::default();
    static MEMORY: Memory = Memory::default();
}

pub struct Root {
    id: u32,
    host: Rc<Envoy>,
    worker: Option<Rc<RefCell<Worker>>>,
    /// Envoy is done with it, and waits for its own calls to end.
    is_retired: bool,
}

impl Root {
    pub fn new(id: u32) -> Root {
        Root { id, host: Rc::default(), worker: None, is_retired: false }
    }

    fn poll(&mut self, is_tick: bool) {
        if let Some(worker) = &self.worker {
            worker.borrow_mut().poll(self.id, is_tick);
            if self.is_retired && self.on_done() {
                _ = hostcalls::done();
            }
        }
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, id: u32, header_count: usize, size: usize, _: usize) {
        let read = || {
            let headers = abi::headers(MapType::HttpCallResponseHeaders);
            let reply =
                Fetched { headers, body: abi::read(BufferType::HttpCallResponseBody, 0, size), ..Fetched::default() };
            Fetched { origin: origin::of_fetch(reply.status(), &reply.body), ..reply }
        };
        if let Some(worker) = &self.worker {
            worker.borrow_mut().gate.on_fetched(id, if header_count > 0 { read() } else { Fetched::default() });
        }
        self.poll(false);
    }

    fn on_done(&mut self) -> bool {
        self.is_retired = true;
        if let Some(worker) = self.worker.take_if(|worker| worker.borrow_mut().gate.retire()) {
            worker.borrow_mut().gate.close();
            self.host.counters.borrow_mut().flush();
            // Envoy would keep the timer of a root that is gone, for as long as the VM lives.
            _ = hostcalls::set_tick_period(Duration::ZERO);
        }
        self.worker.is_none()
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        let name = abi::text_property(&["plugin_name"]).unwrap_or_default();
        let is_behind_front = abi::property(&["plugin_root_id"]).is_some_and(|id| id == BEHIND_FRONT);
        let settings = Settings {
            name: name.clone(),
            seed: RandomState::new().hash_one(self.id),
            secret: RandomState::new().hash_one("secret"),
            node: abi::text_property(&["xds", "node", "id"]),
            front: is_behind_front.then(|| FRONT.with(Front::clone)),
            memory: MEMORY.with(Memory::clone),
        };
        let variable = |name: &str| std::env::var(name).ok();
        let gate = weirgate_config::from_configuration(&abi::read(BufferType::PluginConfiguration, 0, size))
            .and_then(|policy| policy.with_spend_kept(variable(SERVE_TOKEN).is_some()))
            .and_then(|policy| Gate::new(self.host.clone(), policy, settings, &variable));
        // Envoy's own error does not say why.
        let gate = gate.inspect_err(|error| {
            log::error!("weirgate: the policy is rejected: {error}");
            let (host, why) = (&self.host, error.to_string());
            let event =
                Event { event: "policy_rejected", who: Some("configuration"), why: Some(&why), ..Event::default() };
            host.audit(&event.line(&name, host.unix_ms()));
        });
        self.worker = gate.ok().map(|gate| Rc::new(RefCell::new(Worker::new(gate))));
        self.worker.is_some()
    }

    fn on_tick(&mut self) {
        self.host.counters.borrow_mut().flush();
        self.poll(true);
    }

    fn on_queue_ready(&mut self, queue: u32) {
        // There is a callback for each wake-up, but one poll serves all that have come.
        let wake_ups = std::iter::from_fn(|| hostcalls::dequeue_shared_queue(queue).ok().flatten()).count();
        let has_flushed = || self.worker.as_ref().is_some_and(|worker| worker.borrow_mut().only_flush());
        if wake_ups > 1 || wake_ups == 1 && !has_flushed() {
            self.poll(false);
        }
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream::new(id.into(), self.worker.clone()?)))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}
