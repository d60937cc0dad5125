//! What the gate asks of the cache, in the order of a request's life.

use hashbrown::HashMap;
use serde::Serialize;
use weirgate_core::health::Outcome;
use weirgate_core::request::{Actions, Attempt, Call, Reply, Summary};
use weirgate_core::service::{Answer, Context, Next};
use weirgate_core::telemetry::Timing;
use weirgate_core::{Duration, Headers, Instant, Reason, Refusal, RequestId, SECOND};

use crate::lookup::{self, Lookup};
use crate::recording::{Begun, Ended, Recording};
use crate::single_flight::{Follower, Role, SingleFlight};
use crate::store::{CachedReply, Store};

const SWEEP_EVERY: Duration = SECOND;
const ERASED_PER_SWEEP: usize = 64;
/// Of all the replies that one worker is copying. One that would go beyond it is not kept.
const MAX_RECORDED_BYTES: usize = 64 << 20;

/// One worker's part in the caches.
#[derive(Default)]
pub struct Cache {
    lookups: HashMap<RequestId, Lookup>,
    single_flight: SingleFlight,
    recordings: HashMap<RequestId, Recording>,
    recorded_bytes: usize,
    next_sweep: Instant,
}

/// What a request would have of its class's cache.
#[derive(Debug, Serialize)]
pub struct CacheUse {
    pub reuses: bool,
    pub stores: bool,
    /// Why it reuses no reply.
    pub why_not: Option<&'static str>,
    /// It takes nothing but a stored reply.
    #[serde(skip)]
    pub insists: bool,
}

/// A request that is about to be refused must not be answered instead.
fn is_due_refusal(cx: &Context, call: &Call) -> bool {
    cx.now() >= call.deadline() || call.key.as_ref().is_some_and(|key| cx.ledger().check_key(key, cx.now()).is_err())
}

fn count(cx: &mut Context, call: &Call, outcome: &'static str, next: Next) -> Next {
    cx.metrics.count_lookup(call.class(cx.policy), outcome);
    next
}

/// It takes no ticket, so nothing is charged.
fn replay(cx: &mut Context, call: &Call, entry: CachedReply, outcome: &'static str) -> Next {
    let (now, age) = (cx.now(), entry.age(cx.now()).as_secs().to_string());
    let mut headers = vec![("content-type".into(), entry.media_type), ("age".into(), age)];
    headers.extend(entry.similarity.map(|it| ("x-weirgate-similarity".into(), format!("{it:.3}"))));
    let actions = Actions::CACHED
        | Actions::CAPPED.only_if(entry.is_capped)
        | Actions::TRANSLATED.only_if(entry.translation.is_some());
    headers.extend(entry.translation.filter(|it| !it.is_empty()).map(|it| ("x-weirgate-dropped".into(), it)));
    let reply = Reply { status: 200, headers, body: entry.body, refusal: None };
    let summary = Summary::unsent(call, actions, now);
    cx.time(call, &call.primary, Timing::Duration, now - call.history.arrived);
    let outcome = if entry.similarity.is_some() { "similar" } else { outcome };
    count(cx, call, outcome, Next::Answer(Answer { reply, summary }.into()))
}

impl Cache {
    /// Call while a caller's headers and body are at hand.
    pub fn prepare(&mut self, cx: &Context, id: RequestId, call: &Call, headers: &Headers, body: &[u8]) {
        self.lookups.extend(Lookup::of(cx.policy, call, headers, body).map(|lookup| (id, lookup)));
    }

    pub fn look_up(&mut self, cx: &mut Context, id: RequestId, call: &mut Call) -> Next {
        let Some(lookup) = self.lookups.get(&id) else { return Next::Continue };
        _ = cx.replica.catch_up();
        let may_reuse = lookup.may_reuse(cx, call);
        if lookup.directives.only_if_cached {
            let message = "No stored reply fits it; drop `only-if-cached` to ask the model.";
            return match may_reuse.then(|| lookup.find_exact(cx, call)).flatten() {
                Some(entry) => replay(cx, call, entry, "hit"),
                None => count(cx, call, "miss", Next::Refuse(Refusal::new(Reason::NotCached, message))),
            };
        }
        if is_due_refusal(cx, call) || lookup.directives.no_store || lookup.key.is_none() {
            return count(cx, call, "skipped", Next::Continue);
        }
        self.join(cx, id, call, may_reuse, None)
    }

    /// In place of `look_up`, for a call that is only observed.
    pub fn would_answer(&mut self, cx: &mut Context, id: RequestId, call: &Call) -> bool {
        let Some(lookup) = self.lookups.get(&id) else { return false };
        _ = cx.replica.catch_up();
        let is_hit = lookup.may_reuse(cx, call) && !is_due_refusal(cx, call) && lookup.find_exact(cx, call).is_some();
        is_hit && self.lookups.remove(&id).is_some()
    }

    fn join(
        &mut self,
        cx: &mut Context,
        id: RequestId,
        call: &mut Call,
        may_reuse: bool,
        earlier: Option<Follower>,
    ) -> Next {
        let Some(lookup) = self.lookups.get_mut(&id) else { return Next::Continue };
        let role = self.single_flight.join(cx, id, call, lookup, may_reuse, earlier.as_ref());
        if let Some(follower) = earlier.as_ref().filter(|_| !matches!(role, Role::Follower { .. })) {
            follower.end(call, cx.now());
        }
        match role {
            Role::Hit(entry) => replay(cx, call, entry, if earlier.is_some() { "shared" } else { "hit" }),
            Role::Follower { until } => Next::Park { until },
            // Its leader has asked the embedder already, and a retry did so on its first attempt.
            Role::Alone if earlier.is_some() || call.history.attempts() > 0 => count(cx, call, "miss", Next::Continue),
            // A request that may not reuse a reply does not wait: its vector is only for storing its own.
            Role::Leader | Role::Alone => {
                match lookup.question.as_mut().and_then(|it| it.embed(cx, call, may_reuse.then_some(id))) {
                    Some(until) if may_reuse => Next::Park { until },
                    _ => count(cx, call, if may_reuse { "miss" } else { "skipped" }, Next::Continue),
                }
            }
        }
    }

    /// For a request that waited for its leader, or for the embedder.
    pub fn resume(&mut self, cx: &mut Context, id: RequestId, call: &mut Call) -> Next {
        match self.single_flight.stop_following(id) {
            Some(_) if cx.now() >= call.deadline() => count(cx, call, "miss", Next::Refuse(Refusal::out_of_time())),
            Some(follower) => self.join(cx, id, call, true, Some(follower)),
            None => {
                let Some(lookup) = self.lookups.get_mut(&id) else { return Next::Continue };
                let has_vector = lookup.question.as_mut().is_some_and(|question| {
                    question.stop_embedding(cx);
                    question.meaning().is_some()
                });
                // The embedder's time is no part of its `max_wait`.
                call.ready = cx.now();
                match lookup.find_similar(cx, call) {
                    Some(entry) => replay(cx, call, entry, "similar"),
                    None => count(cx, call, if has_vector { "miss" } else { "no_embedding" }, Next::Continue),
                }
            }
        }
    }

    /// Call when a request enters a queue, with when its wait began, and when it leaves one.
    pub fn set_queued(&mut self, cx: &mut Context, id: RequestId, since: Option<Instant>) {
        self.single_flight.set_queued(cx, id, since);
    }

    /// Call when it is clear that a request will bring no reply to keep.
    pub fn give_up(&mut self, cx: &mut Context, id: RequestId) {
        self.take_recording(id);
        self.single_flight.resign(cx, id);
    }

    /// For a reply with the status 200, to an attempt that was `sent` then.
    pub fn start_recording(&mut self, cx: &mut Context, id: RequestId, call: &Call, reply: Begun) {
        match self.lookups.get(&id).and_then(|lookup| Recording::start(cx, lookup, call, reply)) {
            Some(recording) => _ = self.recordings.insert(id, recording),
            None => self.give_up(cx, id),
        }
    }

    /// `piece` is as the caller gets it.
    pub fn record(&mut self, cx: &mut Context, id: RequestId, piece: &[u8]) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        if self.recorded_bytes + piece.len() <= MAX_RECORDED_BYTES && recording.add(piece) {
            self.recorded_bytes += piece.len();
        } else {
            self.give_up(cx, id);
        }
    }

    fn take_recording(&mut self, id: RequestId) -> Option<Recording> {
        self.recordings.remove(&id).inspect(|recording| self.recorded_bytes -= recording.body.len())
    }

    pub fn finish_recording(&mut self, cx: &mut Context, id: RequestId, call: &Call, ended: Ended) {
        if let Some((recording, lookup)) = self.take_recording(id).zip(self.lookups.get_mut(&id))
            && recording.is_reusable(cx, call, &ended)
        {
            recording.store(cx, lookup, call);
        }
        if !matches!(ended.outcome, Outcome::Abandoned | Outcome::OutOfTime) {
            self.single_flight.resign(cx, id);
        }
    }

    /// Call when a service has answered. What a model wrote for it is kept.
    pub fn keep_answer(&mut self, cx: &mut Context, id: RequestId, call: &Call, Answer { reply, summary }: &Answer) {
        let is_good = reply.status == 200 && summary.outcome() == Some(Outcome::Success);
        let Some((sent, lookup)) = summary.sent.as_ref().filter(|_| is_good).zip(self.lookups.get_mut(&id)) else {
            return;
        };
        let headers = reply.headers.iter().map(|(name, value)| (&**name, value)).collect();
        let attempt = Attempt::plain(sent.route.clone());
        let begun =
            Begun { attempt: &attempt, sent: sent.at, headers: &headers, media_type: headers.text("content-type") };
        if let Some(mut recording) = Recording::start(cx, lookup, call, begun)
            && recording.add(&reply.body)
        {
            recording.store(cx, lookup, call);
        }
    }

    /// Call when a request has ended.
    pub fn forget(&mut self, cx: &mut Context, id: RequestId) {
        let Some(lookup) = self.lookups.remove(&id) else { return };
        self.take_recording(id);
        self.single_flight.stop_following(id);
        self.single_flight.hand_over(cx, id);
        if let Some(mut question) = lookup.question {
            question.stop_embedding(cx);
        }
    }

    pub fn poll(&mut self, cx: &mut Context, is_tick: bool) {
        self.single_flight.wake_followers(cx, is_tick);
        if is_tick && cx.now() >= self.next_sweep && cx.replica.has_latest_policy() {
            self.sweep(cx);
        }
    }

    /// It also empties the cache of a class that no longer has one.
    fn sweep(&mut self, cx: &mut Context) {
        let mut has_more = false;
        for store in Store::all(cx.shared) {
            let class = cx.policy.classes.iter().find(|class| class.id == store.class());
            let limit = class.and_then(|class| class.cache.as_ref()).map_or(0, |terms| terms.max_bytes);
            has_more |= store.sweep(limit, cx.now(), ERASED_PER_SWEEP);
            if let Some(class) = class {
                cx.metrics.set_cache_bytes(class, store.bytes());
            }
        }
        self.next_sweep = if has_more { cx.now() } else { cx.now() + SWEEP_EVERY };
    }

    pub fn is_idle(&self) -> bool {
        self.lookups.is_empty() && self.recorded_bytes == 0
    }

    /// `None` if its class has no cache.
    pub fn explain(&self, cx: &Context, id: RequestId, call: &Call) -> Option<CacheUse> {
        let (terms, lookup) = call.class(cx.policy).cache.as_ref().zip(self.lookups.get(&id))?;
        let objection = lookup::objection(terms, call)
            .or(lookup.key.is_none().then_some("it asks the provider to store it, or has too many fields"));
        let why_not = objection.or(match (lookup.may_reuse(cx, call), lookup.directives.allow_reuse()) {
            (true, _) => None,
            (false, true) => Some("it can start at once, and the cache is `only_when_scarce`"),
            (false, false) => Some("its `Cache-Control` says so"),
        });
        let insists = lookup.directives.only_if_cached;
        let stores = objection.is_none() && !lookup.directives.no_store && !insists;
        Some(CacheUse { reuses: why_not.is_none(), stores, why_not, insists })
    }
}
