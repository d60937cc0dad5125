//! A request at its pool: the reply is watched, and cut if its deadline passes or it is preempted.

use super::action::{Action, HeaderEdit, Reply, ReplyPiece, ReplyStart, jittered};
use super::waiting::{Attempt, Call};
use super::{Gate, Stage, Step};
use crate::admission::fact::{Fact, TicketId};
use crate::admission::{Availability, Standing};
use crate::books::RequestId;
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::headers::Headers;
use crate::host::Host;
use crate::protocol::errors;
use crate::protocol::reply::{Fault, Watch, limits};
use crate::refusal::{Reason, Refusal};

/// Envoy lets an event be added from a timer only if the last piece was held, and holding costs a wake-up
/// for each piece. So it is done only where a cut is likely: in preemptible classes, and this near the deadline.
const HOLD_BEFORE_DEADLINE: Micros = 5 * SECOND;
/// A reset that follows its error event at once can overtake it.
const RESET_DELAY: Micros = 5 * MILLISECOND;
/// A probe passes once it has streamed for this long. Streams can last minutes, and the pool would wait for them.
const PROBE_SPAN: Micros = 5 * SECOND;
/// For a failure at a pool that has not been shut.
const RETRY_AFTER_FAILURE: Micros = 500 * MILLISECOND;

pub(super) struct Flight {
    pub sent: Micros,
    waited: Micros,
    hides_usage: bool,
    is_probe: bool,
    pub watch: Option<Watch>,
    /// Of a stream. A plain reply comes all at once, at its end.
    pub first_output: Option<Micros>,
    /// The pool has sent its last byte.
    pub is_complete: bool,
    is_holding: bool,
    pub stop: Option<Stop>,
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
    pub fn new(sent: Micros, waited: Micros, hides_usage: bool, is_probe: bool) -> Flight {
        Flight {
            sent,
            waited,
            hides_usage,
            is_probe,
            watch: None,
            first_output: None,
            is_complete: false,
            is_holding: false,
            stop: None,
        }
    }
}

impl Attempt {
    pub fn action(&self) -> &'static str {
        match (self.cap.is_some(), self.route.is_fallback) {
            (false, false) => "served",
            (true, false) => "capped",
            (false, true) => "rerouted",
            (true, true) => "capped,rerouted",
        }
    }
}

/// Reads Envoy's `response.code_details`. `None` means that the pool itself answered.
fn stop_for(details: &str) -> Option<Stop> {
    const UNREACHABLE: [&str; 5] =
        ["connection_failure", "connection_timeout", "overflow", "no_healthy", "cluster_not_found"];
    match details {
        "via_upstream" => None,
        _ if UNREACHABLE.iter().any(|sign| details.contains(sign)) => Some(Stop::Unreachable),
        _ if details.starts_with("upstream_reset") => Some(Stop::Broken),
        _ if details.ends_with("timeout") => Some(Stop::Refused(Reason::DeadlineExceeded)),
        _ => Some(Stop::Intercepted),
    }
}

impl<H: Host> Gate<H> {
    fn flight(&mut self, id: RequestId) -> Option<&mut Flight> {
        match self.requests.get_mut(&id)? {
            (Stage::Running(_, _, flight), _) => Some(flight),
            _ => None,
        }
    }

    /// Whether the gate needs to see this request's reply.
    pub fn watches(&mut self, id: RequestId) -> bool {
        self.flight(id).is_some_and(|flight| matches!(flight.stop, None | Some(Stop::Cut(_))))
    }

    /// `details` reads Envoy's `response.code_details`.
    pub fn on_response_headers(
        &mut self,
        id: RequestId,
        headers: &Headers,
        details: impl Fn() -> String,
    ) -> Option<ReplyStart> {
        let status = headers.text(":status").and_then(|status| status.parse().ok()).unwrap_or(0);
        let fault = Fault::of_status(status);
        let stop = fault.and_then(|_| stop_for(&details()));
        let rest = if stop.is_none() { self.heed_provider(id, headers, fault) } else { None };
        let (Stage::Running(call, attempt, flight), _) = self.requests.get(&id)? else { return None };
        let mut edit = self.receipt(id, attempt, flight);
        let vendor = call.endpoint.vendor;
        let refusal = match stop {
            Some(Stop::Refused(_)) => Some(Refusal::out_of_time()),
            Some(Stop::Unreachable | Stop::Broken) => {
                let refusal = Refusal::new(
                    Reason::RouteUnavailable,
                    "The connection to the provider failed; retry after the time given.",
                );
                Some(refusal.retry_in(self.pause_after_failure(attempt)))
            }
            _ => None,
        };
        if let Some(refusal) = refusal {
            self.flight(id)?.stop = stop;
            return Some(ReplyStart::Replace(Reply::refusing(vendor, refusal, edit, &mut self.random)));
        }
        edit.set("x-weirgate-action", attempt.action());
        if stop.is_none()
            && rest.is_none()
            && matches!(fault, Some(Fault::RateLimit | Fault::Overload | Fault::Provider))
        {
            edit.set_retry_after(jittered(self.pause_after_failure(attempt), &mut self.random));
        }
        let watch = Watch::new(vendor, status, headers, flight.hides_usage);
        if watch.changes_length() && headers.get("content-length").is_some() {
            edit.remove.push("content-length".into());
        }
        let flight = self.flight(id)?;
        (flight.watch, flight.stop) = (Some(watch), stop);
        Some(ReplyStart::Pass(edit))
    }

    /// Shares what the provider says of its limits with every worker. Returns its `Retry-After`.
    fn heed_provider(&mut self, id: RequestId, headers: &Headers, fault: Option<Fault>) -> Option<Micros> {
        let asks_for_pause = fault.is_some_and(|fault| fault != Fault::Caller);
        let rest = asks_for_pause.then(|| limits::retry_after(headers, self.books.host.unix_ms())).flatten();
        let allowances = limits::allowances(headers, self.books.unix_ms());
        if rest.is_some() || !allowances.is_empty() {
            self.report(id, |ticket| Fact::Advised { ticket, rest, allowances: allowances.clone() });
        }
        rest
    }

    fn report(&mut self, id: RequestId, fact: impl Fn(TicketId) -> Fact) {
        self.books.read_clock();
        let written = self.books.report(id, fact);
        self.note(written);
        self.follow_up();
    }

    fn pause_after_failure(&self, attempt: &Attempt) -> Micros {
        let now = self.books.now();
        match self.books.ledger().availability(attempt.route.pool(&self.policy).id, now) {
            Availability::Resting { until } | Availability::Shut { until, .. } => until - now,
            Availability::Usable | Availability::Rationed => RETRY_AFTER_FAILURE,
        }
    }

    fn receipt(&self, id: RequestId, attempt: &Attempt, flight: &Flight) -> HeaderEdit {
        let mut headers = HeaderEdit { remove: Vec::new(), set: Vec::with_capacity(8) };
        if !attempt.route.name.is_empty() {
            headers.set("x-weirgate-model", &attempt.route.name);
        }
        headers.set("x-weirgate-queue-ms", flight.waited / MILLISECOND);
        headers.set("x-weirgate-attempts", 1);
        if let Some(claim) = self.books.claim(id) {
            self.tell_allowance(claim, &mut headers);
        }
        headers
    }

    /// `piece` holds only bytes that the gate has not seen. Call with `is_last` also when trailers end the reply.
    pub fn on_response_body(&mut self, id: RequestId, piece: &[u8], is_last: bool) -> ReplyPiece {
        let Some((Stage::Running(call, _, flight), _)) = self.requests.get_mut(&id) else {
            return ReplyPiece::default();
        };
        let Some(watch) = &mut flight.watch else { return ReplyPiece::default() };
        if flight.stop.is_some() {
            // Nothing may follow the error event, or the stream could look whole.
            return ReplyPiece { replacement: Some(Vec::new()), is_held: true };
        }
        let replacement = watch.feed(piece, is_last);
        flight.is_complete = is_last;
        if flight.first_output.is_none() && call.streams() && watch.seen().has_output() {
            flight.first_output = Some(self.books.read_clock() - flight.sent);
        }
        let may_be_cut = self.policy.classes[call.profile.class].terms.preemptible
            || self.books.now() + HOLD_BEFORE_DEADLINE >= call.deadline();
        flight.is_holding |= may_be_cut && !is_last && watch.event_break().is_some();
        let is_held = flight.is_holding;
        let has_streamed = flight.first_output.is_some_and(|took| self.books.now() >= flight.sent + took + PROBE_SPAN);
        if has_streamed && watch.seen().fault().is_none() && std::mem::take(&mut flight.is_probe) {
            self.report(id, Fact::Proved);
        }
        if is_held {
            self.unflushed.push_back(id);
            self.books.wake_self();
        }
        ReplyPiece { replacement, is_held }
    }

    /// The slot stays held until Envoy reports the end, since only then has the pool been told to stop.
    pub(super) fn revisit_running(
        &mut self,
        id: RequestId,
        call: Box<Call>,
        attempt: Attempt,
        mut flight: Box<Flight>,
    ) -> Step {
        let now = self.books.now();
        let is_nearly_done = flight.watch.as_ref().is_some_and(|watch| watch.seen().is_finished || !call.streams());
        let (due, action) = match flight.stop {
            Some(Stop::Cut(_)) => (Micros::MAX, Some(Action::Reset)),
            Some(_) => (Micros::MAX, None),
            None if flight.is_complete => (Micros::MAX, None),
            None if now >= call.deadline() => self.cut(id, &call, &attempt, &mut flight, Refusal::out_of_time()),
            None if self.books.standing(id) == Some(Standing::Preempted) && !is_nearly_done => {
                let forecast =
                    self.books.claim(id).and_then(|claim| self.books.ledger().forecast(claim, self.books.moment()));
                let refusal =
                    Refusal::new(Reason::Preempted, "More urgent work needed its slot; retry after the time given.");
                self.cut(
                    id,
                    &call,
                    &attempt,
                    &mut flight,
                    refusal.retry_in(forecast.map_or(0, |forecast| forecast.wait())),
                )
            }
            None => (call.deadline(), None),
        };
        Step { next: Some((Stage::Running(call, attempt, flight), due)), action }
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
        let Some(watch) = &flight.watch else {
            flight.stop = Some(Stop::Refused(refusal.reason));
            let reply = Reply::refusing(vendor, refusal, self.receipt(id, attempt, flight), &mut self.random);
            return (Micros::MAX, Some(Action::Reply(reply)));
        };
        flight.stop = Some(Stop::Cut(refusal.reason));
        match watch.event_break().filter(|_| flight.is_holding) {
            Some(gap) => (
                self.books.now() + RESET_DELAY,
                Some(Action::Flush(format!("{gap}{}", errors::event(vendor, &refusal)))),
            ),
            None => (Micros::MAX, Some(Action::Reset)),
        }
    }
}
