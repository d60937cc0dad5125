//! What a caller asks to have deferred, and what of its request a job may keep.

use weirgate_core::id::digest;
use weirgate_core::policy::{ClassIndex, Defer, Identity, Policy, Store};
use weirgate_core::protocol::{generic, keys};
use weirgate_core::request::{Deferrable, Head};
use weirgate_core::routing::{Caller, Profile, Route, classify};
use weirgate_core::service::Context;
use weirgate_core::{Duration, Headers, Held, Money, Refusal};

use crate::name::{JobId, Owner};
use crate::record::{self, JobKind, MAX_LINE_BYTES, Metadata, Request};

/// Any other header could hold a secret, so a job keeps it only if the policy names it.
const KEPT_HEADERS: [&str; 6] =
    [":authority", "accept", "anthropic-beta", "anthropic-version", "content-type", "openai-beta"];

pub struct Deferral {
    pub owner: Owner,
    pub idempotency_key: Option<String>,
    /// If the caller would take a 202: the job that it would get, or why it can have none.
    pub job: Option<Result<Request, &'static str>>,
    pub full: FullJob,
    /// A waiter's body otherwise stays with Envoy. It is dropped when the request is sent.
    pub body: Vec<u8>,
    held: Held,
}

/// The job that answers in full a request that is reduced.
pub enum FullJob {
    None,
    Wanted(Box<Request>),
    Stored(JobId),
}

/// The value of one of RFC 7240's preferences, which is empty if it has none.
fn preference<'a>(headers: &'a Headers, name: &str) -> Option<&'a str> {
    let lists = headers.all("prefer").filter_map(|value| str::from_utf8(value).ok());
    lists.flat_map(|list| list.split(',')).find_map(|item| {
        let item = item.split(';').next()?;
        let (own, value) = item.split_once('=').unwrap_or((item, ""));
        own.trim().eq_ignore_ascii_case(name).then(|| value.trim().trim_matches('"'))
    })
}

/// Where no tenant tells callers apart, their API keys do.
pub fn owner(policy: &Policy, head: &Head) -> Owner {
    let is_nameless = match policy.identity {
        Identity::OneTenant => true,
        Identity::Header(_) => head.caller.tenant == classify::ANONYMOUS,
        Identity::Property { .. } | Identity::ApiKeys(_) => false,
    };
    let key = keys::presented(&head.headers, &head.endpoint).find(|key| is_nameless && !key.is_empty());
    Owner::new(&head.caller.tenant, &key.unwrap_or_default())
}

/// The tenant of a job, as `classify::identify` gave it.
pub fn caller(policy: &Policy, tenant: &str) -> Caller {
    let is_named =
        matches!(policy.identity, Identity::OneTenant | Identity::ApiKeys(_)) || tenant == classify::ANONYMOUS;
    Caller::of(policy, tenant.into(), is_named)
}

fn terms<'a>(policy: &'a Policy, class: ClassIndex, profile: &Profile) -> Option<&'a Defer> {
    let class = Some(&policy.classes[class]).filter(|class| !class.terms.is_observed)?;
    class.defer.as_ref().filter(|defer| defer.workloads.include(profile.workload.as_deref()))
}

/// A call that has been read, and is not yet a `Call`.
pub struct Source<'a> {
    pub head: &'a Head,
    pub primary: &'a Route,
    pub has_hosted_tools: bool,
    pub bytes: &'a [u8],
}

impl Deferral {
    /// `None` if the caller asks for nothing that the policy offers. `Prefer: wait` shortens the profile's wait.
    pub fn of(cx: &Context, source: Source, profile: &mut Profile) -> Result<Option<Deferral>, Refusal> {
        let (policy, head, class) = (cx.policy, source.head, &cx.policy.classes[profile.class]);
        let Some(store) = policy.store.as_ref().filter(|_| !class.terms.is_observed) else {
            return Ok(None);
        };
        let wants_full = match classify::control(&head.headers, "x-weirgate-full")? {
            Some(value) if !value.eq_ignore_ascii_case("later") => {
                return Err(Refusal::invalid("`x-weirgate-full` can only be `later`."));
            }
            value => value.is_some() && class.reduce.is_some(),
        };
        let wants_job = preference(&head.headers, "respond-async").is_some();
        let job = wants_job.then(|| source.request(policy, store, profile, profile.class)).flatten();
        let below = policy.tenant(&head.caller.tenant).classes.iter().copied().filter(|it| *it > profile.class);
        let full_class = below.chain([profile.class]).filter(|it| terms(policy, *it, profile).is_some()).min();
        let full = full_class.filter(|_| wants_full).and_then(|it| source.request(policy, store, profile, it)?.ok());
        if job.is_none() && full.is_none() {
            return Ok(None);
        }
        let needs_copy = matches!(job, Some(Ok(_))) || full.is_some();
        let held = needs_copy.then(|| cx.memory.hold_spare(source.bytes.len())).flatten();
        let no_room = "too many large bodies are waiting at this gateway";
        let job = job.map(|job| job.and_then(|job| held.as_ref().map(|_| job).ok_or(no_room)));
        let may_defer = matches!(job, Some(Ok(_)));
        let wait = preference(&head.headers, "wait").and_then(|seconds| seconds.parse::<u64>().ok());
        if let Some(seconds) = wait.filter(|_| may_defer) {
            profile.max_wait = profile.max_wait.min(Duration::from_secs(seconds));
        }
        let idempotency_key = classify::control(&head.headers, "idempotency-key")?.filter(|_| may_defer);
        Ok(Some(Deferral {
            owner: owner(policy, head),
            idempotency_key: idempotency_key.map(|key| key.trim_matches('"').to_owned()),
            body: if held.is_some() { source.bytes.into() } else { Vec::new() },
            job,
            full: full.filter(|_| held.is_some()).map_or(FullJob::None, |it| FullJob::Wanted(it.into())),
            held: held.unwrap_or_default(),
        }))
    }

    pub fn deferrable(&self) -> Deferrable {
        match self.job {
            None => Deferrable::NotAsked,
            Some(Ok(_)) => Deferrable::Yes,
            Some(Err(because)) => Deferrable::No { because },
        }
    }

    pub fn take_body(&mut self) -> Vec<u8> {
        self.held = Held::default();
        std::mem::take(&mut self.body)
    }
}

impl Source<'_> {
    /// `None` if the class does not defer it.
    fn request(
        &self,
        policy: &Policy,
        store: &Store,
        profile: &Profile,
        class: ClassIndex,
    ) -> Option<Result<Request, &'static str>> {
        let (head, defer) = (self.head, terms(policy, class, profile)?);
        if self.primary.pool(policy).credential.is_none() {
            return Some(Err("its pool has no `credential`"));
        }
        if self.primary.api == &generic::ANY {
            return Some(Err("a job could not hold an answer of its API"));
        }
        if !profile.sensitivities.iter().all(|label| store.trusted_for.contains(label)) {
            return Some(Err("the store is not trusted with its data"));
        }
        if self.bytes.len() as u64 > store.max_job_bytes {
            return Some(Err("it is larger than the store's `max_job_bytes`"));
        }
        let is_kept = |name: &str| KEPT_HEADERS.contains(&name) || defer.headers.iter().any(|kept| kept == name);
        let texts = head.headers.iter().filter_map(|(name, it)| str::from_utf8(name).ok().zip(str::from_utf8(it).ok()));
        // Which header held the caller's key tells where the pool's must go.
        let carriers = keys::carriers(&head.headers).into_iter().map(|name| (name, ""));
        let headers = texts.filter(|(name, _)| is_kept(name)).chain(carriers);
        let (path, created_unix_ms) = (head.endpoint.without_secrets(), head.history.arrived_unix_ms);
        let fingerprint = || hex::encode(digest(&[path.as_bytes(), self.bytes]));
        let request = Request {
            metadata: Metadata {
                class: policy.classes[class].name.clone(),
                created_unix_ms,
                expires_unix_ms: created_unix_ms + defer.max_age.as_millis(),
                fingerprint: head.headers.get("idempotency-key").map(|_| fingerprint()),
            },
            kind: JobKind {
                tenant: head.caller.tenant.clone(),
                model: self.primary.name.to_string(),
                workload: profile.workload.clone(),
                sensitivities: profile.sensitivities.clone(),
            },
            max_cost: profile.max_cost.map(Money::units),
            has_hosted_tools: self.has_hosted_tools,
            headers: headers.map(|(name, value)| (name.into(), value.into())).collect(),
            path,
        };
        let fits = record::encode(&request, &[]).len() <= MAX_LINE_BYTES;
        Some(if fits { Ok(request) } else { Err("its path and headers are too long to store") })
    }
}
