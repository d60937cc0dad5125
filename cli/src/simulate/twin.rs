//! First come, first served: what stock Envoy's circuit breaker does in a drill.

use std::collections::{BTreeMap, HashMap};

use weirgate_core::policy::Policy;

use super::link::Part;
use super::world::{self, Gateway, Script, World};
use crate::traffic::{Record, Stop};
use weirgate::sim::Head;

/// Each pool's queue has this many `places`. `policy` says which pool has a call's model.
pub fn play(script: Script, policy: &Policy, places: usize) -> Record {
    let lanes = script.providers.iter().map(|provider| Lane { free: provider.slots, queue: BTreeMap::new() });
    world::play(script, &mut Twin { policy, places, lanes: lanes.collect(), open: HashMap::new(), serial: 0 })
}

struct Twin<'a> {
    policy: &'a Policy,
    places: usize,
    /// One for each pool.
    lanes: Vec<Lane>,
    open: HashMap<usize, Request>,
    serial: u64,
}

struct Lane {
    free: usize,
    /// Calls, by their serial numbers.
    queue: BTreeMap<u64, usize>,
}

struct Request {
    pool: usize,
    serial: u64,
    has_head: bool,
}

impl Gateway for Twin<'_> {
    fn on_request(&mut self, world: &mut World, call: usize) {
        let pool = self.policy.model_entry(&world.call(call).caller.model).map_or(0, |model| model.pool.into());
        let lane = &mut self.lanes[pool];
        if lane.free == 0 && lane.queue.len() >= self.places {
            world.pass_head(call, &Head::unavailable());
            return world.close(call, Stop::Closed);
        }
        self.serial += 1;
        lane.queue.insert(self.serial, call);
        self.open.insert(call, Request { pool, serial: self.serial, has_head: false });
        self.serve(world, pool);
    }

    fn on_reply(&mut self, world: &mut World, call: usize, part: Part) {
        let Some(request) = self.open.get_mut(&call) else { return };
        match part {
            Part::Head(head) => {
                request.has_head = true;
                return world.pass_head(call, &head);
            }
            Part::Piece(text) => return world.pass_piece(call, text.as_bytes()),
            Part::Last(text) => {
                world.pass_piece(call, text.as_bytes());
                world.close(call, Stop::Closed);
            }
            Part::Reset if request.has_head => world.close(call, Stop::Reset),
            Part::Reset => {
                world.pass_head(call, &Head::unavailable());
                world.close(call, Stop::Closed);
            }
        }
        self.leave(world, call);
    }

    fn on_hang_up(&mut self, world: &mut World, call: usize) {
        self.leave(world, call);
    }
}

impl Twin<'_> {
    fn leave(&mut self, world: &mut World, call: usize) {
        let Some(Request { pool, serial, .. }) = self.open.remove(&call) else { return };
        let lane = &mut self.lanes[pool];
        lane.free += usize::from(lane.queue.remove(&serial).is_none());
        self.serve(world, pool);
    }

    fn serve(&mut self, world: &mut World, pool: usize) {
        let lane = &mut self.lanes[pool];
        while lane.free > 0
            && let Some((_, call)) = lane.queue.pop_first()
        {
            lane.free -= 1;
            let caller = &world.call(call).caller;
            world.connect(call, pool, &caller.model, caller.max_tokens, false);
        }
    }
}
