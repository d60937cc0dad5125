//! The clusters that answer the gate's own calls.

use std::collections::HashMap;

use weirgate_core::host::{Fetch, FetchId, Fetched, Origin};

use super::{Event, Inner, World};
use crate::world::Micros;

/// Is given the time and a call, and says how long it takes to give which reply.
type Server = Box<dyn FnMut(Micros, &Fetch) -> (Micros, Fetched)>;

#[derive(Default)]
pub(super) struct Clusters {
    servers: HashMap<String, Server>,
    seen: Vec<(Micros, Fetch)>,
}

pub fn fetched(status: u16, body: impl Into<Vec<u8>>) -> Fetched {
    let headers = [(":status", status.to_string()), ("content-type", "application/json".into())];
    Fetched { headers: headers.into_iter().collect(), body: body.into(), origin: Origin::Upstream }
}

impl Inner {
    pub(super) fn start_fetch(&self, worker: usize, call: &Fetch) -> Option<FetchId> {
        let Clusters { servers, seen } = &mut *self.clusters.borrow_mut();
        let (took, reply) = servers.get_mut(&call.cluster)?(self.now(), call);
        let timeout = call.timeout.as_micros();
        let reply = if took > timeout { fetched(504, "upstream request timeout") } else { reply };
        seen.push((self.now(), call.clone()));
        *self.in_flight.borrow_mut().entry(call.cluster.clone()).or_default() += 1;
        let id = seen.len() as FetchId;
        self.schedule(took.min(timeout), worker, Event::Fetched(id, reply));
        Some(id)
    }

    pub(super) fn end_fetch(&self, id: FetchId) {
        let clusters = self.clusters.borrow();
        *self.in_flight.borrow_mut().get_mut(&clusters.seen[id as usize - 1].1.cluster).unwrap() -= 1;
    }
}

impl World {
    pub fn serve(&self, cluster: &str, server: impl FnMut(Micros, &Fetch) -> (Micros, Fetched) + 'static) {
        self.inner.clusters.borrow_mut().servers.insert(cluster.into(), Box::new(server));
    }

    /// Every call that the gates have made, with its time.
    pub fn fetches(&self) -> Vec<(Micros, Fetch)> {
        self.inner.clusters.borrow().seen.clone()
    }
}
