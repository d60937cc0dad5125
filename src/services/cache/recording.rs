//! Copies a reply as it passes, and stores it if it was whole, sound and all that was asked for.

use weirgate_core::health::Outcome;
use weirgate_core::protocol::reply::Watch;
use weirgate_core::request::{Actions, Attempt, Call, Decision};
use weirgate_core::service::Context;
use weirgate_core::{Duration, Headers, Held, Instant};

use crate::directives::{self, Directives};
use crate::key::CacheKey;
use crate::lookup::Lookup;
use crate::store::{CachedReply, MAX_ENTRY_BYTES};

pub struct Recording {
    key: CacheKey,
    sent: Instant,
    age: Duration,
    /// As the provider allows.
    max_age: Option<Duration>,
    is_capped: bool,
    translation: Option<String>,
    media_type: String,
    pub body: Vec<u8>,
    most_bytes: usize,
    held: Held,
}

/// A reply with the status 200.
pub struct Begun<'a> {
    pub attempt: &'a Attempt,
    pub sent: Instant,
    pub headers: &'a Headers,
    /// As the caller gets it.
    pub media_type: Option<&'a str>,
}

/// How an attempt has ended.
pub struct Ended<'a> {
    pub attempt: &'a Attempt,
    pub outcome: Outcome,
    pub reply: Option<&'a Watch>,
    /// The pool has sent its last byte.
    pub is_complete: bool,
    /// Set if it was only observed.
    pub would: Option<Decision>,
}

impl Recording {
    /// `None` if it may not be kept.
    pub fn start(cx: &Context, lookup: &Lookup, call: &Call, reply: Begun) -> Option<Recording> {
        let Begun { attempt, sent, headers, media_type } = reply;
        // Providers put `no-cache` on streams only to keep proxies from buffering them, so it forbids nothing here.
        let told = Directives::of(headers);
        (attempt.is_full() && !lookup.directives.no_store && !told.no_store).then_some(())?;
        Some(Recording {
            key: lookup.key?,
            sent,
            age: directives::age(headers),
            max_age: told.shared_max_age.or(told.max_age),
            is_capped: attempt.cap.is_some(),
            translation: attempt.is_translated.then(|| attempt.dropped.to_string()),
            media_type: media_type?.to_owned(),
            body: Vec::new(),
            most_bytes: call.class(cx.policy).cache.as_ref()?.max_bytes.min(MAX_ENTRY_BYTES) as usize,
            held: cx.memory.count(0),
        })
    }

    /// Returns false if it has no room for the piece.
    pub fn add(&mut self, piece: &[u8]) -> bool {
        let fits = self.body.len() + piece.len() <= self.most_bytes && self.held.grow(piece.len());
        self.body.extend_from_slice(if fits { piece } else { &[] });
        fits
    }

    pub fn is_reusable(&self, cx: &Context, call: &Call, ended: &Ended) -> bool {
        let is_sound = |watch: &&Watch| ended.outcome == Outcome::Success && watch.seen().has_sound_ending();
        let Some(watch) = ended.reply.filter(is_sound) else { return false };
        // A budget may have lowered the cap, and the next caller may be able to pay for more.
        // A model that reasons can be stopped short of its cap.
        let is_cut_by_budget = ended.attempt.cap.is_some_and(|cap| {
            call.class(cx.policy).max_output_tokens != Some(cap)
                && watch.seen().usage().is_none_or(|usage| usage.output > cap / 2)
        });
        match ended.would {
            // An observed reply is not copied: its entry only shows that there would be one.
            Some(would) => (Actions::CAPPED | Actions::QUEUED).contains(would.actions),
            None => !is_cut_by_budget && watch.is_whole(&self.body, ended.is_complete, call.streams()),
        }
    }

    pub fn store(self, cx: &mut Context, lookup: &mut Lookup, call: &Call) {
        let Recording { key, sent, age, max_age, is_capped, translation, media_type, body, .. } = self;
        let Some(terms) = &call.class(cx.policy).cache else { return };
        if let Some(question) = &mut lookup.question {
            question.stop_embedding(cx);
        }
        let stored = cx.now();
        let expires = max_age.into_iter().map(|most| sent + most - age).fold(stored + terms.ttl, Instant::min);
        let age = age + (stored - sent);
        let entry =
            CachedReply { key, stored, age, expires, is_capped, translation, similarity: None, media_type, body };
        if stored < expires {
            lookup.store(cx).put(&entry, lookup.question.as_ref().and_then(|it| it.meaning()), terms.max_bytes);
        }
    }
}
