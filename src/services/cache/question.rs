//! The last user turn of a request, and the subrequest that embeds it for the semantic cache.

use serde::Deserialize;
use serde_json::json;
use weirgate_core::policy::{Policy, Semantic};
use weirgate_core::protocol::keys;
use weirgate_core::protocol::request::Wording;
use weirgate_core::request::Call;
use weirgate_core::routing::Profile;
use weirgate_core::service::{Context, Subrequest, SubrequestHandle, SubrequestResult};
use weirgate_core::{Headers, Instant, RequestId};

use crate::key::{CacheKey, KeyBuilder};
use crate::keywords::{Capitals, Keywords};
use crate::store::{Meaning, Vector};

/// Small models read about 256 tokens and drop the rest, so longer texts that differ near the end would match.
const MAX_QUESTION_BYTES: usize = 1024;
/// An escape such as `\u0041` takes six bytes for one.
const MAX_ESCAPED_BYTES: usize = 6 * MAX_QUESTION_BYTES;

pub struct Question {
    /// The key of its keywords and all the rest.
    context: CacheKey,
    capitals: Capitals,
    embedding: Embedding,
}

enum Embedding {
    Unsent { headers: Headers, body: Vec<u8> },
    Running(SubrequestHandle),
    Ready(Vector),
    Failed,
}

fn vector_in(result: SubrequestResult) -> Option<Vector> {
    #[derive(Deserialize)]
    struct Reply {
        data: [Item; 1],
    }
    #[derive(Deserialize)]
    struct Item {
        embedding: Vec<f32>,
    }
    // Another model's vectors cannot be compared with this one's.
    result.summary?.sent.filter(|sent| result.reply.status == 200 && !sent.route.is_fallback)?;
    let Reply { data: [Item { embedding }] } = serde_json::from_slice(&result.reply.body).ok()?;
    Vector::of(&embedding)
}

impl Question {
    /// `key` has all of the request but its body.
    pub fn of(
        policy: &Policy,
        terms: &Semantic,
        call: &Call,
        headers: &Headers,
        wording: &Wording,
        key: &KeyBuilder,
    ) -> Option<Question> {
        let format = call.primary.api.request.conversation.as_ref().filter(|it| !wording.may_be_continued(it))?;
        let strings = wording.question(format);
        (strings.iter().map(|string| string.len()).sum::<usize>() <= MAX_ESCAPED_BYTES).then_some(())?;
        let texts = strings.iter().map(|string| serde_json::from_str(string).ok()).collect::<Option<Vec<String>>>()?;
        let text = Some(texts.join("\n")).filter(|text| !text.trim().is_empty() && text.len() <= MAX_QUESTION_BYTES)?;
        let Keywords { words, capitals } = Keywords::of(&text)?;

        let embedder = policy.model_entry(&terms.model)?;
        let own = [(":method", "POST"), (":path", "/v1/embeddings"), ("content-type", "application/json")];
        let callers = keys::carriers(headers).into_iter().chain([":authority"]);
        let headers = own.into_iter().chain(callers.filter_map(|name| Some((name, headers.text(name)?)))).collect();
        let body = json!({"model": terms.model, "input": text}).to_string().into_bytes();
        Some(Question {
            context: key.clone().with_model(policy, embedder, &terms.model).with(words).finish(wording, &strings),
            capitals,
            embedding: Embedding::Unsent { headers, body },
        })
    }

    /// Starts the subrequest, and returns when its time is up. `waiter` is woken once it has finished.
    pub fn embed(&mut self, cx: &mut Context, call: &Call, waiter: Option<RequestId>) -> Option<Instant> {
        let terms = call.class(cx.policy).cache.as_ref()?.semantic.as_ref()?;
        let Embedding::Unsent { headers, body } = &mut self.embedding else { return None };
        let timeout = terms.timeout.min((call.deadline() - cx.now()) / 2);
        let profile = Profile {
            timeout,
            deadline_unix_ms: cx.clock.unix_ms() + timeout.as_millis(),
            max_wait: call.profile.max_wait.min(timeout),
            max_cost: None,
            models: None,
            ..call.profile.clone()
        };
        let (caller, key_pool) = (call.caller.clone(), call.primary.key_pool);
        let (headers, body) = (std::mem::take(headers), std::mem::take(body));
        let subrequest =
            cx.effects.start(Subrequest { caller, profile, headers, body, key_pool, waiter, is_shared: false });
        self.embedding = Embedding::Running(subrequest);
        Some(cx.now() + timeout)
    }

    /// Ends the subrequest, whether or not it has finished.
    pub fn stop_embedding(&mut self, cx: &mut Context) {
        if let Embedding::Running(subrequest) = &self.embedding {
            let vector = subrequest.take_result().and_then(vector_in);
            cx.effects.cancel(subrequest);
            self.embedding = vector.map_or(Embedding::Failed, Embedding::Ready);
        }
    }

    pub fn meaning(&self) -> Option<Meaning<'_>> {
        let Embedding::Ready(vector) = &self.embedding else { return None };
        Some(Meaning { context: self.context, capitals: self.capitals, vector })
    }
}
