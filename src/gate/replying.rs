//! The pool's reply on its way to the caller. Its start is held while another attempt could still take its place.

use super::action::{Reply, ReplyPiece, ReplyStart, jittered};
use super::call::{Attempt, Call};
use super::running::{Flight, HeldStart, Stop};
use super::{Gate, HeaderEdit, Stage};
use crate::admission::fact::Fact;
use crate::blame::Party;
use crate::books::RequestId;
use crate::clock::{Micros, SECOND};
use crate::headers::Headers;
use crate::health::Timed;
use crate::host::Host;
use crate::protocol::reply::{Fault, Watch, limits};
use crate::protocol::{Api, errors};
use crate::refusal::{Reason, Refusal};
use crate::route;

/// Envoy lets an event be added from a timer only if the last piece was held, and holding costs a wake-up for each
/// piece. So it is done only where a cut is likely: with `preemptible` or `stall_timeout`, and this near the deadline.
const HOLD_BEFORE_DEADLINE: Micros = 5 * SECOND;
/// Openers can repeat the request's tools, but Envoy fails a reply that outgrows its buffer, by default 1 MiB.
const MAX_HELD_BYTES: usize = 512 * 1024;
/// Pings are let through after this long, since load balancers drop a connection that is silent for 30 seconds.
const LONGEST_HOLD: Micros = 25 * SECOND;
/// A provider that has sent nothing since its first moments is silent itself, so holding its reply adds no silence.
const FIRST_MOMENTS: Micros = 2 * SECOND;
/// An error's headers wait this long for its body, which says whose failure it is.
const LONGEST_ERROR_HOLD: Micros = 2 * SECOND;
/// A plain reply of this size is an answer, even if no text is found in it.
const LARGEST_ERROR_BYTES: usize = 16 * 1024;
/// A probe passes once it has streamed for this long. Streams can last minutes, and the pool would wait for them.
const PROBE_SPAN: Micros = 5 * SECOND;

/// Reads Envoy's `response.code_details`. `None` means that the pool itself answered.
fn stop_for(details: &str) -> Option<Stop> {
    const UNREACHABLE: [&str; 5] =
        ["connection_failure", "connection_timeout", "overflow", "no_healthy", "cluster_not_found"];
    match details {
        "via_upstream" => None,
        _ if UNREACHABLE.iter().any(|sign| details.contains(sign)) => Some(Stop::Unreachable),
        _ if details.starts_with("upstream_reset") => Some(Stop::Broken),
        _ if details.ends_with("timeout") || details.contains("max_stream_duration") => {
            Some(Stop::Refused(Reason::DeadlineExceeded))
        }
        _ => Some(Stop::Intercepted),
    }
}

impl<H: Host> Gate<H> {
    /// Whether the gate needs to see this request's reply.
    pub fn watches(&self, id: RequestId) -> bool {
        matches!(self.requests.get(&id), Some((Stage::Running(_, _, flight), _)) if matches!(flight.stop, None | Some(Stop::Cut(_))))
            || self.browsers.awaits_preflight(id)
    }

    /// Lends a running request to `step`, and looks at it sooner if its silence now has an earlier limit.
    fn with_flight<T>(
        &mut self,
        id: RequestId,
        step: impl FnOnce(&mut Self, &Call, &Attempt, &mut Flight) -> T,
    ) -> Option<T> {
        let (mut stage, mut due) = self.requests.remove(&id)?;
        let mut result = None;
        if let Stage::Running(call, attempt, flight) = &mut stage {
            result = Some(step(self, call, attempt, flight));
            let sooner = flight.due(call.class(&self.policy), call, attempt);
            if sooner < due && flight.stop.is_none() {
                self.timers.remove(&(std::mem::replace(&mut due, sooner), id));
                self.timers.insert((due, id));
            }
        }
        self.requests.insert(id, (stage, due));
        result
    }

    /// `details` reads Envoy's `response.code_details`.
    pub fn on_response_headers(
        &mut self,
        id: RequestId,
        headers: &Headers,
        details: impl Fn() -> String,
    ) -> Option<ReplyStart> {
        let status = headers.text(":status").and_then(|status| status.parse().ok()).unwrap_or(0);
        if let Some(edit) = self.browsers.finish_preflight(&self.books, id, headers) {
            return Some(ReplyStart::Pass(edit));
        }
        let stop = Fault::of_status(status).and_then(|_| stop_for(&details()));
        let mut start = self.with_flight(id, |gate, call, attempt, flight| {
            // The timeouts that an observed request meets are its route's own.
            flight.stop = stop.map(|stop| {
                if flight.is_observed() && matches!(stop, Stop::Refused(_)) { Stop::Intercepted } else { stop }
            });
            match stop.filter(|_| !flight.is_observed()) {
                None | Some(Stop::Intercepted) => gate.start_reply(id, (call, attempt, flight), status, headers),
                Some(Stop::Unreachable | Stop::Broken) => {
                    gate.books.read_clock();
                    ReplyStart::Replace(gate.answer_failure(id, (call, attempt, flight), Refusal::broken()))
                }
                Some(Stop::Refused(_) | Stop::Cut(_)) => {
                    let headers = gate.receipt(id, call, attempt, flight);
                    ReplyStart::Replace(Reply::refusing(
                        call.endpoint.vendor,
                        Refusal::out_of_time(),
                        headers,
                        &mut gate.random,
                    ))
                }
            }
        });
        if let Some(ReplyStart::Replace(reply)) = &mut start {
            self.browsers.open_reply(&self.books, id, reply.status, &mut reply.headers);
        }
        start
    }

    fn start_reply(
        &mut self,
        id: RequestId,
        (call, attempt, flight): (&Call, &Attempt, &mut Flight),
        status: u64,
        headers: &Headers,
    ) -> ReplyStart {
        let watch = Watch::new(call.endpoint.vendor, status, headers, flight.hides_usage).of_choices(call.body.choices);
        let watch = if matches!(call.body.api, Api::Ollama | Api::Other) { watch.of_any_api(headers) } else { watch };
        let (is_error, is_from_pool) = (watch.seen().is_rejection(), flight.stop.is_none());
        if is_from_pool {
            self.heed_limits(id, headers);
            flight.retry_after = is_error.then(|| limits::retry_after(headers, self.books.host.unix_ms())).flatten();
        }
        let mut edit = self.receipt(id, call, attempt, flight);
        self.browsers.pass_reply(&self.books, id, (attempt.route.pool(&self.policy).id, headers), &mut edit.set);
        flight.last_byte = self.books.now();
        flight.recording = self.start_recording(call, attempt, flight.sent, (status, headers));
        if flight.recording.is_none() {
            self.caching.resign(&mut self.books, id);
        }
        if flight.is_observed() {
            flight.watch = Some(watch);
            return ReplyStart::Pass(edit);
        }
        // An event may yet be hidden or added.
        if watch.event_break().is_some() && headers.get("content-length").is_some() {
            edit.remove.push("content-length".into());
        }
        flight.watch = Some(watch);
        let is_timed = call.streams() && call.class(&self.policy).first_output_timeout.is_some();
        let may_be_replaced = (is_timed || self.may_retry(call)) && !matches!(call.body.api, Api::Ollama | Api::Other);
        if !is_from_pool || !is_error && !may_be_replaced {
            return ReplyStart::Pass(edit);
        }
        let now = self.books.now();
        let until = if is_error { now + LONGEST_ERROR_HOLD } else { flight.sent + LONGEST_HOLD };
        flight.held_start =
            Some(HeldStart { headers: edit, until, is_timed: is_error || now > flight.sent + FIRST_MOMENTS });
        ReplyStart::Hold
    }

    /// Shares what the provider says of its rates with every worker.
    fn heed_limits(&mut self, id: RequestId, headers: &Headers) {
        let allowances = limits::allowances(headers, self.books.unix_ms());
        if !allowances.is_empty() {
            self.report(id, |ticket| Fact::Advised { ticket, pause: None, allowances: allowances.clone() });
        }
    }

    /// `piece` holds only bytes that the gate has not seen. Call with `is_last` also when trailers end the reply.
    pub fn on_response_body(&mut self, id: RequestId, piece: &[u8], is_last: bool) -> ReplyPiece {
        let Some((Stage::Running(call, attempt, flight), _)) = self.requests.get_mut(&id) else {
            return ReplyPiece::default();
        };
        let is_observed = flight.is_observed();
        let Some(watch) = &mut flight.watch else { return ReplyPiece::default() };
        if flight.stop.is_some() {
            // Nothing may follow the error event, or the stream could look whole.
            return ReplyPiece { replacement: Some(Vec::new()), is_held: true, start: None };
        }
        let (class, progress) = (call.class(&self.policy), watch.seen().progress());
        let mut replacement = watch.feed(piece, is_last);
        (flight.is_complete, flight.last_byte) = (is_last, self.books.now());
        flight.bytes = flight.bytes.saturating_add(piece.len());
        if !is_observed {
            self.caching.record(&mut self.books, id, &mut flight.recording, replacement.as_deref().unwrap_or(piece));
        }
        let event_break = watch.event_break().filter(|_| !is_observed);
        if let Some(gap) = event_break.filter(|_| is_last && watch.lacks_ending()) {
            let refusal = Refusal::new(Reason::RouteUnavailable, "The provider's stream ended before its answer did.");
            let event = errors::event(call.endpoint.vendor, &refusal);
            replacement = Some([replacement.as_deref().unwrap_or(piece), gap.as_bytes(), event.as_bytes()].concat());
        }
        let (has_output, is_progress) = match call.streams() && watch.is_readable() && !call.body.api.is_general() {
            true => (watch.seen().has_output(), watch.seen().progress() > progress),
            false => (watch.has_content() && !watch.seen().is_rejection(), !piece.trim_ascii().is_empty()),
        };
        let is_first_output = has_output && flight.first_output.is_none();
        if is_first_output || is_progress && (class.stall_timeout.is_some() || !has_output) {
            flight.last_progress = Some(self.books.read_clock());
        }
        if is_first_output {
            flight.first_output = Some(self.books.now() - flight.sent);
            let answered = &mut self.answered[attempt.route.model(&self.policy).pool];
            *answered = flight.sent.max(*answered);
        }
        let may_be_cut = class.terms.preemptible
            || class.stall_timeout.is_some()
            || self.books.now() + HOLD_BEFORE_DEADLINE >= call.deadline();
        flight.is_holding |= may_be_cut && !is_last && event_break.is_some();

        let mut passing = ReplyPiece { replacement, is_held: flight.is_holding, start: None };
        if flight.held_start.is_some()
            || flight.is_probe
            || is_first_output
                && (flight.overdue_at.is_some() || class.stall_timeout.is_some() || !call.streams() && !is_last)
        {
            let is_still_held = self.with_flight(id, |gate, call, attempt, flight| {
                gate.report_progress(id, flight);
                passing.start =
                    gate.may_release(call, flight).then(|| gate.release_start(id, call, attempt, flight)).flatten();
                passing.is_held = flight.is_holding;
                flight.held_start.is_some()
            });
            if is_still_held == Some(true) {
                return ReplyPiece { is_held: true, ..passing };
            }
        }
        if passing.is_held {
            self.unflushed.push_back(id);
            self.books.wake_self();
        }
        passing
    }

    fn report_progress(&mut self, id: RequestId, flight: &mut Flight) {
        let Some(took) = flight.first_output else { return };
        if flight.overdue_at.take().is_some() {
            self.report(id, |ticket| Fact::Timed(ticket, Timed::After(took)));
        }
        let is_sound = flight.seen().is_some_and(|seen| seen.fault().is_none());
        if is_sound && self.books.now() >= flight.sent + took + PROBE_SPAN && std::mem::take(&mut flight.is_probe) {
            self.report(id, Fact::Proved);
        }
    }

    /// The held headers go once the reply has shown that it is an answer, or that it is none.
    fn may_release(&self, call: &Call, flight: &mut Flight) -> bool {
        let Some((held, watch)) = flight.held_start.as_mut().zip(flight.watch.as_ref()) else { return false };
        let (seen, now) = (watch.seen(), self.books.now());
        held.is_timed |= now > flight.sent + FIRST_MOMENTS;
        // A plain 200 can hold an error in place of the answer.
        let is_unmistakable = call.streams() || seen.has_output() || flight.bytes > LARGEST_ERROR_BYTES;
        let has_answer =
            seen.fault().is_none() && (flight.first_output.is_some() && is_unmistakable || seen.is_finished);
        has_answer
            || flight.is_complete
            || watch.has_failed_event()
            || flight.bytes > MAX_HELD_BYTES
            || now >= held.until
    }

    /// Returns the changes to the held headers, which say what follows if the reply is a failure.
    pub(super) fn release_start(
        &mut self,
        id: RequestId,
        call: &Call,
        attempt: &Attempt,
        flight: &mut Flight,
    ) -> Option<HeaderEdit> {
        let (mut headers, watch) = (flight.held_start.take()?.headers, flight.watch.as_ref()?);
        let (seen, is_unfinished) = (watch.seen(), flight.is_complete && watch.lacks_ending());
        let (is_rejection, is_too_large) = (seen.is_rejection(), seen.fault() == Some(Fault::TooLarge));
        // Its `first_output_timeout` may yet pass, and then only an event can say so.
        let is_awaited = flight.first_output.is_none() && call.class(&self.policy).first_output_timeout.is_some();
        flight.is_holding |= is_awaited && !flight.is_complete && flight.bytes > 0 && watch.event_break().is_some();

        let blame = flight.blame(&self.policy, call, attempt);
        if let Some(pause) = blame.and_then(|blame| blame.pause) {
            self.report(id, |ticket| Fact::Advised { ticket, pause: Some(pause), allowances: Vec::new() });
            flight.has_reported_pause = true;
        }
        if is_too_large {
            headers.forbid_retry();
        }
        if !blame.map_or(is_unfinished, |blame| blame.is_worth_retrying()) {
            return Some(headers);
        }
        self.books.read_clock();
        let has_fallback = || route::fallbacks(&self.policy, &call.profile, &call.primary).next().is_some();
        match blame.filter(|_| is_rejection) {
            Some(blame) if blame.party == Party::Gate => headers.invite_retry(),
            Some(blame) if blame.is_lasting() && !attempt.route.is_fallback && has_fallback() => headers.invite_retry(),
            Some(blame) if !blame.is_lasting() && flight.retry_after.is_none() => {
                headers.set_retry_after(jittered(self.pause_after_failure(call, attempt), &mut self.random));
            }
            _ => {}
        }
        self.follow_failure(call, attempt, flight, &mut headers);
        Some(headers)
    }
}
