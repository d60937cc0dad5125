//! Whether a request may use its class's cache, and which stored replies fit it.

use weirgate_core::policy::{self, Policy};
use weirgate_core::protocol::request::Wording;
use weirgate_core::request::Call;
use weirgate_core::service::Context;
use weirgate_core::{Headers, Id, Instant, Stage};

use crate::directives::Directives;
use crate::key::{CacheKey, KeyBuilder};
use crate::question::Question;
use crate::store::{CachedReply, Store};

pub struct Lookup {
    pub directives: Directives,
    /// `None` if it may not be cached.
    pub key: Option<CacheKey>,
    pub question: Option<Question>,
    class: Id,
}

/// Why a request is never cached, if so.
pub fn objection(terms: &policy::Cache, call: &Call) -> Option<&'static str> {
    let (needs, profile) = (&call.body.needs, &call.profile);
    let objections = [
        (call.primary.api.is_general(), "the gate cannot tell a whole answer in its API"),
        (!terms.workloads.include(profile.workload.as_deref()), "its workload is not approved for the cache"),
        (!profile.sensitivities.is_empty(), "it is sensitive"),
        (needs.hosted_tools, "it uses tools that the provider runs"),
        (needs.server_state, "it depends on state at the provider"),
    ];
    objections.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

/// Whether it could not start at once, in full, on a healthy pool of its own model.
fn is_scarce_for(cx: &Context, call: &Call) -> bool {
    let (ledger, now) = (cx.ledger(), cx.replica.moment());
    call.primary.pools(cx.policy, &call.profile).all(|it| ledger.stage(it.pool(cx.policy).id, now.at) != Stage::Normal)
        || !cx
            .draft(call)
            .is_ok_and(|(claim, attempt)| attempt.is_full() && ledger.expected_wait(&claim, now).is_zero())
}

impl Lookup {
    /// `None` if its class has no cache.
    pub fn of(policy: &Policy, call: &Call, headers: &Headers, body: &[u8]) -> Option<Lookup> {
        let (class, route) = (call.class(policy), &call.primary);
        let terms = class.cache.as_ref()?;
        let mut lookup = Lookup { directives: Directives::of(headers), key: None, question: None, class: class.id };
        let is_eligible = objection(terms, call).is_none();
        if let Some(wording) = is_eligible.then(|| Wording::of(body)).flatten().filter(|it| !it.asks_to_store()) {
            let key = KeyBuilder::default()
                .with(&call.caller.tenant)
                .with([u8::from(class.terms.is_observed)])
                .with(class.max_output_tokens.unwrap_or(0).to_le_bytes())
                .with_model(policy, route.model(policy), &route.name)
                .with_headers(headers, terms);
            let question = |terms| Question::of(policy, terms, call, headers, &wording, &key);
            lookup.question = terms.semantic.as_ref().and_then(question);
            lookup.key = Some(key.finish(&wording, &[]));
        }
        Some(lookup)
    }

    pub fn store<'a>(&self, cx: &Context<'a>) -> Store<'a> {
        Store::of(cx.shared, self.class)
    }

    pub fn may_reuse(&self, cx: &Context, call: &Call) -> bool {
        call.class(cx.policy).cache.as_ref().is_some_and(|terms| {
            self.key.is_some()
                && self.directives.allow_reuse()
                && (self.directives.only_if_cached || !terms.only_when_scarce || is_scarce_for(cx, call))
        })
    }

    /// The policy may have become stricter since the entry was stored.
    pub fn accepts(&self, entry: &CachedReply, terms: &policy::Cache, now: Instant) -> bool {
        let is_near = |similarity| terms.semantic.as_ref().is_some_and(|it| similarity >= it.similarity);
        now + self.directives.min_fresh < entry.expires.min(entry.stored + terms.ttl)
            && self.directives.max_age.is_none_or(|most| entry.age(now) <= most)
            && entry.similarity.is_none_or(is_near)
    }

    /// The reply to an identical request.
    pub fn find_exact(&self, cx: &Context, call: &Call) -> Option<CachedReply> {
        let terms = call.class(cx.policy).cache.as_ref()?;
        self.store(cx).page(self.key?).entry().filter(|entry| self.accepts(entry, terms, cx.now()))
    }

    /// The match is stored under this request's key too, for its followers and repeats. It gets no vector, or
    /// a chain of near questions could lead to a far one.
    pub fn find_similar(&self, cx: &Context, call: &Call) -> Option<CachedReply> {
        let (terms, store) = (call.class(cx.policy).cache.as_ref()?, self.store(cx));
        let (entry, similarity) = store
            .nearest(self.question.as_ref()?.meaning()?, terms.semantic.as_ref()?.similarity)
            .find(|(entry, _)| self.accepts(entry, terms, cx.now()))?;
        let entry = CachedReply { key: self.key?, similarity: Some(similarity), ..entry };
        store.put(&entry, None, terms.max_bytes);
        Some(entry)
    }
}
