//! The front hop, which sends a request again when its reply is marked. Each attempt is a new request
//! to the gate, on the same worker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use hashbrown::HashMap;
use weirgate_core::request::{AttemptId, History, Reply};
use weirgate_core::{Duration, Headers, Id, Instant};

/// On a reply. The front removes it.
pub(super) const AGAIN: &str = "x-weirgate-again";
/// The front overwrites these on every request.
const REQUEST: &str = "x-weirgate-request";
const ATTEMPT: &str = "x-envoy-attempt-count";
/// The identity that the front has verified, since the caller's connection ends there.
const CALLER: &str = "x-weirgate-caller";

/// The next attempt comes within milliseconds, unless the caller has hung up.
const KEPT_FOR: Duration = Duration::from_secs(10);
const MAX_EXPECTED: usize = 65_536;

/// What the next attempt of a request meets.
pub(super) enum NextAttempt {
    Retry(History),
    /// Envoy marks a reply by itself when a connection breaks, so the gate can only say no afterwards.
    Refuse(Reply),
}

/// Its clones are one. A worker's filters share it, so that a retry finds its way across a reload.
#[derive(Clone, Default)]
pub struct Front(Rc<RefCell<Expected>>);

#[derive(Default)]
struct Expected {
    attempts: HashMap<AttemptId, NextAttempt>,
    by_age: VecDeque<(Instant, AttemptId)>,
}

pub(super) fn attempt_id(headers: &Headers) -> Option<AttemptId> {
    Some(AttemptId { request: Id::of(headers.text(REQUEST)?), number: headers.text(ATTEMPT)?.parse().ok()? })
}

fn following(attempt: AttemptId) -> AttemptId {
    AttemptId { number: attempt.number.saturating_add(1), ..attempt }
}

pub(super) fn caller(headers: &Headers) -> Option<Vec<u8>> {
    // Envoy writes a dash for a value that it does not have.
    headers.get(CALLER).filter(|name| *name != b"-").map(Vec::from)
}

impl Front {
    pub(super) fn expect(&self, after: AttemptId, next: NextAttempt, now: Instant) {
        let Expected { attempts, by_age } = &mut *self.0.borrow_mut();
        let is_full = by_age.len() >= MAX_EXPECTED;
        let outdated = by_age.partition_point(|(since, _)| *since + KEPT_FOR < now).max(is_full.into());
        for (_, old) in by_age.drain(..outdated) {
            attempts.remove(&old);
        }
        by_age.push_back((now, following(after)));
        attempts.insert(following(after), next);
    }

    pub(super) fn carry_over(&self, after: AttemptId, earlier: &History) {
        if let Some(NextAttempt::Retry(history)) = self.0.borrow_mut().attempts.get_mut(&following(after)) {
            history.carry_over(earlier);
        }
    }

    pub(super) fn take(&self, attempt: AttemptId) -> Option<NextAttempt> {
        self.0.borrow_mut().attempts.remove(&attempt)
    }
}
