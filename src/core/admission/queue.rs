//! One class in one group of pools: its waiters, its running requests and its share.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::claim::{Claim, TicketId};
use super::demand::Demand;
use super::flows::{Flows, Work};
use super::pool::Run;
use super::traffic::Traffic;
use crate::policy::ClassTerms;
use crate::{Duration, Id, Instant};

/// A share is a least, yet slots pass from one request to the next with gaps. So a class is given a little
/// more: this factor, but at most this much.
const SHARE_MARGIN: (f64, f64) = (1.15, 0.02);

#[derive(Debug, Serialize, Deserialize)]
pub struct Queue {
    pub class: Id,
    pub terms: ClassTerms,
    pub loaded_at: Instant,
    pub flows: Flows,
    /// The waiters that are in no flow for now, and until when.
    aside: BTreeMap<TicketId, Instant>,
    aside_by_time: BTreeSet<(Instant, TicketId)>,
    pub traffic: Traffic,
    pub active: u32,
    pub waiting_bytes: u64,
    pub waiting_demand: Demand,
    pub by_expiry: BTreeSet<(Instant, TicketId)>,
    pub by_arrival: BTreeSet<(Instant, TicketId)>,
    /// Requests that may be preempted, by their start, each with its pool.
    pub stoppable: BTreeSet<(Instant, TicketId, Id)>,
    /// Work that `min_share` has earned it by waiting, as of `credit_at`.
    credit: Work,
    credit_at: Instant,
}

impl Queue {
    pub fn new(class: Id, terms: ClassTerms, loaded_at: Instant) -> Queue {
        Queue {
            class,
            terms,
            loaded_at,
            flows: Flows::default(),
            aside: BTreeMap::new(),
            aside_by_time: BTreeSet::new(),
            traffic: Traffic::default(),
            active: 0,
            waiting_bytes: 0,
            waiting_demand: Demand::default(),
            by_expiry: BTreeSet::new(),
            by_arrival: BTreeSet::new(),
            stoppable: BTreeSet::new(),
            credit: 0.0,
            credit_at: Instant::ZERO,
        }
    }

    /// Its class with its terms, and when those were loaded.
    pub fn definition(&self) -> ((Id, ClassTerms), Instant) {
        ((self.class, self.terms), self.loaded_at)
    }

    /// Forgets its requests, and keeps what it has learned of their traffic.
    pub fn clear(&mut self) {
        *self =
            Queue { traffic: std::mem::take(&mut self.traffic), ..Queue::new(self.class, self.terms, self.loaded_at) };
    }

    /// An observed request is never stopped.
    pub fn is_preemptible(&self) -> bool {
        self.terms.preemptible && !self.terms.is_observed
    }

    pub fn add_running(&mut self, claim: &Claim, ticket: TicketId, run: &Run, is_stoppable: bool) {
        self.active += 1;
        self.flows.start(claim, run.work);
        if is_stoppable && !claim.is_subrequest && !run.is_preempted {
            self.stoppable.insert((run.since, ticket, claim.pool));
        }
    }

    pub fn waiting(&self) -> u32 {
        self.flows.waiting() + self.aside.len() as u32
    }

    pub fn set_aside(&mut self, claim: &Claim, ticket: TicketId, until: Instant) {
        self.flows.remove_waiter(claim, ticket);
        self.aside.insert(ticket, until);
        self.aside_by_time.insert((until, ticket));
    }

    /// The waiter that is due back first, and when.
    pub fn first_aside(&self) -> Option<(Instant, TicketId)> {
        self.aside_by_time.first().copied()
    }

    /// The last few to arrive of those that are set aside.
    pub fn newest_aside(&self) -> impl Iterator<Item = TicketId> {
        self.aside.keys().rev().take(64).copied()
    }

    /// Does nothing for a waiter that is in its flow.
    pub fn bring_back(&mut self, claim: &Claim, ticket: TicketId) {
        if let Some(until) = self.aside.remove(&ticket) {
            self.aside_by_time.remove(&(until, ticket));
            self.flows.add_waiter(claim, ticket);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.active == 0 && self.waiting() == 0
    }

    pub fn min_share(&self) -> f64 {
        (self.terms.min_share * SHARE_MARGIN.0).min(self.terms.min_share + SHARE_MARGIN.1)
    }

    pub fn credit(&self, now: Instant) -> Work {
        let waited = if self.waiting() > 0 { now - self.credit_at } else { Duration::ZERO };
        self.credit + waited.as_micros_f64() * self.min_share()
    }

    /// `bound` keeps a long wait from buying a flood, and an episode of plenty from being paid back in famine.
    pub fn spend_credit(&mut self, work: Work, bound: Work, now: Instant) {
        (self.credit, self.credit_at) = ((self.credit(now) - work).min(bound).max(-bound), now);
    }

    /// A newcomer might find no place in it.
    pub fn is_nearly_full(&self) -> bool {
        self.waiting() >= self.terms.max_queue || self.waiting_bytes > self.terms.max_queued_bytes / 8 * 7
    }

    fn advance(&mut self, now: Instant) {
        self.spend_credit(0.0, Work::INFINITY, now);
        self.traffic.advance(self.waiting() > 0, now);
    }

    pub fn add_waiter(&mut self, claim: &Claim, ticket: TicketId, now: Instant) {
        self.advance(now);
        self.flows.add_waiter(claim, ticket);
        self.by_expiry.insert((claim.start_by, ticket));
        self.by_arrival.insert((claim.arrived, ticket));
        self.waiting_bytes += u64::from(claim.bytes);
        self.waiting_demand = self.waiting_demand + Demand::of(claim.tokens);
    }

    pub fn remove_waiter(&mut self, claim: &Claim, ticket: TicketId, now: Instant) {
        self.advance(now);
        self.flows.remove_waiter(claim, ticket);
        self.by_expiry.remove(&(claim.start_by, ticket));
        self.by_arrival.remove(&(claim.arrived, ticket));
        self.waiting_bytes = self.waiting_bytes.saturating_sub(claim.bytes.into());
        self.waiting_demand = self.waiting_demand - Demand::of(claim.tokens);
    }
}
