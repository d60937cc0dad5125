//! How this worker reaches the pools.

use weirgate_core::access;
use weirgate_core::host::{Clock, Fetch, HttpClient, PendingFetch, SharedData};
use weirgate_core::policy::{BaseUrl, Policy, Pool, PoolIndex, Proof, TiVec};
use weirgate_core::request::{CLUSTER, Destination, HeaderEdit};
use weirgate_core::secrets::Secrets;
use weirgate_core::service::Environment;
use weirgate_core::{Duration, HeaderList, Headers, Instant, Reason, Refusal};

/// Envoy's own timeout replaces the route's, and ends the call even if this worker dies. It comes this long
/// after the deadline, so that the caller hears the reason from the gate.
pub const BACKSTOP: Duration = Duration::from_millis(250);
/// These describe one message on one connection, so they are never copied to another.
const NOT_COPIED: [&str; 10] = [
    ":scheme",
    ":status",
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub struct Pools {
    pub http: HttpClient,
    secrets: Secrets,
    shared: SharedData,
    clock: Clock,
    /// Comes before the name of each cluster that was made from a `url`.
    cluster_prefix: String,
    /// The latest start of a request of this worker that each has begun to answer.
    pub answered: TiVec<PoolIndex, Instant>,
}

/// Which keys may travel with a request.
#[derive(Clone, Copy)]
pub struct KeyRule {
    /// The pool's credential, if it has one, replaces the caller's key.
    pub lends_pools: bool,
    /// The caller's key was not meant for this pool.
    pub drops_callers: bool,
}

/// `headers` with an edit made, and without what is only for Envoy or for one connection.
pub fn copy_headers(headers: &Headers, edit: HeaderEdit) -> HeaderList {
    let is_edited =
        |name: &str| edit.remove.iter().chain(edit.set.iter().map(|(name, _)| name)).any(|other| other == name);
    let texts = headers.iter().filter_map(|(name, value)| str::from_utf8(name).ok().zip(str::from_utf8(value).ok()));
    let kept = texts.filter(|(name, _)| !is_edited(name) && !name.starts_with("x-weirgate-"));
    let mut copied: HeaderList = kept.map(|(name, value)| (name.to_owned().into(), value.to_owned())).collect();
    copied.extend(edit.set);
    copied.retain(|(name, _)| !NOT_COPIED.contains(&&**name) && !name.starts_with("x-envoy-") && name != CLUSTER);
    copied
}

pub fn lacks_credential(pool: &Pool, why: &str) -> Refusal {
    Refusal::new(
        Reason::RouteUnavailable,
        format!("The gateway lacks the credential of the pool `{}`: {why}.", pool.name),
    )
}

impl Pools {
    pub fn new(env: &Environment) -> Pools {
        let answered = vec![Instant::ZERO; env.policy.pools.len()].into();
        Pools {
            http: env.http.clone(),
            secrets: env.secrets.clone(),
            shared: env.shared.clone(),
            clock: env.clock.clone(),
            cluster_prefix: env.cluster_prefix.into(),
            answered,
        }
    }

    /// Fails if the request should get the pool's key, and that cannot be had, or if it cannot go without.
    pub fn destination<'a>(
        &self,
        policy: &'a Policy,
        pool: PoolIndex,
        rule: KeyRule,
    ) -> Result<Destination<'a>, Refusal> {
        let pool = &policy.pools[pool];
        let key = match pool.credential.as_ref().map(|credential| (credential, &credential.proof)) {
            // It would go with no credential at all, or be signed with one that it may not use.
            Some((credential, _)) if !rule.lends_pools && credential.is_short_lived() => {
                return Err(Refusal::denied(format!(
                    "It is no call to a model, so it does not get the credential of the pool `{}`; \
                     ask the operator for `other_requests: pass`.",
                    pool.name
                )));
            }
            Some((_, Proof::Key(secret))) if rule.lends_pools => Some(self.secrets.get(secret)),
            Some((credential, Proof::Token(_))) => Some(access::token(&self.shared, credential, self.clock.read())),
            _ => None,
        };
        let pool_key = key.transpose().map_err(|why| lacks_credential(pool, &why))?;
        Ok(Destination { pool, pool_key, drops_caller_key: rule.drops_callers, model: None })
    }

    /// Does for a call of the gate's own what the pool's route would do. `None` if it could not start.
    pub fn fetch(
        &self,
        pool: &Pool,
        headers: &Headers,
        mut edit: HeaderEdit,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Option<PendingFetch> {
        let mut cluster = pool.cluster.clone();
        if let Some(base_url) = pool.url.as_ref().map(BaseUrl::of) {
            let edited = edit.set.iter().find(|(name, _)| name == ":path").map(|(_, path)| path.as_str());
            let target = base_url.target(edited.or(headers.text(":path"))?);
            edit.replace(":path", target);
            edit.set(":authority", base_url.host_header);
            cluster.insert_str(0, &self.cluster_prefix);
        } else if headers.text(":authority").is_none() {
            edit.set(":authority", "localhost");
        }
        let mut headers = copy_headers(headers, edit);
        headers.extend((!body.is_empty()).then(|| ("content-length".into(), body.len().to_string())));
        self.http.start(&Fetch { cluster, headers, body, timeout })
    }
}
