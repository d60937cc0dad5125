//! How a request's headers are rewritten for its pool.

use std::borrow::Cow;

use super::head::Head;
use super::reply::HeaderEdit;
use crate::policy::{Identity, Policy, Pool};
use crate::protocol::{Endpoint, METHOD_OVERRIDES, Purpose, Rules, keys, scheduling};

/// Envoy's routes choose the cluster by this header.
pub const CLUSTER: &str = "x-weirgate-cluster";
/// With these a caller inside the mesh could have Envoy retry, or give up early, behind the gate's back.
const ROUTER_CONTROLS: [&[u8]; 7] = [
    b"x-envoy-retry-on",
    b"x-envoy-retry-grpc-on",
    b"x-envoy-max-retries",
    b"x-envoy-hedge-on-per-try-timeout",
    b"x-envoy-upstream-rq-per-try-timeout-ms",
    b"x-envoy-upstream-rq-timeout-alt-response",
    b"x-envoy-upstream-stream-duration-ms",
];

/// Where a request goes, and with which key.
pub struct Destination<'a> {
    pub pool: &'a Pool,
    /// The pool's own key, if the request may use it. It replaces the caller's.
    pub pool_key: Option<String>,
    /// The caller's key was not meant for this pool.
    pub drops_caller_key: bool,
    /// The name that the pool has for the model, if it differs from the caller's.
    pub model: Option<&'a str>,
}

/// What must be remembered of a request's headers, so that a waiter need not keep them all.
pub struct HeaderRewrite {
    controls: Vec<Cow<'static, str>>,
    key_carriers: Vec<&'static str>,
    aws_carriers: Vec<Cow<'static, str>>,
    /// The headers that hold one of the policy's `api_keys`, and whether the query does.
    gate_key_holders: Vec<&'static str>,
    has_gate_key_in_query: bool,
    /// It was admitted as a call, so no server may take it for a read or a deletion with the pool's key.
    must_become_post: bool,
    pub accepts_encodings: bool,
}

impl HeaderRewrite {
    /// A request that `is_observed` loses only Weirgate's own headers.
    pub fn of(policy: &Policy, head: &Head, is_observed: bool) -> HeaderRewrite {
        let (headers, has_gate_keys) = (&head.headers, !is_observed && matches!(policy.identity, Identity::ApiKeys(_)));
        let is_call = !is_observed && head.endpoint.api.is_some() && head.endpoint.purpose != Purpose::Manage;
        let is_identity = |name: &[u8]| matches!(&policy.identity, Identity::Header(own) if own.as_bytes() == name);
        let is_control = |name: &&[u8]| {
            name.starts_with(b"x-weirgate-")
                || !is_observed && (ROUTER_CONTROLS.contains(name) || is_identity(name))
                || is_call && scheduling::is_priority_header(name)
                || is_call && METHOD_OVERRIDES.iter().any(|other| other.as_bytes() == *name)
        };
        let controls = headers.iter().map(|(name, _)| name).filter(is_control);
        let is_gate_key = |key: &str| policy.is_gate_key(key);
        HeaderRewrite {
            controls: controls.map(|name| String::from_utf8_lossy(name).into_owned().into()).collect(),
            key_carriers: keys::carriers(headers),
            aws_carriers: keys::aws_carriers(headers),
            gate_key_holders: if has_gate_keys { keys::holders(headers, is_gate_key) } else { Vec::new() },
            has_gate_key_in_query: has_gate_keys && head.endpoint.keys().any(|key| is_gate_key(&key)),
            must_become_post: is_call && head.method() != "POST",
            accepts_encodings: !is_observed && headers.get("accept-encoding").is_some(),
        }
    }

    /// For a request that Envoy's own routes must place.
    pub fn without_pool(self, endpoint: &Endpoint) -> HeaderEdit {
        let mut headers = HeaderEdit { remove: self.controls, set: Vec::new() };
        headers.remove.extend(self.gate_key_holders.into_iter().map(Cow::Borrowed));
        headers.set.extend(endpoint.rewritten(None, self.has_gate_key_in_query).map(|target| (":path".into(), target)));
        headers
    }

    pub fn to(
        &self,
        Destination { pool, pool_key, drops_caller_key, model }: Destination,
        endpoint: &Endpoint,
    ) -> HeaderEdit {
        let mut headers = HeaderEdit { remove: self.controls.clone(), set: Vec::with_capacity(8) };
        headers.set(CLUSTER, &pool.cluster);
        if self.must_become_post {
            headers.set(":method", "POST");
        }
        let drops_key = pool_key.is_some() || drops_caller_key || pool.has_short_lived_credential();
        let dropped = match drops_key {
            true => &self.key_carriers[..],
            false if pool.passes_gate_keys => &[],
            false => &self.gate_key_holders,
        };
        headers.remove.extend(dropped.iter().map(|name| Cow::Borrowed(*name)));
        if drops_key {
            headers.remove.extend(self.aws_carriers.iter().cloned());
        }
        // Its cluster signs even a browser's preflight, which must not pass for more than that.
        if pool.aws_scope().is_some() {
            headers.remove.extend(METHOD_OVERRIDES.map(Cow::Borrowed));
        }
        if let Some((key, credential)) = pool_key.zip(pool.credential.as_ref()) {
            let usual = || match credential.is_short_lived() {
                true => keys::BEARER.into(),
                false => {
                    keys::header_for(Rules::of(pool.provider, endpoint).key_header, endpoint, &self.key_carriers).into()
                }
            };
            let name: Cow<str> = credential.header.clone().map_or_else(usual, Cow::Owned);
            let value = keys::header_value(&name, &key);
            headers.set.push((name, value));
        }
        let target = endpoint.rewritten(model, drops_key || self.has_gate_key_in_query && !pool.passes_gate_keys);
        if let Some(target) = pool.surface.remounted(endpoint, target.as_deref()).or(target) {
            headers.set(":path", target);
        }
        headers
    }
}
