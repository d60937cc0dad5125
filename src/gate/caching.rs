//! Answers a request from its class's cache. A miss may wait for an identical call (`following`), or look for a
//! question that means the same (`comparing`), before it is admitted and its reply is kept (`recording`).

use hashbrown::HashMap;

use super::action::{Action, Reply};
use super::call::{Attempt, Call};
use super::comparing::Question;
use super::conclusion::subject;
use super::following::{Follow, Followers, Led, Turn};
use super::reading::Head;
use super::{Gate, Step};
use crate::books::RequestId;
use crate::cache::directives::Directives;
use crate::cache::key::{Draft, Key};
use crate::cache::{Entry, Store, eligibility};
use crate::classify::Profile;
use crate::clock::{Micros, SECOND};
use crate::decision::Decision;
use crate::health::Stage;
use crate::host::Host;
use crate::metrics::Timing;
use crate::policy::{Cache, Policy};
use crate::protocol::request::{Body, Wording};
use crate::refusal::{Reason, Refusal};
use crate::route::Route;

const SWEEP_EVERY: Micros = SECOND;
const ERASED_PER_SWEEP: usize = 64;

/// What a request needs to use its class's cache.
pub(super) struct Lookup {
    pub directives: Directives,
    /// `None` if it may not be cached.
    pub key: Option<Key>,
    pub question: Option<Question>,
}

/// This worker's part in the caches.
#[derive(Default)]
pub(super) struct Caching {
    pub leads: HashMap<RequestId, Led>,
    pub followers: Followers,
    /// The errand that embeds each request's question.
    pub embeddings: HashMap<RequestId, RequestId>,
    /// Of the replies that are being recorded.
    pub recorded_bytes: usize,
    next_sweep: Micros,
}

impl Caching {
    pub fn is_idle(&self) -> bool {
        self.leads.is_empty() && self.followers.is_empty() && self.embeddings.is_empty() && self.recorded_bytes == 0
    }
}

impl Lookup {
    /// `None` if its class has no cache.
    pub fn of(
        policy: &Policy,
        head: &Head,
        (profile, route, body): (&Profile, &Route, &Body),
        bytes: &[u8],
    ) -> Option<Box<Lookup>> {
        let class = &policy.classes[profile.class];
        let terms = class.cache.as_ref().filter(|_| !head.tries.is_errand)?;
        let mut lookup = Box::new(Lookup { directives: Directives::of(&head.headers), key: None, question: None });
        let is_eligible = eligibility::objection(terms, profile, body).is_none();
        if let Some(wording) = is_eligible.then(|| Wording::of(bytes)).flatten().filter(|it| !it.asks_to_store()) {
            let draft = Draft::default()
                .with(&head.caller.tenant)
                .with([u8::from(class.terms.is_observed)])
                .with(class.max_output_tokens.unwrap_or(0).to_le_bytes())
                .with_model(route.pool(policy), route.upstream_name(policy).unwrap_or(&route.name))
                .with_headers(&head.headers, terms);
            lookup.question = terms.semantic.as_ref().and_then(|it| Question::of(policy, it, head, &wording, &draft));
            lookup.key = Some(draft.finish(&wording, &[]));
        }
        Some(lookup)
    }

    /// The policy may have become stricter since the entry was stored.
    pub fn accepts(&self, entry: &Entry, terms: &Cache, now: Micros) -> bool {
        let is_near = |similarity| terms.semantic.as_ref().is_some_and(|it| similarity >= it.similarity);
        now + self.directives.min_fresh < entry.expires.min(entry.stored + terms.ttl)
            && self.directives.max_age.is_none_or(|most| entry.age(now) <= most)
            && entry.similarity.is_none_or(is_near)
    }
}

impl Call {
    /// Set if it may be cached.
    pub(super) fn cached_as<'a>(&'a self, policy: &'a Policy) -> Option<(&'a Lookup, Key, &'a Cache)> {
        let lookup = self.lookup.as_deref()?;
        Some((lookup, lookup.key?, self.class(policy).cache.as_ref()?))
    }
}

impl<H: Host> Gate<H> {
    pub(super) fn consult_cache(&mut self, id: RequestId, call: Box<Call>) -> Step {
        let caught_up = self.books.catch_up();
        self.note(caught_up);
        let (now, directives) = (self.books.now(), call.lookup.as_ref().map(|it| it.directives).unwrap_or_default());
        let is_duplicate = call.key.as_ref().is_some_and(|key| self.books.ledger().check_key(key, now).is_err());
        let may_reuse = self.may_reuse(&call);
        let is_due_refusal = is_duplicate || now >= call.deadline();
        if call.class(&self.policy).terms.is_observed {
            return self.observe_with_cache(id, call, may_reuse && !is_due_refusal);
        }
        if directives.only_if_cached {
            return match may_reuse.then(|| self.stored_for(&call)).flatten() {
                Some(entry) => self.replay(&call, entry, "hit"),
                None => {
                    self.count_lookup(&call, "miss");
                    let message = "No stored reply fits it; drop `only-if-cached` to ask the model.";
                    self.refuse_call(&call, Refusal::new(Reason::NotCached, message))
                }
            };
        }
        if is_due_refusal || directives.no_store || call.cached_as(&self.policy).is_none() {
            return self.pass_cache(id, call, "skipped");
        }
        self.take_turn(id, call, may_reuse, None)
    }

    /// `follow` is set if it has been waiting for another's reply.
    pub(super) fn take_turn(
        &mut self,
        id: RequestId,
        mut call: Box<Call>,
        may_reuse: bool,
        follow: Option<Follow>,
    ) -> Step {
        let turn = self.find_turn(id, &call, may_reuse, follow);
        if let Some(follow) = follow.filter(|_| !matches!(turn, Turn::Follow(_))) {
            follow.end(&mut call, self.books.now());
        }
        match turn {
            Turn::Replay(entry) => self.replay(&call, entry, if follow.is_some() { "shared" } else { "hit" }),
            Turn::Follow(follow) => self.keep_following(id, call, follow),
            // Its leader has asked the embedder already, and a retry did so on its first attempt.
            Turn::Alone if follow.is_some() || call.tries.made() > 0 => self.pass_cache(id, call, "miss"),
            Turn::Lead | Turn::Alone => self.compare(id, call, may_reuse),
        }
    }

    /// Sends it on its usual way.
    pub(super) fn pass_cache(&mut self, id: RequestId, call: Box<Call>, outcome: &'static str) -> Step {
        self.count_lookup(&call, outcome);
        self.batch_or_admit(id, call)
    }

    pub(super) fn may_reuse(&self, call: &Call) -> bool {
        call.cached_as(&self.policy).is_some_and(|(Lookup { directives, .. }, _, terms)| {
            directives.allow_reuse()
                && (directives.only_if_cached || !terms.only_when_scarce || self.is_scarce_for(call))
        })
    }

    /// Whether it could not start at once, in full, on a healthy pool of its own model.
    fn is_scarce_for(&self, call: &Call) -> bool {
        let (ledger, now) = (self.books.ledger(), self.books.moment());
        ledger.stage(call.primary.pool(&self.policy).id, now.at) != Stage::Normal
            || !call
                .draft(&call.choice(&self.policy, ledger, now))
                .is_ok_and(|(claim, attempt)| attempt.is_full() && ledger.expected_wait(&claim, now) == 0)
    }

    fn stored_for(&self, call: &Call) -> Option<Entry> {
        let (lookup, key, terms) = call.cached_as(&self.policy)?;
        let entry = Store::of(&self.books, call.class(&self.policy).id).page(key).entry();
        entry.filter(|entry| lookup.accepts(entry, terms, self.books.now()))
    }

    /// What would have been cached takes no ticket.
    fn observe_with_cache(&mut self, id: RequestId, mut call: Box<Call>, may_reuse: bool) -> Step {
        if !may_reuse || self.stored_for(&call).is_none() {
            return self.observe(id, call);
        }
        call.lookup = None;
        let attempt = Attempt::plain(call.primary.clone());
        self.send(id, call, attempt, Some(Decision::to("cached")))
    }

    /// It takes no ticket, so nothing is charged.
    pub(super) fn replay(&mut self, call: &Call, entry: Entry, outcome: &'static str) -> Step {
        let (now, action) = (self.books.now(), if entry.is_capped { "capped,cached" } else { "cached" });
        let mut headers = self.common_receipt(call, now, call.tries.made());
        self.tell_allowance(&call.claim(&self.policy, self.books.ledger(), &call.primary), &mut headers);
        if !call.primary.name.is_empty() {
            headers.set("x-weirgate-model", &call.primary.name);
        }
        headers.set("x-weirgate-action", action);
        headers.set("content-type", &entry.media_type);
        headers.set("age", entry.age(now) / SECOND);
        if let Some(similarity) = entry.similarity {
            headers.set("x-weirgate-similarity", format_args!("{similarity:.3}"));
        }
        self.count_lookup(call, if entry.similarity.is_some() { "similar" } else { outcome });
        let subject = subject(&self.policy, &mut self.books, call, &call.primary);
        self.metrics.time(&self.books.host, subject, Timing::Duration, now - call.tries.arrived);
        let record = self.conclude(call, None, Decision::to(action));
        Step::finish(Action::Reply(Reply { status: 200, headers: headers.set, body: entry.body }), Some(record))
    }

    pub(super) fn count_lookup(&mut self, call: &Call, outcome: &'static str) {
        self.metrics.count_lookup(&self.books.host, call.class(&self.policy), outcome);
    }

    /// Call when a request has been settled.
    pub(super) fn leave_cache(&mut self, id: RequestId) {
        if !self.caching.is_idle() {
            self.caching.hand_over(&mut self.books, id);
            self.cancel_embedding(id);
        }
    }

    /// Call on every tick. It also empties the cache of a class that no longer has one.
    pub(super) fn sweep_caches(&mut self) {
        let now = self.books.now();
        if now < self.caching.next_sweep || !self.books.has_latest_policy() {
            return;
        }
        let mut has_more = false;
        for store in Store::all(&self.books) {
            let class = self.policy.classes.iter().find(|class| class.id == store.class());
            let limit = class.and_then(|class| class.cache.as_ref()).map_or(0, |terms| terms.max_bytes);
            has_more |= store.sweep(limit, now, ERASED_PER_SWEEP);
            class.into_iter().for_each(|class| self.metrics.set_cache_bytes(&self.books.host, class, store.bytes()));
        }
        self.caching.next_sweep = if has_more { now } else { now + SWEEP_EVERY };
    }
}
