//! The front hop, which sends a request again when its reply is marked. Each attempt is a new request
//! to the gate, on the same worker.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::action::Reply;
use super::decision::Charge;
use super::retrying::Tries;
use crate::clock::{Micros, SECOND};
use crate::headers::Headers;
use crate::id::Id;

/// On a reply. The front removes it.
pub(super) const AGAIN: &str = "x-weirgate-again";
/// The front overwrites these on every request.
const REQUEST: &str = "x-weirgate-request";
const ATTEMPT: &str = "x-envoy-attempt-count";
/// The identity that the front has verified, since the caller's connection ends there.
const CALLER: &str = "x-weirgate-caller";

/// The next attempt comes within milliseconds, unless the caller has hung up.
const KEPT_FOR: Micros = 10 * SECOND;
const MAX_SEQUELS: usize = 65_536;

/// What the next attempt of a request meets.
pub(super) enum Sequel {
    Retry(Tries),
    /// Envoy marks a reply by itself when a connection breaks, so the gate can only say no afterwards.
    Refuse(Reply),
}

#[derive(Default)]
pub(super) struct Front {
    sequels: HashMap<Stamp, Sequel>,
    by_age: VecDeque<(Micros, Stamp)>,
}

/// Which attempt of which request this is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    request: Id,
    attempt: u32,
}

impl Stamp {
    pub fn of(headers: &Headers) -> Option<Stamp> {
        Some(Stamp { request: Id::of(headers.text(REQUEST)?), attempt: headers.text(ATTEMPT)?.parse().ok()? })
    }

    fn next(self) -> Stamp {
        Stamp { attempt: self.attempt.saturating_add(1), ..self }
    }

    pub fn is_first(self) -> bool {
        self.attempt <= 1
    }
}

pub(super) fn caller(headers: &Headers) -> Option<Vec<u8>> {
    // Envoy writes a dash for a value that it does not have.
    headers.get(CALLER).filter(|name| *name != b"-").map(Vec::from)
}

impl Front {
    pub fn expect(&mut self, after: Stamp, sequel: Sequel, now: Micros) {
        while let Some((_, old)) = {
            let is_full = self.by_age.len() >= MAX_SEQUELS;
            self.by_age.pop_front_if(|(since, _)| is_full || *since + KEPT_FOR < now)
        } {
            self.sequels.remove(&old);
        }
        let next = after.next();
        self.by_age.push_back((now, next));
        self.sequels.insert(next, sequel);
    }

    /// An attempt is charged when it ends, which is just after its sequel was planned.
    pub fn carry_over(&mut self, after: Stamp, charge: Charge) {
        if let Some(Sequel::Retry(tries)) = self.sequels.get_mut(&after.next()) {
            tries.charge = charge;
        }
    }

    pub fn take(&mut self, stamp: Stamp) -> Option<Sequel> {
        self.sequels.remove(&stamp)
    }
}
