//! The pool's reply on its way to the caller. Its start is held while another attempt could still take its place.

use weirgate_cache::Begun;
use weirgate_core::admission::JournalEntry;
use weirgate_core::health::Timed;
use weirgate_core::host::Origin;
use weirgate_core::protocol::reply::{Fault, Relay, Watch, limits};
use weirgate_core::replica::Errand;
use weirgate_core::request::reply::jittered;
use weirgate_core::request::{CallerRetry, HeaderEdit};
use weirgate_core::routing::{Party, route};
use weirgate_core::translate::{ReplyHead, Text};
use weirgate_core::{Duration, Headers, Instant, Reason, Refusal, RequestId};

use super::action::{ReplyPiece, ReplyStart};
use super::driver::{Gate, context};
use super::in_flight::{HeldHeaders, InFlight, Stop, Upstream};
use super::table::State;

/// Envoy lets an event be added from a timer only if the last piece was held, and holding costs a wake-up for each
/// piece. So it is done only where a cut is likely: with `preemptible` or `stall_timeout`, and this near the deadline.
const HOLD_BEFORE_DEADLINE: Duration = Duration::from_secs(5);
/// Openers can repeat the request's tools, but Envoy fails a reply that outgrows its buffer, by default 1 MiB.
const MAX_HELD_BYTES: usize = 512 * 1024;
/// Pings are let through after this long, since load balancers drop a connection that is silent for 30 seconds.
const LONGEST_HOLD: Duration = Duration::from_secs(25);
/// A provider that has sent nothing since its first moments is silent itself, so holding its reply adds no silence.
const FIRST_MOMENTS: Duration = Duration::from_secs(2);
/// An error's headers wait this long for its body, which says whose failure it is.
const LONGEST_ERROR_HOLD: Duration = Duration::from_secs(2);
/// A plain reply of this size is an answer, even if no text is found in it.
const LARGEST_ERROR_BYTES: usize = 16 * 1024;
/// A probe passes once it has streamed for this long. Streams can last minutes, and the pool would wait for them.
const PROBE_SPAN: Duration = Duration::from_secs(5);

/// The held headers go once the reply has shown that it is an answer, or that it is none.
fn may_release(flight: &mut InFlight, now: Instant) -> bool {
    let (Upstream::HeadersHeld(held), Some(watch)) = (&mut flight.upstream, &flight.reply.watch) else { return false };
    held.is_timed |= now > flight.sent + FIRST_MOMENTS;
    let (seen, reply) = (watch.seen(), &flight.reply);
    if let Some(relay) = reply.relay.as_ref().filter(|relay| relay.has_failed() || !relay.streams()) {
        return relay.has_failed();
    }
    // A plain 200 can hold an error in place of the answer.
    let is_unmistakable = flight.call.streams() || seen.has_output() || reply.bytes > LARGEST_ERROR_BYTES;
    let has_answer = seen.fault().is_none() && (reply.first_output.is_some() && is_unmistakable || seen.is_finished);
    has_answer || watch.has_failed_event() || reply.bytes > MAX_HELD_BYTES || now >= held.until
}

impl Gate {
    /// Whether the gate needs to see this request's reply.
    pub fn watches(&self, id: RequestId) -> bool {
        self.requests.in_flight(id).is_some_and(|flight| matches!(flight.stop(), None | Some(Stop::Cut(_))))
            || self.cors.awaits_preflight(id)
    }

    pub fn is_in_flight(&self, id: RequestId) -> bool {
        self.requests.in_flight(id).is_some()
    }

    /// Lends an attempt to `step`, and looks at it sooner if its silence now has an earlier limit.
    fn with_flight<T>(&mut self, id: RequestId, step: impl FnOnce(&mut Self, &mut InFlight) -> T) -> Option<T> {
        self.requests.in_flight(id)?;
        let (State::InFlight(mut flight), due) = self.requests.take(id)? else { return None };
        let result = step(self, &mut flight);
        let own = flight.stop().is_none().then(|| flight.due(flight.call.class(&self.policy)));
        self.requests.put(id, State::InFlight(flight), due.into_iter().chain(own).min());
        Some(result)
    }

    /// `origin` is asked only about an error.
    pub fn on_response_headers(
        &mut self,
        id: RequestId,
        headers: &Headers,
        origin: &dyn Fn() -> Origin,
    ) -> Option<ReplyStart> {
        if let Some(edit) = self.cors.finish_preflight(id, headers) {
            return Some(ReplyStart::Pass(edit));
        }
        let status = headers.text(":status").and_then(|status| status.parse().ok()).unwrap_or(0);
        let origin = Fault::of_status(status).map_or(Origin::Upstream, |_| origin());
        self.with_flight(id, |gate, flight| {
            let unsigned = gate.note_credential(flight, headers, origin);
            flight.upstream = match origin {
                _ if unsigned.is_some() => Upstream::Stopped(Stop::Unreachable),
                Origin::Upstream => Upstream::Streaming,
                Origin::Unreachable => Upstream::Stopped(Stop::Unreachable),
                Origin::Reset => Upstream::Stopped(Stop::Broken),
                // The timeouts that an observed request meets are its route's own.
                Origin::Timeout if !flight.is_observed() => Upstream::Stopped(Stop::Refused(Reason::DeadlineExceeded)),
                Origin::Timeout | Origin::BodyLimit | Origin::Other => Upstream::Stopped(Stop::Intercepted),
            };
            let mut reply = match flight.stop().filter(|_| !flight.is_observed()) {
                None | Some(Stop::Intercepted) => return gate.start_reply(id, flight, status, headers),
                Some(Stop::Unreachable | Stop::Broken) => {
                    gate.clock.read();
                    gate.answer_failure(id, flight, unsigned.unwrap_or_else(Refusal::broken))
                }
                Some(Stop::Refused(_) | Stop::Cut(_)) => {
                    gate.refuse_in_flight(id, flight, Refusal::out_of_time(), CallerRetry::Allowed)
                }
            };
            gate.cors.open_reply(id, reply.status, &mut reply.headers);
            ReplyStart::Replace(reply)
        })
    }

    fn start_reply(&mut self, id: RequestId, flight: &mut InFlight, status: u16, headers: &Headers) -> ReplyStart {
        let format = &flight.attempt.route.api.reply;
        let watch = Watch::new(format, status, headers, flight.hides_usage).of_choices(flight.call.body.choices);
        let (is_error, is_from_pool, has_events) =
            (watch.seen().is_rejection(), flight.stop().is_none(), watch.event_break().is_some());
        if is_from_pool {
            flight.reply.status = Some(status);
            // What the provider says of its rates is shared with every worker.
            let allowances = limits::allowances(headers, self.clock.unix_ms());
            if !allowances.is_empty() {
                self.replica.report(id, |ticket| JournalEntry::Advised {
                    ticket,
                    pause: None,
                    allowances: allowances.clone(),
                });
            }
            if is_error {
                self.clock.read();
                flight.reply.retry_after = limits::retry_after(headers, self.clock.unix_ms());
            }
        }
        let mut edit = self.response_headers(id, &flight.call, &flight.summary(None));
        self.cors.pass_reply(id, flight.attempt.route.pool(&self.policy).id, headers, &mut edit.set);
        (flight.reply.watch, flight.reply.last_byte) = (Some(watch), self.now());
        flight.reply.relay = is_from_pool.then(|| self.start_relay(flight, status, headers, &mut edit)).flatten();
        let media_type = flight.reply.relay.as_ref().map(|relay| relay.media_type()).or(headers.text("content-type"));
        match status {
            200 => {
                let reply = Begun { attempt: &flight.attempt, sent: flight.sent, headers, media_type };
                self.cache.start_recording(context!(self), id, &flight.call, reply)
            }
            _ => self.cache.give_up(context!(self), id),
        }
        if flight.is_observed() {
            return ReplyStart::Pass(edit);
        }
        // An event may yet be hidden or added.
        if has_events && headers.get("content-length").is_some() {
            edit.remove.push("content-length".into());
        }
        let is_timed = flight.call.streams() && flight.call.class(&self.policy).first_output_timeout.is_some();
        let may_be_replaced = (is_timed || self.may_retry(id, &flight.call)) && !format.is_free_form;
        // A reply that is rewritten may turn out to be a failure, which its status must then say.
        if !is_from_pool || !is_error && !may_be_replaced && flight.reply.relay.is_none() {
            return ReplyStart::Pass(edit);
        }
        let now = self.now();
        let until = match &flight.reply.relay {
            _ if is_error => now + LONGEST_ERROR_HOLD,
            Some(relay) if !relay.streams() => Instant::NEVER,
            _ => flight.sent + LONGEST_HOLD,
        };
        flight.upstream =
            Upstream::HeadersHeld(HeldHeaders { edit, until, is_timed: is_error || now > flight.sent + FIRST_MOMENTS });
        ReplyStart::Hold
    }

    fn start_relay(
        &mut self,
        flight: &mut InFlight,
        status: u16,
        headers: &Headers,
        edit: &mut HeaderEdit,
    ) -> Option<Box<Relay>> {
        let terms = flight.reply.relay_terms.take()?;
        let head = ReplyHead {
            nonce: self.random.u64(..),
            unix_seconds: self.clock.unix_ms() / 1000,
            model: Text::owning(&flight.attempt.route.name),
            streams: terms.streams(),
        };
        let relay = Relay::new(*terms, head, status, headers, self.now())?;
        edit.remove.extend(["content-length", "content-encoding", "etag"].map(Into::into));
        edit.set("content-type", relay.media_type());
        edit.set(":status", relay.status());
        Some(relay.into())
    }

    /// `piece` holds only bytes that the gate has not seen. Call with `is_last` also when trailers end the reply.
    pub fn on_response_body(&mut self, id: RequestId, piece: &[u8], is_last: bool) -> ReplyPiece {
        let mut passing = self.watch_piece(id, piece, is_last);
        let Some(State::InFlight(flight)) = self.requests.get_mut(id) else { return passing };
        let is_unseen = flight.held_headers().is_some();
        if flight.reply.first_output.is_some() && !is_unseen {
            // No other attempt can follow.
            flight.call.portable = None;
        }
        let is_stopped = flight.stop().is_some();
        if let Some(relay) = flight.reply.relay.as_mut().filter(|_| !is_stopped) {
            let failure = passing.start.as_mut().and_then(|start| Some((start, relay.take_failure()?)));
            passing.replacement = Some(match failure {
                Some((start, (status, body))) => {
                    start.replace(":status", status);
                    start.replace("content-type", "application/json");
                    body
                }
                None if is_unseen => Vec::new(),
                None => relay.take(self.clock.now()),
            });
        }
        if !is_stopped && flight.would.is_none() && flight.call.class(&self.policy).cache.is_some() {
            self.cache.record(context!(self), id, passing.replacement.as_deref().unwrap_or(piece));
        }
        passing
    }

    fn watch_piece(&mut self, id: RequestId, piece: &[u8], is_last: bool) -> ReplyPiece {
        let Some(State::InFlight(flight)) = self.requests.get_mut(id) else { return ReplyPiece::default() };
        let InFlight { call, attempt, sent, would, upstream, reply, owed, .. } = &mut **flight;
        let Some(watch) = &mut reply.watch else { return ReplyPiece::default() };
        match upstream {
            // Nothing may follow the error event, or the stream could look whole.
            Upstream::Stopped(_) => return ReplyPiece { replacement: Some(Vec::new()), is_held: true, start: None },
            Upstream::Streaming if is_last => *upstream = Upstream::Complete,
            _ => {}
        }
        let (class, progress) = (call.class(&self.policy), watch.seen().progress());
        let mut replacement = watch.feed(piece, is_last);
        (reply.last_byte, reply.bytes) = (self.clock.now(), reply.bytes.saturating_add(piece.len()));
        if let Some(relay) = &mut reply.relay {
            relay.feed(piece, is_last, watch.seen(), &self.memory);
            if relay.has_failed() {
                watch.fail();
            }
        }
        let (Some(watch), takes_event) = (&reply.watch, would.is_none() && reply.takes_event()) else {
            return ReplyPiece::default();
        };
        if takes_event && is_last && watch.lacks_ending() {
            let refusal = Refusal::new(Reason::RouteUnavailable, "The provider's stream ended before its answer did.");
            let event = reply.error_event(call.endpoint.vendor, &refusal).unwrap_or_default();
            replacement = Some([replacement.as_deref().unwrap_or(piece), &event].concat());
        }
        let (has_output, is_progress) = match call.streams() && watch.is_readable() && !attempt.route.api.is_general() {
            true => (watch.seen().has_output(), watch.seen().progress() > progress),
            false => (watch.has_content() && !watch.seen().is_rejection(), !piece.trim_ascii().is_empty()),
        };
        let is_first_output = has_output && reply.first_output.is_none();
        if is_first_output || is_progress && (class.stall_timeout.is_some() || !has_output) {
            reply.last_progress = self.clock.read();
        }
        if is_first_output {
            reply.first_output = Some(self.clock.now() - *sent);
            let answered = &mut self.pools.answered[attempt.route.pool];
            *answered = (*sent).max(*answered);
        }
        let is_near_deadline = self.clock.now() + HOLD_BEFORE_DEADLINE >= call.deadline();
        let may_be_cut = class.terms.preemptible || class.stall_timeout.is_some() || is_near_deadline;
        reply.holds_pieces |= may_be_cut && !is_last && takes_event;

        let mut passing = ReplyPiece { replacement, is_held: reply.holds_pieces, start: None };
        let changes_timer = owed.timing.is_some() || class.stall_timeout.is_some() || !call.streams() && !is_last;
        let needs_look = matches!(upstream, Upstream::HeadersHeld(_)) || owed.proof || is_first_output && changes_timer;
        if flight.has_news(is_last) {
            self.with_flight(id, |gate, flight| gate.remember_reply(id, flight, is_last));
        }
        if needs_look {
            let is_still_held = self.with_flight(id, |gate, flight| {
                gate.report_progress(id, flight);
                if is_last || may_release(flight, gate.now()) {
                    passing.start = gate.release_headers(
                        id,
                        flight,
                        if is_last { Upstream::Complete } else { Upstream::Streaming },
                    );
                }
                passing.is_held = flight.reply.holds_pieces;
                flight.held_headers().is_some()
            });
            if is_still_held == Some(true) {
                return ReplyPiece { is_held: true, ..passing };
            }
        }
        if passing.is_held {
            self.unflushed.push_back(id);
            self.replica.wake_for(Errand::Flush);
        }
        passing
    }

    fn report_progress(&mut self, id: RequestId, flight: &mut InFlight) {
        let Some(took) = flight.reply.first_output else { return };
        if flight.owed.timing.take().is_some() {
            self.replica.report(id, |ticket| JournalEntry::Timed(ticket, Timed::After(took)));
        }
        let is_sound = flight.seen().is_some_and(|seen| seen.fault().is_none());
        if is_sound && self.now() >= flight.sent + took + PROBE_SPAN && std::mem::take(&mut flight.owed.proof) {
            self.replica.report(id, JournalEntry::Proved);
        }
    }

    /// Moves on to `next`. Returns the changes to any held headers, which say what follows if the reply is a failure.
    pub(super) fn release_headers(
        &mut self,
        id: RequestId,
        flight: &mut InFlight,
        next: Upstream,
    ) -> Option<HeaderEdit> {
        let Upstream::HeadersHeld(HeldHeaders { edit: mut headers, .. }) =
            std::mem::replace(&mut flight.upstream, next)
        else {
            return None;
        };
        let (watch, is_complete) = (flight.reply.watch.as_ref()?, flight.is_complete());
        let (is_rejection, is_unfinished) = (watch.seen().is_rejection(), is_complete && watch.lacks_ending());
        if watch.seen().fault() == Some(Fault::TooLarge) {
            headers.set_should_retry(false);
        }
        // Its `first_output_timeout` may yet pass, and then only an event can say so.
        let is_awaited =
            flight.reply.first_output.is_none() && flight.call.class(&self.policy).first_output_timeout.is_some();
        flight.reply.holds_pieces |= is_awaited && !is_complete && flight.reply.bytes > 0 && flight.reply.takes_event();
        // Gemini says it in the body, where this caller's SDK does not look.
        if let Some(delay) = watch.seen().retry_delay().filter(|_| flight.attempt.is_translated) {
            headers.set_retry_after(delay);
            flight.reply.retry_after = Some(delay);
        }

        let blame = flight.blame(&self.policy);
        if let Some(pause) = blame.and_then(|blame| blame.pause) {
            self.replica.report(id, |ticket| JournalEntry::Advised {
                ticket,
                pause: Some(pause),
                allowances: Vec::new(),
            });
            flight.owed.pause = false;
        }
        if !blame.map_or(is_unfinished, |blame| blame.is_worth_retrying()) {
            return Some(headers);
        }
        self.clock.read();
        let call = &flight.call;
        let has_fallback = || route::fallbacks(&self.policy, &call.profile, &call.primary).next().is_some();
        match blame.filter(|blame| is_rejection && blame.party != Party::Translation) {
            // However long this pool asks to be left alone, the next attempt goes to another.
            Some(_) if self.has_other_pool(flight) => {
                headers.set_should_retry(true);
                headers.set_retry_after(jittered(Duration::ZERO, &mut self.random));
            }
            // SDKs would take its status as final.
            Some(blame)
                if blame.party == Party::Gate
                    || blame.is_lasting() && !flight.attempt.route.is_fallback && has_fallback() =>
            {
                headers.set_should_retry(true);
            }
            Some(blame) if !blame.is_lasting() && flight.reply.retry_after.is_none() => {
                headers.set_retry_after(jittered(self.pause_after_failure(flight), &mut self.random));
            }
            _ => {}
        }
        if self.follow_failure(id, flight) == CallerRetry::Forbidden {
            headers.set_should_retry(false);
        }
        flight.mark_for_retry(&mut headers);
        Some(headers)
    }
}
