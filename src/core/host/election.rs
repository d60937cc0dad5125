//! Chooses one worker of an Envoy for a role.

use serde::{Deserialize, Serialize};

use crate::{Duration, Instant};

/// The worker that has the role, and when it last said so. It is kept in a shared cell.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaderLock(Option<(u64, Instant)>);

impl LeaderLock {
    /// Takes or renews the lock, or gives it up if the worker is not willing. Returns whether it has the lock now.
    /// Another worker's lock is free after `timeout` with no renewal.
    pub fn contend(&mut self, worker: u64, is_willing: bool, timeout: Duration, now: Instant) -> bool {
        let is_free = self.0.is_none_or(|(holder, renewed)| holder == worker || now >= renewed + timeout);
        if is_free {
            self.0 = is_willing.then_some((worker, now));
        }
        is_free && is_willing
    }
}
