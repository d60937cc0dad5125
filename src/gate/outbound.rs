//! What a request looks like when it leaves for its pool.

use std::borrow::Cow;

use super::action::{Action, HeaderEdit};
use super::call::{Attempt, Call};
use super::reading::Head;
use super::running::Flight;
use super::{Gate, Stage, Step};
use crate::admission::Standing;
use crate::books::RequestId;
use crate::clock::{MILLISECOND, Micros};
use crate::decision::Decision;
use crate::health::Phase;
use crate::host::Host;
use crate::policy::{Identity, Policy};
use crate::protocol::endpoint::{Endpoint, METHOD_OVERRIDES};
use crate::protocol::keys;
use crate::protocol::provider::Rules;
use crate::protocol::request::{Body, BodyEdit, Changes};

pub(super) const CLUSTER: &str = "x-weirgate-cluster";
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
/// Envoy's own timeout replaces the route's, and ends the call even if this worker dies. It comes a little
/// after the deadline, so that the caller hears the reason from the gate.
pub(super) const BACKSTOP: Micros = 250 * MILLISECOND;

/// Which keys may travel with a request.
#[derive(Clone, Copy)]
pub(super) struct KeyRule {
    /// The pool's credential, if it has one, replaces the caller's key.
    pub lends_pools: bool,
    /// The caller's key was not meant for this pool.
    pub drops_callers: bool,
}

/// What must be remembered of a request's headers, so that a waiter need not keep them all.
pub(super) struct Departure {
    controls: Vec<Cow<'static, str>>,
    key_carriers: Vec<&'static str>,
    /// The headers that hold one of the policy's `api_keys`, and whether the query does.
    gate_key_holders: Vec<&'static str>,
    has_gate_key_in_query: bool,
    /// It was admitted as a call, so no server may take it for a read or a deletion with the pool's key.
    must_become_post: bool,
    accepts_encodings: bool,
}

impl Departure {
    /// A request that `is_observed` loses only Weirgate's own headers.
    pub fn of(policy: &Policy, head: &Head, is_observed: bool) -> Departure {
        let (headers, has_gate_keys) = (&head.headers, !is_observed && matches!(policy.identity, Identity::ApiKeys(_)));
        let is_call = !is_observed && head.endpoint.api.is_some() && !head.endpoint.manages;
        let is_identity = |name: &[u8]| matches!(&policy.identity, Identity::Header(own) if own.as_bytes() == name);
        let is_control = |name: &&[u8]| {
            name.starts_with(b"x-weirgate-")
                || !is_observed && (ROUTER_CONTROLS.contains(name) || is_identity(name))
                || is_call && METHOD_OVERRIDES.iter().any(|other| other.as_bytes() == *name)
        };
        let controls = headers.iter().map(|(name, _)| name).filter(is_control);
        Departure {
            controls: controls.map(|name| String::from_utf8_lossy(name).into_owned().into()).collect(),
            key_carriers: keys::carriers(headers),
            gate_key_holders: if has_gate_keys {
                keys::holders(headers, |key| policy.is_gate_key(key))
            } else {
                Vec::new()
            },
            has_gate_key_in_query: has_gate_keys && head.endpoint.keys().any(|key| policy.is_gate_key(&key)),
            must_become_post: is_call && headers.get(":method") != Some(b"POST"),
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
}

impl HeaderEdit {
    /// Envoy has removed any `transfer-encoding`, but does not correct the length.
    pub(super) fn fit_length(&mut self, body: &Body, edit: &BodyEdit) {
        if !edit.is_empty() {
            self.set("content-length", edit.new_length(body.length));
        }
    }
}

impl<H: Host> Gate<H> {
    pub(super) fn headers_for(
        &self,
        pool: usize,
        endpoint: &Endpoint,
        departure: &Departure,
        model: Option<&str>,
        rule: KeyRule,
    ) -> HeaderEdit {
        let (key, pool) = (self.keys[pool].as_ref().filter(|_| rule.lends_pools), &self.policy.pools[pool]);
        let mut headers = HeaderEdit { remove: departure.controls.clone(), set: Vec::with_capacity(8) };
        headers.set(CLUSTER, &pool.cluster);
        if departure.must_become_post {
            headers.set(":method", "POST");
        }
        let drops_key = key.is_some() || rule.drops_callers;
        let dropped = match drops_key {
            true => &departure.key_carriers[..],
            false if pool.passes_gate_keys => &[],
            false => &departure.gate_key_holders,
        };
        headers.remove.extend(dropped.iter().map(|name| Cow::Borrowed(*name)));
        if let Some((key, credential)) = key.zip(pool.credential.as_ref()) {
            let usual = || {
                keys::header_for(Rules::of(pool.provider, endpoint).key_header, endpoint, &departure.key_carriers)
                    .into()
            };
            let name: Cow<str> = credential.header.clone().map_or_else(usual, Cow::Owned);
            let value = keys::header_value(&name, key);
            headers.set.push((name, value));
        }
        if let Some(target) =
            endpoint.rewritten(model, drops_key || departure.has_gate_key_in_query && !pool.passes_gate_keys)
        {
            headers.set(":path", target);
        }
        headers
    }

    /// `would` is set for a request that is only observed.
    pub(super) fn send(
        &mut self,
        id: RequestId,
        mut call: Box<Call>,
        attempt: Attempt,
        would: Option<Decision>,
    ) -> Step {
        call.deferral.iter_mut().for_each(|deferral| (deferral.body, deferral.held) = Default::default());
        let unpacked = call.unpacked.take();
        let is_running = would.is_none() || self.books.standing(id) == Some(Standing::Running);
        if is_running {
            self.books.mark_sent(id);
        }
        let (now, route) = (self.books.now(), &attempt.route);
        let (class, model) = (&self.policy.classes[call.profile.class], route.upstream_name(&self.policy));
        let asks_for_usage = would.is_none() && call.body.omits_usage() && route.pool(&self.policy).stream_usage;
        let savings = call.savings(&attempt);
        let body =
            call.body.edit(&Changes { model, cap: attempt.cap, cap_place: attempt.cap_place, asks_for_usage, savings });

        let pool = route.model(&self.policy).pool;
        let rule = KeyRule { lends_pools: true, drops_callers: route.changes_pool };
        let mut headers = self.headers_for(pool, &call.endpoint, &call.departure, model, rule);
        headers.fit_length(&call.body, &body);
        let unpacked = unpacked.filter(|_| would.is_none() || !body.is_empty());
        let body = unpacked.map(|unpacked| unpacked.replace(&body, &mut headers)).unwrap_or(body);
        headers.set("x-weirgate-class", &class.name);
        // A server that schedules would act on these, and so does the front hop.
        if would.is_none() {
            headers.set("x-weirgate-priority", class.terms.priority);
            headers.set("x-weirgate-deadline", call.profile.deadline_unix_ms);
            headers
                .set("x-envoy-upstream-rq-timeout-ms", (call.deadline().saturating_sub(now) + BACKSTOP) / MILLISECOND);
        }
        if call.departure.accepts_encodings {
            headers.set("accept-encoding", "identity");
        }
        let (ledger, pool) = (self.books.ledger(), route.pool(&self.policy));
        let is_timed = call.streams() && pool.terms.slowdown.is_some();
        let patience = |claim| ledger.patience(claim).map_or(Micros::MAX, |patience| now.saturating_add(patience));
        let flight = Box::new(Flight {
            sent: now,
            last_byte: now,
            would,
            hides_usage: asks_for_usage,
            is_probe: matches!(ledger.phase(pool.id, now), Phase::Probing | Phase::Open { .. })
                || self.books.claim(id).is_some_and(|claim| ledger.tripped_until(pool.id, claim.source()).is_some()),
            overdue_at: is_timed.then(|| self.books.claim(id).map(patience)).flatten(),
            ..Flight::default()
        });
        let starts_by = self.books.claim(id).filter(|_| !is_running).map(|claim| claim.start_by);
        let due = starts_by.into_iter().fold(flight.due(class, &call, &attempt), Micros::min);
        Step {
            next: Some((Stage::Running(call, attempt, flight), due)),
            action: Some(Action::Forward { headers, body }),
        }
    }
}
