//! A client for the few S3 calls that deferred jobs need.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use weirgate_core::host::{Clock, Fetch, Fetched, HttpClient, Task};
use weirgate_core::policy::{Keys, Secret, Store};
use weirgate_core::secrets::Secrets;
use weirgate_core::service::Environment;
use weirgate_core::{Duration, HeaderList};

use super::signature::{self, Unsigned};
use super::xml::{self, Page};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// For a call that moves more than `SHORT_CALL_BYTES`, or may.
const LONG_TIMEOUT: Duration = Duration::from_secs(30);
const SHORT_CALL_BYTES: usize = 64 * 1024;

/// Why a call failed, in words that are safe to log. A write that failed may still have been made.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreError {
    pub why: String,
    /// The same call could succeed a moment later.
    pub may_pass: bool,
}

impl StoreError {
    pub fn passing(why: &str) -> StoreError {
        StoreError { why: why.into(), may_pass: true }
    }

    pub fn lasting(why: &str) -> StoreError {
        StoreError { why: why.into(), may_pass: false }
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// An object's ETag. As the condition of a write, `None` means that the object must not exist.
pub type Version = Option<String>;

pub struct Object {
    pub bytes: Vec<u8>,
    pub etag: String,
}

enum Target<'a> {
    Object(&'a str),
    /// With a query.
    Bucket(&'a str),
}

/// What all of a worker's conversations share.
pub struct Bucket {
    pub terms: Store,
    secrets: Secrets,
    pub clock: Clock,
    http: HttpClient,
    cluster: String,
    host: String,
    /// That of the latest call, if it failed.
    pub trouble: RefCell<Option<StoreError>>,
    /// The calls that have succeeded and failed since these were last taken.
    pub calls: Cell<(u64, u64)>,
}

impl Bucket {
    pub fn new(terms: Store, env: &Environment) -> Rc<Bucket> {
        let (cluster, host) = (terms.service.cluster_in_envoy(env.cluster_prefix), terms.service.authority());
        let (clock, http, secrets) = (env.clock.clone(), env.http.clone(), env.secrets.clone());
        Rc::new(Bucket {
            terms,
            secrets,
            clock,
            http,
            cluster,
            host,
            trouble: RefCell::default(),
            calls: Cell::default(),
        })
    }

    pub fn keys(&self) -> Result<Keys> {
        let read = |it: &Secret| self.secrets.get(it).map_err(|why| StoreError::passing(&format!("{}: {why}", it.key)));
        let mut read = self.terms.service.secrets.iter().map(read);
        let mut next = || read.next().transpose();
        Ok(Keys { id: next()?.unwrap_or_default(), secret: next()?.unwrap_or_default(), token: next()? })
    }

    /// For a runner's calls. One that hangs must leave time to renew a claim with another.
    pub fn short_timeout(&self) -> Duration {
        (self.terms.takeover_after / 3).min(Duration::from_secs(10))
    }

    /// Each short call of the conversation has `timeout`.
    pub fn talk<T, F>(self: &Rc<Self>, timeout: Duration, conversation: impl FnOnce(Client) -> F) -> Task<T>
    where
        F: Future<Output = T> + 'static,
    {
        Task::new(conversation(Client { bucket: self.clone(), timeout }))
    }
}

/// One conversation's use of the bucket. Its keys lie below the policy's prefix, and need no escaping.
pub struct Client {
    pub bucket: Rc<Bucket>,
    pub timeout: Duration,
}

impl Client {
    pub async fn get(&self, key: &str) -> Result<Option<Object>> {
        let reply = self.call("GET", Target::Object(key), Vec::new(), Vec::new(), LONG_TIMEOUT).await;
        self.judge(&reply, object)
    }

    /// Reads no more than the first bytes.
    pub async fn peek(&self, key: &str, bytes: usize) -> Result<Option<Object>> {
        let range = vec![("range".into(), format!("bytes=0-{}", bytes - 1))];
        let reply = self.call("GET", Target::Object(key), range, Vec::new(), self.timeout).await;
        self.judge(&reply, object)
    }

    /// Returns the new ETag, or `None` if the object is not at that version.
    pub async fn put_if(&self, key: &str, version: &Version, bytes: Vec<u8>) -> Result<Option<String>> {
        let condition = match version {
            Some(etag) => ("if-match".into(), etag.clone()),
            None => ("if-none-match".into(), "*".into()),
        };
        let timeout = if bytes.len() > SHORT_CALL_BYTES { LONG_TIMEOUT } else { self.timeout };
        let reply = self.call("PUT", Target::Object(key), vec![condition], bytes, timeout).await;
        self.judge(&reply, |reply| match reply.status()? {
            200 => reply.etag().map(|etag| Some(etag.into())),
            // AWS gives 409 to the loser of two writes at once, and 404 to `If-Match` on an object that is gone.
            409 | 412 => Some(None),
            404 if version.is_some() => Some(None),
            _ => None,
        })
    }

    pub async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        let reply = self.call("PUT", Target::Object(key), Vec::new(), bytes, self.timeout).await;
        self.judge(&reply, |reply| (reply.status()? == 200).then_some(()))
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        let reply = self.call("DELETE", Target::Object(key), Vec::new(), Vec::new(), self.timeout).await;
        self.judge(&reply, |reply| (matches!(reply.status()?, 200 | 204) || is_missing(reply)).then_some(()))
    }

    /// `after` is the `next` of the page before.
    pub async fn list(&self, folder: &str, after: Option<&str>) -> Result<Page> {
        let folder = format!("{}/{folder}/", self.bucket.terms.prefix);
        let token = after.map(|token| format!("continuation-token={}&", utf8_percent_encode(token, RESERVED)));
        let query =
            format!("{}list-type=2&prefix={}", token.unwrap_or_default(), utf8_percent_encode(&folder, RESERVED));
        let reply = self.call("GET", Target::Bucket(&query), Vec::new(), Vec::new(), LONG_TIMEOUT).await;
        self.judge(&reply, |reply| xml::page(&reply.body, &folder).filter(|_| reply.status() == Some(200)))
    }

    async fn call(
        &self,
        method: &str,
        target: Target<'_>,
        headers: HeaderList,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Fetched {
        let Bucket { terms, cluster, host, .. } = &*self.bucket;
        let Ok(keys) = &self.bucket.keys() else { return Fetched::default() };
        let (path, query) = match target {
            Target::Object(key) => (format!("/{}/{}/{key}", terms.bucket, terms.prefix), ""),
            Target::Bucket(query) => (format!("/{}", terms.bucket), query),
        };
        let request = Unsigned { method, host, path: &path, query, headers, body: &body };
        let mut headers = signature::sign(request, keys, &terms.region, self.bucket.clock.unix_ms());
        if method == "PUT" {
            headers.push(("content-length".into(), body.len().to_string()));
        }
        self.bucket.http.fetch(Fetch { cluster: cluster.clone(), headers, body, timeout }).await
    }

    /// A reply of which `read` makes nothing is trouble.
    fn judge<T>(&self, reply: &Fetched, read: impl FnOnce(&Fetched) -> Option<T>) -> Result<T> {
        let result = read(reply).ok_or_else(|| {
            let (status, code) = (reply.status(), xml::error_code(&reply.body));
            let may_pass = matches!(status, None | Some(408 | 409 | 429 | 500 | 502..=504))
                || matches!(code.as_deref(), Some("SlowDown" | "RequestTimeout"));
            let why = match (status, code) {
                (None, _) if let Err(error) = self.bucket.keys() => error.why,
                (None, _) => format!("the call through the cluster `{}` broke off or never began", self.bucket.cluster),
                (Some(status), Some(code)) => format!("it answered {status} {code}"),
                (Some(status @ (503 | 504)), None) => format!("it cannot be reached ({status})"),
                (Some(status), None) => format!("it answered {status}, but not as S3 does"),
            };
            StoreError { why, may_pass }
        });
        let (good, bad) = self.bucket.calls.get();
        self.bucket.calls.set(if result.is_ok() { (good + 1, bad) } else { (good, bad + 1) });
        self.bucket.trouble.replace(result.as_ref().err().cloned());
        result
    }
}

/// A missing bucket, or a proxy with no route, answers 404 too.
fn is_missing(reply: &Fetched) -> bool {
    reply.status() == Some(404) && xml::error_code(&reply.body).as_deref() == Some("NoSuchKey")
}

fn object(reply: &Fetched) -> Option<Option<Object>> {
    match reply.status()? {
        200 | 206 => Some(Some(Object { bytes: reply.body.clone(), etag: reply.etag()?.into() })),
        _ => is_missing(reply).then_some(None),
    }
}
