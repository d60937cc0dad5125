//! What a request keeps from one attempt to the next.

use std::rc::Rc;

use super::tags::{RequestName, Tags};
use crate::health::Outcome;
use crate::host::Clock;
use crate::{Duration, Headers, Id, Instant, Money, Usage};

/// OpenAI's and Anthropic's SDKs number their own retries in this header.
const SDK_RETRIES: &str = "x-stainless-retry-count";

/// Who sent an attempt to the gate, and so could send another.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Caller,
    FrontHop(AttemptId),
    /// It is a subrequest. The requests for which it runs are counted in its place.
    Gate,
}

/// Which attempt of which request this is, as the front hop numbers them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AttemptId {
    pub request: Id,
    /// From 1.
    pub number: u32,
}

/// What a request's attempts have used.
#[derive(Clone, Copy, Default)]
pub struct Charge {
    pub usage: Usage,
    pub cost: Money,
    pub is_estimate: bool,
}

impl std::ops::AddAssign for Charge {
    fn add_assign(&mut self, other: Charge) {
        (self.usage, self.cost) = (self.usage + other.usage, self.cost + other.cost);
        self.is_estimate |= other.is_estimate;
    }
}

/// An attempt that has ended.
#[derive(Clone, Copy)]
pub struct PastAttempt {
    pub pool: Id,
    pub outcome: Outcome,
    /// The pool's, if it answered.
    pub status: Option<u16>,
    pub sent: Instant,
    pub took: Duration,
}

#[derive(Clone)]
pub struct History {
    pub sender: Sender,
    pub arrived: Instant,
    pub arrived_unix_ms: u64,
    /// A random number that names the request.
    pub nonce: u64,
    /// How often the caller has sent it before.
    pub caller_retries: u32,
    /// The pool of each earlier attempt.
    pub failures: Vec<Id>,
    /// Those that rejected its translation, and would do so again.
    pub rejecters: Vec<Id>,
    /// In the queues of those attempts.
    pub waited: Duration,
    pub charge: Charge,
    pub not_before: Instant,
    pub ended: Vec<PastAttempt>,
    pub tags: Rc<Tags>,
}

impl History {
    /// For a request that arrives now.
    pub fn new(headers: &Headers, sender: Sender, clock: &Clock, nonce: u64) -> History {
        History {
            sender,
            arrived: clock.now(),
            arrived_unix_ms: clock.unix_ms(),
            nonce,
            caller_retries: headers.text(SDK_RETRIES).and_then(|count| count.parse::<u16>().ok()).unwrap_or(0).into(),
            failures: Vec::new(),
            rejecters: Vec::new(),
            waited: Duration::ZERO,
            charge: Charge::default(),
            not_before: Instant::ZERO,
            ended: Vec::new(),
            tags: Rc::new(Tags::of(headers)),
        }
    }

    pub fn name(&self) -> RequestName {
        RequestName { unix_ms: self.arrived_unix_ms, nonce: self.nonce }
    }

    /// An attempt is charged when it ends, which is just after the next was planned.
    pub fn carry_over(&mut self, earlier: &History) {
        (self.charge, self.ended) = (earlier.charge, earlier.ended.clone());
    }

    pub fn is_subrequest(&self) -> bool {
        self.sender == Sender::Gate
    }

    /// The gate's own earlier attempts.
    pub fn attempts(&self) -> u32 {
        self.failures.len() as u32
    }

    /// From 0 up to 1.
    pub fn random_draw(&self) -> f64 {
        f64::from(self.nonce as u32) / (f64::from(u32::MAX) + 1.0)
    }
}
