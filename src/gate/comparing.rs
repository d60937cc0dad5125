//! The semantic cache: an errand embeds a request's question, and the reply to a near one with the same gist is
//! replayed.

use serde::Deserialize;
use serde_json::json;

use super::call::Call;
use super::errand::Errand;
use super::reading::Head;
use super::{Gate, Stage, Step};
use crate::books::RequestId;
use crate::cache::key::{Draft, Key};
use crate::cache::{Capitals, Entry, Gist, Meaning, Store, Vector};
use crate::classify::Profile;
use crate::clock::MILLISECOND;
use crate::headers::Headers;
use crate::host::Host;
use crate::policy::{Policy, Semantic};
use crate::protocol::keys;
use crate::protocol::request::Wording;

/// Small models read about 256 tokens and drop the rest, so longer texts that differ near the end would match.
const MAX_QUESTION_BYTES: usize = 1024;
/// An escape such as `\u0041` takes six bytes for one.
const MAX_ESCAPED_BYTES: usize = 6 * MAX_QUESTION_BYTES;

/// The last user turn of a request.
pub(super) struct Question {
    /// The key of its gist and all the rest.
    context: Key,
    capitals: Capitals,
    vector: Option<Vector>,
    /// The headers and the body of the call to the embedder, until that is made.
    request: Option<(Headers, Vec<u8>)>,
}

#[derive(Deserialize)]
struct Embeddings {
    data: [Embedding; 1],
}

#[derive(Deserialize)]
struct Embedding {
    embedding: Vec<f32>,
}

impl Question {
    /// `draft` has all of the request but its body.
    pub fn of(policy: &Policy, terms: &Semantic, head: &Head, wording: &Wording, draft: &Draft) -> Option<Question> {
        let strings = wording.question(head.endpoint.api.filter(|api| !wording.may_be_continued(*api))?);
        (strings.iter().map(|string| string.len()).sum::<usize>() <= MAX_ESCAPED_BYTES).then_some(())?;
        let texts = strings.iter().map(|string| serde_json::from_str(string).ok()).collect::<Option<Vec<String>>>()?;
        let text = Some(texts.join("\n")).filter(|text| !text.trim().is_empty() && text.len() <= MAX_QUESTION_BYTES)?;
        let Gist { words, capitals } = Gist::of(&text)?;

        let embedder = &policy.models[policy.model(&terms.model)?];
        let name = embedder.upstream_name.as_ref().unwrap_or(&terms.model);
        let own = [(":method", "POST"), (":path", "/v1/embeddings"), ("content-type", "application/json")];
        let callers = keys::carriers(&head.headers).into_iter().chain([":authority"]);
        let headers = own.into_iter().chain(callers.filter_map(|name| Some((name, head.headers.text(name)?))));
        Some(Question {
            context: draft.clone().with_model(&policy.pools[embedder.pool], name).with(words).finish(wording, &strings),
            capitals,
            vector: None,
            request: Some((headers.collect(), json!({"model": terms.model, "input": text}).to_string().into_bytes())),
        })
    }

    /// `late_vector` is for a request that did not wait for its own.
    pub fn meaning<'a>(&'a self, late_vector: Option<&'a Vector>) -> Option<Meaning<'a>> {
        Some(Meaning { context: self.context, capitals: self.capitals, vector: self.vector.as_ref().or(late_vector)? })
    }
}

impl Call {
    fn question(&mut self) -> Option<&mut Question> {
        self.lookup.as_mut()?.question.as_mut()
    }
}

impl<H: Host> Gate<H> {
    /// A request that may not reuse a reply does not wait: its vector is only for storing its own.
    pub(super) fn compare(&mut self, id: RequestId, mut call: Box<Call>, may_reuse: bool) -> Step {
        let request = call.question().and_then(|question| question.request.take());
        let terms = call.class(&self.policy).cache.as_ref().and_then(|cache| cache.semantic.as_ref());
        if let Some(((headers, body), terms)) = request.zip(terms) {
            let timeout = terms.timeout.min(call.deadline().saturating_sub(self.books.now()) / 2);
            let profile = Profile {
                timeout,
                deadline_unix_ms: self.books.unix_ms() + timeout / MILLISECOND,
                max_wait: call.profile.max_wait.min(timeout),
                max_cost: None,
                ..call.profile.clone()
            };
            let (caller, key_pool) = (call.caller.clone(), Some(call.primary.model(&self.policy).pool));
            let waiter = may_reuse.then_some(id);
            let errand = self.start_errand(Errand { caller, profile, headers, body, key_pool, waiter });
            self.caching.embeddings.insert(id, errand);
            if may_reuse {
                let due = self.books.now() + timeout;
                return Step::stay(Stage::Comparing(call), due);
            }
        }
        self.pass_cache(id, call, if may_reuse { "miss" } else { "skipped" })
    }

    /// The embedder has answered, or has had its time.
    pub(super) fn revisit_comparing(&mut self, id: RequestId, mut call: Box<Call>) -> Step {
        let vector = self.take_vector(id);
        let outcome = if vector.is_some() { "miss" } else { "no_embedding" };
        call.question().into_iter().for_each(|question| question.vector = vector.clone());
        // The embedder's time is no part of its `max_wait`.
        call.ready = self.books.now();
        match self.adopt_nearest(&call) {
            Some(entry) => self.replay(&call, entry, "similar"),
            None => self.pass_cache(id, call, outcome),
        }
    }

    /// The match is stored under this request's key too, for its followers and repeats. It gets no vector, or
    /// a chain of near questions could lead to a far one.
    fn adopt_nearest(&self, call: &Call) -> Option<Entry> {
        let (lookup, key, terms) = call.cached_as(&self.policy)?;
        let (question, store) = (lookup.question.as_ref()?, Store::of(&self.books, call.class(&self.policy).id));
        let (entry, similarity) = store
            .nearest(question.meaning(None)?, terms.semantic.as_ref()?.similarity)
            .find(|(entry, _)| lookup.accepts(entry, terms, self.books.now()))?;
        let entry = Entry { key, similarity: Some(similarity), ..entry };
        store.put(&entry, None, terms.max_bytes);
        Some(entry)
    }

    /// Ends the request's errand, whether or not it has returned.
    pub(super) fn take_vector(&mut self, id: RequestId) -> Option<Vector> {
        let returned = self.caching.embeddings.get(&id).copied().and_then(|errand| self.take_errand(errand));
        self.cancel_embedding(id);
        // Another model's vectors cannot be compared with this one's.
        let is_own = |action: &str| !action.contains("rerouted");
        let returned = returned.filter(|it| it.status == 200 && it.header("x-weirgate-action").is_some_and(is_own))?;
        let Embeddings { data: [Embedding { embedding }] } = serde_json::from_slice(&returned.body).ok()?;
        Vector::of(&embedding)
    }

    pub(super) fn cancel_embedding(&mut self, id: RequestId) {
        self.caching.embeddings.remove(&id).into_iter().for_each(|errand| self.cancel_errand(errand));
    }
}
