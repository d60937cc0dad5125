//! The requests of one worker: the state of each, and when to look at it again.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use weirgate_core::host::{Fetched, PendingFetch};
use weirgate_core::policy::PoolIndex;
use weirgate_core::request::{Attempt, Call, Head, HeaderEdit};
use weirgate_core::{Headers, Held, Instant, RequestId};

use super::action::Action;
use super::in_flight::InFlight;
use super::upload::Upload;

pub enum State {
    Reading(Box<Head>, Upload),
    Early(EarlyRequest),
    /// For the status, until the list of the fleet's members has come.
    AwaitingRoster(Box<Head>),
    /// For a job's URL, until the store has answered.
    AwaitingJob(Box<Head>),
    FanningOut(Box<FanOut>),
    Parked(Box<Call>, Service),
    BackingOff(Box<Call>),
    Queued(Box<Call>, Attempt),
    InFlight(Box<InFlight>),
    /// The gate is done with it, and keeps only its record until Envoy is too.
    Done(Option<String>),
}

/// It has arrived whole, before the fleet's overrides did, and has not been looked at.
pub struct EarlyRequest {
    pub head: Box<Head>,
    pub body: Vec<u8>,
    pub _held: Held,
}

/// Who can park a call, in the order in which a call meets them.
#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    JobLookup,
    Cache,
    Batch,
    /// To store it as a job.
    Jobs,
}

/// A request with no body that is put to several pools at once.
pub struct FanOut {
    pub asker: Asker,
    /// Each pool, with the changes that the request needs there. Calls can start only in a poll.
    pub unsent: Vec<(PoolIndex, HeaderEdit)>,
    pub pending: Vec<(PoolIndex, PendingFetch)>,
    pub replies: Vec<(PoolIndex, Fetched)>,
    /// No call starts after this.
    pub gives_up_at: Instant,
}

/// The request that the pools are asked for.
pub enum Asker {
    Preflight(Box<Head>),
    Listing(Box<Head>),
    /// It is about a stored response.
    Response(Box<Head>),
    /// It goes on from one.
    Call(Box<Call>, Box<Headers>),
}

/// What one step did to a request.
pub struct Step {
    pub state: State,
    pub due: Option<Instant>,
    /// For the shell.
    pub action: Option<Action>,
}

impl Step {
    pub fn wait(state: State, due: impl Into<Option<Instant>>) -> Step {
        Step { state, due: due.into(), action: None }
    }

    pub fn finish(action: Action, record: Option<String>) -> Step {
        Step { state: State::Done(record), due: None, action: Some(action) }
    }
}

#[derive(Default)]
pub struct RequestTable {
    states: HashMap<RequestId, (State, Option<Instant>)>,
    timers: BTreeSet<(Instant, RequestId)>,
}

impl RequestTable {
    pub fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    pub fn get(&self, id: RequestId) -> Option<&State> {
        self.states.get(&id).map(|(state, _)| state)
    }

    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut State> {
        self.states.get_mut(&id).map(|(state, _)| state)
    }

    pub fn in_flight(&self, id: RequestId) -> Option<&InFlight> {
        let State::InFlight(flight) = self.get(id)? else { return None };
        Some(flight)
    }

    /// With when it was due.
    pub fn take(&mut self, id: RequestId) -> Option<(State, Option<Instant>)> {
        let (state, due) = self.states.remove(&id)?;
        if let Some(due) = due {
            self.timers.remove(&(due, id));
        }
        Some((state, due))
    }

    pub fn put(&mut self, id: RequestId, state: State, due: Option<Instant>) {
        self.timers.extend(due.map(|due| (due, id)));
        self.states.insert(id, (state, due));
    }

    /// Has the poll that is under way, or else the next, look at a request that is waiting for a call or a service.
    pub fn wake(&mut self, id: RequestId) {
        if matches!(self.get(id), Some(State::Parked(..) | State::AwaitingJob(_) | State::FanningOut(_)))
            && let Some((state, _)) = self.take(id)
        {
            self.put(id, state, Some(Instant::ZERO));
        }
    }

    /// Has every attempt looked at that has not been stopped.
    pub fn wake_running(&mut self) {
        let is_running = |id: &RequestId| self.in_flight(*id).is_some_and(|flight| flight.stop().is_none());
        for id in self.timers.iter().map(|(_, id)| *id).filter(is_running).collect::<Vec<_>>() {
            self.take(id).into_iter().for_each(|(state, _)| self.put(id, state, Some(Instant::ZERO)));
        }
    }

    pub fn first_due(&self) -> Option<(Instant, RequestId)> {
        self.timers.first().copied()
    }
}
