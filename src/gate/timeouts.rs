//! Cuts an attempt if its deadline passes, its pool falls silent or it is preempted.

use weirgate_core::admission::{JournalEntry, Shutdown, TicketState};
use weirgate_core::health::Timed;
use weirgate_core::request::CallerRetry;
use weirgate_core::{Duration, Instant, Reason, Refusal, RequestId};

use super::action::Action;
use super::driver::Gate;
use super::in_flight::{InFlight, Stop, Upstream};
use super::table::{State, Step};

/// A reset that follows its error event at once can overtake it.
const RESET_DELAY: Duration = Duration::from_millis(5);

impl Gate {
    /// The slot stays held until Envoy reports the end, since only then has the pool been told to stop.
    pub(super) fn resume_in_flight(&mut self, id: RequestId, mut flight: Box<InFlight>) -> Step {
        let now = self.now();
        let is_overdue = flight.owed.timing.take_if(|overdue| overdue.is_some_and(|at| now >= at)).is_some();
        if is_overdue && flight.stop().is_none() && !flight.has_failed_unseen() {
            self.replica.report(id, |ticket| JournalEntry::Timed(ticket, Timed::NotWithin(now - flight.sent)));
        }
        let (due, action) = match flight.upstream {
            Upstream::Stopped(Stop::Cut(_)) => (None, Some(Action::Reset)),
            Upstream::Stopped(_) => (None, None),
            _ if flight.is_observed() => (self.resume_observed(id, &mut flight), None),
            _ if flight.is_complete() || flight.next_attempt().is_some() => (None, None),
            _ => match self.reason_to_cut(id, &flight) {
                Some(refusal) => self.cut(id, &mut flight, refusal),
                None => {
                    let is_due = flight.held_headers().is_some_and(|held| held.is_timed && now >= held.until);
                    let released = is_due.then(|| self.release_headers(id, &mut flight, Upstream::Streaming)).flatten();
                    (Some(flight.due(flight.call.class(&self.policy))), released.map(Action::Release))
                }
            },
        };
        Step { state: State::InFlight(flight), due, action }
    }

    pub(super) fn reason_to_cut(&self, id: RequestId, flight: &InFlight) -> Option<Refusal> {
        let (now, call) = (self.now(), &flight.call);
        if now >= call.deadline() {
            return Some(Refusal::out_of_time());
        }
        if self.replica.ledger().shutdown() == Some(Shutdown::Cutting) {
            return Some(Refusal::shutting_down());
        }
        if let Some((_, silence)) = flight.silence_limit(call.class(&self.policy)).filter(|(at, _)| now >= *at) {
            let or_unread = if flight.may_be_unread() { ", or the caller did not read it" } else { "" };
            return Some(Refusal::new(
                Reason::UpstreamStalled,
                format!("The provider gave no output for {silence}{or_unread}."),
            ));
        }
        let is_nearly_done = flight.seen().is_some_and(|seen| seen.is_finished || !call.streams());
        if self.replica.ticket_state(id) != Some(TicketState::Preempted) || is_nearly_done {
            return None;
        }
        let forecast =
            self.replica.claim(id).and_then(|claim| self.replica.ledger().forecast(claim, self.replica.moment()));
        let refusal = Refusal::new(Reason::Preempted, "More urgent work needed its slot.");
        Some(refusal.retry_in(forecast.map_or(Duration::ZERO, |forecast| forecast.wait())))
    }

    fn cut(&mut self, id: RequestId, flight: &mut InFlight, refusal: Refusal) -> (Option<Instant>, Option<Action>) {
        let (Upstream::Streaming, Some(watch)) = (&flight.upstream, &flight.reply.watch) else {
            flight.upstream = Upstream::Stopped(Stop::Refused(refusal.reason));
            let reply = match refusal.reason {
                Reason::UpstreamStalled => self.answer_failure(id, flight, refusal),
                _ => self.refuse_in_flight(id, flight, refusal, CallerRetry::after(flight.call.history.attempts())),
            };
            return (None, Some(Action::Reply(reply)));
        };
        flight.upstream = Upstream::Stopped(Stop::Cut(refusal.reason));
        // An answer that is whole needs only its connection closed.
        let may_add = flight.reply.holds_pieces && !watch.seen().is_finished;
        match flight.reply.error_event(flight.call.endpoint.vendor, &refusal).filter(|_| may_add) {
            Some(event) => (Some(self.now() + RESET_DELAY), Some(Action::Flush(event))),
            None => (None, Some(Action::Reset)),
        }
    }
}
