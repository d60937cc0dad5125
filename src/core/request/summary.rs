//! What has become of a call. Its response headers, its metrics and its record are all made from this.

use super::call::Call;
use super::decision::Decision;
use super::history::Charge;
use crate::admission::PoolReason;
use crate::health::Outcome;
use crate::routing::{Reduction, Route};
use crate::translate::Dropped;
use crate::{Duration, Instant};

#[derive(Clone)]
pub struct Summary {
    pub decision: Decision,
    /// Set if it is only observed: what the policy would have done.
    pub would: Option<Decision>,
    /// Those that were sent.
    pub attempts: u32,
    /// In all its queues.
    pub waited: Duration,
    pub charge: Charge,
    /// Its last attempt, if that was sent.
    pub sent: Option<SentAttempt>,
}

#[derive(Clone)]
pub struct SentAttempt {
    pub route: Route,
    pub pool_reason: PoolReason,
    pub reduction: Reduction,
    pub dropped: Dropped,
    pub at: Instant,
    /// How long that took to come.
    pub first_output: Option<Duration>,
    /// `None` while it is in flight.
    pub outcome: Option<Outcome>,
}

impl Summary {
    /// For a call whose present attempt was not sent.
    pub fn unsent(call: &Call, decision: impl Into<Decision>, now: Instant) -> Summary {
        Summary {
            decision: decision.into(),
            would: None,
            attempts: call.history.attempts(),
            waited: call.waited_by(now),
            charge: call.history.charge,
            sent: None,
        }
    }

    pub fn sent(call: &Call, decision: impl Into<Decision>, sent: SentAttempt) -> Summary {
        let before = Summary::unsent(call, decision, sent.at);
        Summary { attempts: before.attempts + 1, sent: Some(sent), ..before }
    }

    /// Where it was sent last, or else where it asked to go.
    pub fn route<'a>(&'a self, call: &'a Call) -> &'a Route {
        self.sent.as_ref().map_or(&call.primary, |sent| &sent.route)
    }

    /// The same, but never a fallback.
    pub fn own_route<'a>(&'a self, call: &'a Call) -> &'a Route {
        Some(self.route(call)).filter(|route| !route.is_fallback).unwrap_or(&call.primary)
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.sent.as_ref()?.outcome
    }

    pub fn is_reduced(&self) -> bool {
        self.sent.as_ref().is_some_and(|sent| !sent.reduction.is_none())
    }
}
