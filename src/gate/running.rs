//! A request at its pool. It is cut if its deadline passes, its pool falls silent or it is preempted.

use super::action::{Action, HeaderEdit, Reply};
use super::call::{Attempt, Call};
use super::recording::Recording;
use super::{Gate, Stage, Step};
use crate::admission::Standing;
use crate::admission::fact::{Fact, TicketId};
use crate::books::RequestId;
use crate::clock::{MILLISECOND, Micros, readable};
use crate::decision::Decision;
use crate::health::{Availability, Timed};
use crate::host::Host;
use crate::policy::Class;
use crate::protocol::errors;
use crate::protocol::reply::{Seen, Watch};
use crate::refusal::{Reason, Refusal};

/// A reset that follows its error event at once can overtake it.
const RESET_DELAY: Micros = 5 * MILLISECOND;
/// For a failure at a pool that has not been shut.
const RETRY_AFTER_FAILURE: Micros = 500 * MILLISECOND;

#[derive(Default)]
pub(super) struct Flight {
    pub sent: Micros,
    /// Set if it is only observed: what the policy would have done, as far as that is known yet.
    pub would: Option<Decision>,
    pub hides_usage: bool,
    pub is_probe: bool,
    /// Set while the pool's ladder awaits this stream's first output: when that will be overdue.
    pub overdue_at: Option<Micros>,
    pub watch: Option<Watch>,
    pub recording: Option<Box<Recording>>,
    /// The response's headers, while they are held so that the reply can still be replaced.
    pub held_start: Option<HeldStart>,
    /// From `sent`.
    pub first_output: Option<Micros>,
    /// When the pool last sent output or another sign of work, and when it last sent anything.
    pub last_progress: Option<Micros>,
    pub last_byte: Micros,
    pub bytes: usize,
    /// From the headers of an error.
    pub retry_after: Option<Micros>,
    /// The ledger knows of any pause that follows from its error.
    pub has_reported_pause: bool,
    /// The pool has sent its last byte.
    pub is_complete: bool,
    /// Each piece is held for a moment, so that an event can be added.
    pub is_holding: bool,
    pub stop: Option<Stop>,
    /// It failed before the caller got any output.
    pub has_failed_unseen: bool,
    /// When the next attempt may start, if one follows.
    pub retried_at: Option<Micros>,
}

pub(super) struct HeldStart {
    pub headers: HeaderEdit,
    /// They go with the next piece after this time.
    pub until: Micros,
    /// They go at that time even if no piece comes.
    pub is_timed: bool,
}

/// Why a request ends without the pool's own answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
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

impl Flight {
    pub fn is_observed(&self) -> bool {
        self.would.is_some()
    }

    pub fn seen(&self) -> Option<&Seen> {
        self.watch.as_ref().map(Watch::seen)
    }

    /// When it must next be looked at, unless it has been stopped.
    pub fn due(&self, class: &Class, call: &Call, attempt: &Attempt) -> Micros {
        let silent_at = self.silence_limit(class, call, attempt).map(|(at, _)| at);
        let held_until = self.held_start.as_ref().filter(|held| held.is_timed).map(|held| held.until);
        silent_at.into_iter().chain(self.overdue_at).chain(held_until).fold(call.deadline(), Micros::min)
    }
}

impl<H: Host> Gate<H> {
    pub(super) fn report(&mut self, id: RequestId, fact: impl Fn(TicketId) -> Fact) {
        self.books.read_clock();
        let written = self.books.report(id, fact);
        self.note(written);
        self.follow_up();
    }

    pub(super) fn pause_after_failure(&self, call: &Call, attempt: &Attempt) -> Micros {
        let (now, applicant) = (self.books.now(), call.applicant(&self.policy, &attempt.route));
        match self.books.ledger().availability(attempt.route.pool(&self.policy).id, applicant, now) {
            Availability::Resting { until } | Availability::Shut { until, .. } => until - now,
            Availability::Usable | Availability::Rationed | Availability::LastResort => RETRY_AFTER_FAILURE,
        }
    }

    /// The slot stays held until Envoy reports the end, since only then has the pool been told to stop.
    pub(super) fn revisit_running(
        &mut self,
        id: RequestId,
        mut call: Box<Call>,
        attempt: Attempt,
        mut flight: Box<Flight>,
    ) -> Step {
        let now = self.books.now();
        if flight.overdue_at.take_if(|at| now >= *at).is_some() && flight.stop.is_none() && !flight.has_failed_unseen {
            self.report(id, |ticket| Fact::Timed(ticket, Timed::NotWithin(now - flight.sent)));
        }
        let (due, action) = match flight.stop {
            Some(Stop::Cut(_)) => (Micros::MAX, Some(Action::Reset)),
            Some(_) => (Micros::MAX, None),
            None if flight.is_observed() => (self.revisit_observed(id, &mut call, &attempt, &mut flight), None),
            None if flight.is_complete || flight.retried_at.is_some() => (Micros::MAX, None),
            None => match self.reason_to_cut(id, &call, &attempt, &flight) {
                Some(refusal) => self.cut(id, &call, &attempt, &mut flight, refusal),
                None => {
                    let is_due = flight.held_start.as_ref().is_some_and(|held| held.is_timed && now >= held.until);
                    let released = is_due.then(|| self.release_start(id, &call, &attempt, &mut flight)).flatten();
                    (flight.due(call.class(&self.policy), &call, &attempt), released.map(Action::Release))
                }
            },
        };
        Step { next: Some((Stage::Running(call, attempt, flight), due)), action }
    }

    pub(super) fn reason_to_cut(
        &self,
        id: RequestId,
        call: &Call,
        attempt: &Attempt,
        flight: &Flight,
    ) -> Option<Refusal> {
        let now = self.books.now();
        if now >= call.deadline() {
            return Some(Refusal::out_of_time());
        }
        if let Some((_, silence)) =
            flight.silence_limit(call.class(&self.policy), call, attempt).filter(|(at, _)| now >= *at)
        {
            let or_unread = if flight.may_be_unread() { ", or the caller did not read it" } else { "" };
            let message = format!("The provider gave no output for {}{or_unread}.", readable(silence));
            return Some(Refusal::new(Reason::UpstreamStalled, message));
        }
        let is_nearly_done = flight.seen().is_some_and(|seen| seen.is_finished || !call.streams());
        if self.books.standing(id) != Some(Standing::Preempted) || is_nearly_done {
            return None;
        }
        let forecast = self.books.claim(id).and_then(|claim| self.books.ledger().forecast(claim, self.books.moment()));
        let refusal = Refusal::new(Reason::Preempted, "More urgent work needed its slot.");
        Some(refusal.retry_in(forecast.map_or(0, |forecast| forecast.wait())))
    }

    fn cut(
        &mut self,
        id: RequestId,
        call: &Call,
        attempt: &Attempt,
        flight: &mut Flight,
        refusal: Refusal,
    ) -> (Micros, Option<Action>) {
        let vendor = call.endpoint.vendor;
        let Some(watch) = flight.watch.as_ref().filter(|_| flight.held_start.is_none()) else {
            flight.stop = Some(Stop::Refused(refusal.reason));
            let reply = if refusal.reason == Reason::UpstreamStalled {
                self.answer_failure(id, (call, attempt, flight), refusal)
            } else {
                let mut headers = self.receipt(id, call, attempt, flight);
                if call.tries.made() > 0 {
                    headers.forbid_retry();
                }
                Reply::refusing(vendor, refusal, headers, &mut self.random)
            };
            return (Micros::MAX, Some(Action::Reply(reply)));
        };
        flight.stop = Some(Stop::Cut(refusal.reason));
        // An answer that is whole needs only its connection closed.
        match watch.event_break().filter(|_| flight.is_holding && !watch.seen().is_finished) {
            Some(gap) => (
                self.books.now() + RESET_DELAY,
                Some(Action::Flush(format!("{gap}{}", errors::event(vendor, &refusal)))),
            ),
            None => (Micros::MAX, Some(Action::Reset)),
        }
    }
}
