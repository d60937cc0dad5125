//! Copies a reply as it passes, and stores it if it was whole, sound and all that was asked for.

use super::Gate;
use super::caching::Caching;
use super::call::{Attempt, Call};
use super::memory::Held;
use super::observing::QUEUED;
use super::running::Flight;
use crate::books::{Books, RequestId};
use crate::cache::directives::{self, Directives};
use crate::cache::{Entry, MAX_ENTRY_BYTES, Store};
use crate::clock::Micros;
use crate::headers::Headers;
use crate::health::Outcome;
use crate::host::Host;

/// Of all the replies that one worker is copying. One that would go beyond it is not kept.
const MAX_RECORDED_BYTES: usize = 64 << 20;

pub(super) struct Recording {
    /// With no body and no time of storing yet.
    entry: Entry,
    body: Vec<u8>,
    most_bytes: usize,
    held: Held,
}

impl Caching {
    /// `piece` is as the caller gets it.
    pub(super) fn record<H: Host>(
        &mut self,
        books: &mut Books<H>,
        id: RequestId,
        recording: &mut Option<Box<Recording>>,
        piece: &[u8],
    ) {
        let Some(Recording { body, most_bytes, held, .. }) = recording.as_deref_mut() else { return };
        let fits = body.len() + piece.len() <= *most_bytes && self.recorded_bytes + piece.len() <= MAX_RECORDED_BYTES;
        if fits && held.grow(piece.len()) {
            self.recorded_bytes += piece.len();
            return body.extend_from_slice(piece);
        }
        self.recorded_bytes -= body.len();
        *recording = None;
        self.resign(books, id);
    }
}

impl<H: Host> Gate<H> {
    /// `None` if a reply that starts so may not be kept.
    pub(super) fn start_recording(
        &self,
        call: &Call,
        attempt: &Attempt,
        sent: Micros,
        (status, headers): (u64, &Headers),
    ) -> Option<Box<Recording>> {
        let (lookup, key, terms) = call.cached_as(&self.policy)?;
        // Providers put `no-cache` on streams only to keep proxies from buffering them, so it forbids nothing here.
        let told = Directives::of(headers);
        let is_allowed = attempt.is_full() && !lookup.directives.no_store && !told.no_store;
        let born = sent.cast_signed() - directives::age(headers).cast_signed();
        let entry = Entry {
            key,
            born,
            stored: 0,
            expires: told.shared_max_age.or(told.max_age).map_or(Micros::MAX, |life| life.saturating_add_signed(born)),
            is_capped: attempt.cap.is_some(),
            similarity: None,
            media_type: headers.text("content-type")?.to_owned(),
            body: String::new(),
        };
        let most_bytes = terms.max_bytes.min(MAX_ENTRY_BYTES) as usize;
        (is_allowed && status == 200)
            .then(|| Box::new(Recording { entry, body: Vec::new(), most_bytes, held: self.memory.count(0) }))
    }

    /// Call when an attempt has ended.
    pub(super) fn keep_reply(
        &mut self,
        id: RequestId,
        call: &Call,
        attempt: &Attempt,
        flight: &mut Flight,
        outcome: Outcome,
    ) {
        if let Some(recording) = flight.recording.take() {
            self.caching.recorded_bytes -= recording.body.len();
            if outcome == Outcome::Success && self.is_reusable(call, attempt, flight, &recording.body) {
                self.store(id, call, *recording);
            }
        }
        if !matches!(outcome, Outcome::Abandoned | Outcome::OutOfTime) {
            self.caching.resign(&mut self.books, id);
        }
    }

    fn is_reusable(&self, call: &Call, attempt: &Attempt, flight: &Flight, body: &[u8]) -> bool {
        let Some(watch) = flight.watch.as_ref().filter(|watch| watch.seen().has_sound_ending()) else { return false };
        // A budget may have lowered the cap, and the next caller may be able to pay for more.
        // A model that reasons can be stopped short of its cap.
        let is_cut_by_budget = attempt.cap.is_some_and(|cap| {
            call.class(&self.policy).max_output_tokens != Some(cap)
                && watch.seen().usage().is_none_or(|usage| usage.output > cap / 2)
        });
        match flight.would {
            // An observed reply is not copied: its entry only shows that there would be one.
            Some(would) => matches!(would.action, "served" | "capped" | QUEUED),
            None => !is_cut_by_budget && watch.is_whole(body, flight.is_complete, call.streams()),
        }
    }

    /// For a reply that the gate has put together itself.
    pub(super) fn store_whole(&mut self, id: RequestId, call: &Call, recording: Recording, body: &str) {
        if body.len() <= recording.most_bytes {
            self.store(id, call, Recording { body: body.into(), ..recording });
        }
    }

    fn store(&mut self, id: RequestId, call: &Call, Recording { entry, body, .. }: Recording) {
        let vector = self.take_vector(id);
        let (Some((lookup, _, terms)), Ok(body)) = (call.cached_as(&self.policy), String::from_utf8(body)) else {
            return;
        };
        let now = self.books.now();
        let entry = Entry { stored: now, expires: entry.expires.min(now + terms.ttl), body, ..entry };
        let meaning = lookup.question.as_ref().and_then(|it| it.meaning(vector.as_ref()));
        if now < entry.expires {
            Store::of(&self.books, call.class(&self.policy).id).put(&entry, meaning, terms.max_bytes);
        }
    }
}
