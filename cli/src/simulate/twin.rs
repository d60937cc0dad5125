//! First come, first served: what stock Envoy's circuit breaker does in a drill.

use std::collections::{BTreeMap, HashMap};

use weirgate::sim::Head;

use super::reply_stream::Part;
use super::world::{self, Gateway, Script, World};
use crate::traffic::{Record, Stop};

/// Each pool's queue has this many `places`.
pub fn play(script: Script, places: usize) -> Record {
    let pool_queues =
        script.providers.iter().map(|provider| PoolQueue { free: provider.slots, queue: BTreeMap::new() });
    world::play(script, &mut Twin { places, pool_queues: pool_queues.collect(), open: HashMap::new(), serial: 0 })
}

struct Twin {
    places: usize,
    /// One for each pool.
    pool_queues: Vec<PoolQueue>,
    open: HashMap<usize, Request>,
    serial: u64,
}

struct PoolQueue {
    free: usize,
    /// Calls, by their serial numbers.
    queue: BTreeMap<u64, usize>,
}

struct Request {
    pool: usize,
    serial: u64,
    has_head: bool,
}

impl Gateway for Twin {
    fn on_request(&mut self, world: &mut World, call: usize) {
        let pool = world.call(call).blind_pool(world.earlier_tries(call));
        let pool_queue = &mut self.pool_queues[pool];
        if pool_queue.free == 0 && pool_queue.queue.len() >= self.places {
            world.pass_head(call, &Head::unavailable());
            return world.close(call, Stop::Closed);
        }
        self.serial += 1;
        pool_queue.queue.insert(self.serial, call);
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

impl Twin {
    fn leave(&mut self, world: &mut World, call: usize) {
        let Some(Request { pool, serial, .. }) = self.open.remove(&call) else { return };
        let pool_queue = &mut self.pool_queues[pool];
        pool_queue.free += usize::from(pool_queue.queue.remove(&serial).is_none());
        self.serve(world, pool);
    }

    fn serve(&mut self, world: &mut World, pool: usize) {
        let pool_queue = &mut self.pool_queues[pool];
        while pool_queue.free > 0
            && let Some((_, call)) = pool_queue.queue.pop_first()
        {
            pool_queue.free -= 1;
            let caller = world.call(call).caller.clone();
            world.connect(call, pool, &caller.model, caller.max_tokens, false);
        }
    }
}
