//! An attempt that has been sent to its pool.

use weirgate_core::health::Outcome;
use weirgate_core::policy::Class;
use weirgate_core::protocol::reply::{Relay, RelayTerms, Seen, Watch};
use weirgate_core::protocol::{ApiError, Vendor};
use weirgate_core::request::{Attempt, Call, Decision, HeaderEdit, History, SentAttempt, Summary};
use weirgate_core::{Duration, Instant, Reason, Refusal};

/// A plain reply shows nothing until it is whole, so its silence may last this much longer for each token of its cap.
const SLOWEST_TOKEN: Duration = Duration::from_millis(100);
/// Envoy stops reading a reply that its caller does not read, and does not tell the filter. The buffers between the
/// two hold at least this much.
const LEAST_BUFFERED_BYTES: usize = 64 << 10;

pub struct InFlight {
    pub call: Box<Call>,
    pub attempt: Attempt,
    pub sent: Instant,
    /// Set if it is only observed: what the policy would have done, as far as that is known yet.
    pub would: Option<Decision>,
    pub upstream: Upstream,
    pub reply: ReplySoFar,
    pub owed: Owed,
    pub retry: Retry,
    /// The gate asked for a usage event that the caller did not.
    pub hides_usage: bool,
}

pub enum Upstream {
    AwaitingHeaders,
    /// So that the reply can still be replaced.
    HeadersHeld(HeldHeaders),
    Streaming,
    /// The pool has sent its last byte.
    Complete,
    Stopped(Stop),
}

pub struct HeldHeaders {
    pub edit: HeaderEdit,
    /// They go with the next piece after this time.
    pub until: Instant,
    /// They go at that time even if no piece comes.
    pub is_timed: bool,
}

/// Why a request ends without the pool's own answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// By the gate, before the reply began.
    Refused(Reason),
    /// By the gate, after it began.
    Cut(Reason),
    /// Envoy could not connect.
    Unreachable,
    /// The connection broke before the reply began.
    Broken,
    /// By another filter, or by one of Envoy's own limits.
    Intercepted,
}

#[derive(Default)]
pub struct ReplySoFar {
    /// Set once the headers have come.
    pub watch: Option<Watch>,
    /// Set until then, if its request was changed for its pool.
    pub relay_terms: Option<Box<RelayTerms>>,
    /// Set after that, if it is rewritten for the caller.
    pub relay: Option<Box<Relay>>,
    /// Set if the pool itself has answered.
    pub status: Option<u16>,
    /// From the headers of an error.
    pub retry_after: Option<Duration>,
    /// How long that took to come.
    pub first_output: Option<Duration>,
    /// When the pool last sent output or another sign of work, and when it last sent anything.
    pub last_progress: Instant,
    pub last_byte: Instant,
    pub bytes: usize,
    /// Each piece is held for a moment, so that an event can be added.
    pub holds_pieces: bool,
}

impl ReplySoFar {
    /// Whether an event of the gate's own could follow what the caller has been sent.
    pub fn takes_event(&self) -> bool {
        match &self.relay {
            Some(relay) => relay.streams() && !relay.has_failed(),
            None => self.watch.as_ref().is_some_and(|watch| watch.event_break().is_some()),
        }
    }

    /// What makes the caller's SDK raise, if the reply `takes_event`.
    pub fn error_event(&self, vendor: &Vendor, refusal: &Refusal) -> Option<Vec<u8>> {
        let error = self.takes_event().then(|| ApiError::in_stream(refusal))?;
        match &self.relay {
            Some(relay) => Some(relay.error_event(&error)),
            None => Some([self.watch.as_ref()?.event_break()?.as_bytes(), &vendor.error_event(&error)].concat()),
        }
    }
}

/// What the ledger has yet to be told of the attempt.
#[derive(Default)]
pub struct Owed {
    /// That the probe has passed.
    pub proof: bool,
    /// When its first output came, for the pool's ladder. With the time at which that is overdue, if it can be.
    pub timing: Option<Option<Instant>>,
    /// Any pause that follows from its error.
    pub pause: bool,
    /// These two are owed to the table of conversations: the id of its response, and all that its end shows.
    pub response: bool,
    pub conversation: bool,
}

pub enum Retry {
    /// It has not failed, or its caller had output before it did.
    NotConsidered,
    Declined,
    Planned(Box<History>),
}

impl InFlight {
    pub fn is_observed(&self) -> bool {
        self.would.is_some()
    }

    pub fn seen(&self) -> Option<&Seen> {
        self.reply.watch.as_ref().map(Watch::seen)
    }

    pub fn stop(&self) -> Option<Stop> {
        if let Upstream::Stopped(stop) = self.upstream { Some(stop) } else { None }
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.upstream, Upstream::Complete)
    }

    pub fn held_headers(&self) -> Option<&HeldHeaders> {
        if let Upstream::HeadersHeld(held) = &self.upstream { Some(held) } else { None }
    }

    pub fn next_attempt(&self) -> Option<&History> {
        if let Retry::Planned(history) = &self.retry { Some(history) } else { None }
    }

    pub fn has_failed_unseen(&self) -> bool {
        !matches!(self.retry, Retry::NotConsidered)
    }

    /// When it must next be looked at, unless it has been stopped.
    pub fn due(&self, class: &Class) -> Instant {
        let silent_at = self.silence_limit(class).map(|(at, _)| at);
        let held_until = self.held_headers().filter(|held| held.is_timed).map(|held| held.until);
        [silent_at, self.owed.timing.flatten(), held_until]
            .into_iter()
            .flatten()
            .fold(self.call.deadline(), Instant::min)
    }

    /// When the pool will have been silent for too long, and for how long that is.
    pub fn silence_limit(&self, class: &Class) -> Option<(Instant, Duration)> {
        let (reply, is_finished) = (&self.reply, self.seen().is_some_and(|seen| seen.is_finished));
        let timeout = if reply.first_output.is_some() { class.stall_timeout } else { class.first_output_timeout };
        // The built-in limit knows nothing of the workload, so any byte is a sign of life to it.
        let (since, mut allowed) = match timeout.filter(|_| !is_finished) {
            Some(timeout) => (reply.last_progress, timeout),
            None => (reply.last_byte, class.idle_timeout?),
        };
        if reply.first_output.is_none() && !self.call.streams() {
            allowed += SLOWEST_TOKEN * self.attempt.cap.or(self.call.body.cap())?;
        }
        Some((since + allowed, allowed))
    }

    /// Whether a silence could be the caller's doing.
    pub fn may_be_unread(&self) -> bool {
        self.reply.bytes >= LEAST_BUFFERED_BYTES && self.held_headers().is_none()
    }

    /// `outcome` is set once it has ended.
    pub fn summary(&self, outcome: Option<Outcome>) -> Summary {
        let (actions, Attempt { route, reduction, .. }) = (self.attempt.actions(), &self.attempt);
        let decision = match self.stop().filter(|_| !self.is_observed()) {
            Some(Stop::Refused(reason)) => Decision::refused(reason),
            Some(Stop::Unreachable | Stop::Broken) => Decision::refused(Reason::RouteUnavailable),
            Some(Stop::Cut(reason)) if !self.seen().is_some_and(|seen| seen.is_finished) => {
                Decision { actions, reason: Some(reason) }
            }
            Some(Stop::Cut(_) | Stop::Intercepted) | None => actions.into(),
        };
        let (route, first_output) = (route.clone(), self.reply.first_output);
        let sent = SentAttempt {
            route,
            pool_reason: self.attempt.pool_reason,
            reduction: *reduction,
            dropped: self.attempt.dropped.clone(),
            at: self.sent,
            first_output,
            outcome,
        };
        Summary { would: self.would, ..Summary::sent(&self.call, decision, sent) }
    }
}
