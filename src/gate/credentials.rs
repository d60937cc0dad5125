//! What replies show of a pool's credential, and how its lack is told to callers and records.

use weirgate_core::access::{self, Access};
use weirgate_core::health::Outcome;
use weirgate_core::host::Origin;
use weirgate_core::policy::{Pool, Proof, UNSIGNED};
use weirgate_core::request::{Call, Summary};
use weirgate_core::telemetry::Event;
use weirgate_core::{Duration, Headers, Reason, Refusal};

use super::driver::Gate;
use super::in_flight::InFlight;
use super::pools::lacks_credential;

/// A token that the provider rejects is replaced early, but no more often than this.
const SHORTEST_USE: Duration = Duration::from_secs(10);
const NO_AWS_KEYS: &str = "Envoy has found no AWS keys to sign with";
const NOT_STARTED: &str = "Envoy has found no AWS keys to sign with, or no address for the pool";

impl Gate {
    /// Whether it should wait a moment, since this filter is new and has yet to get a key or a token for it.
    pub(super) fn awaits_credential(&self, call: &Call) -> bool {
        let serves_it = |pool| call.primary.pools(&self.policy, &call.profile).any(|route| route.pool == pool);
        self.key_files.is_starting || self.renewer.starting().any(serves_it) && self.now() < call.deadline()
    }

    /// Call with the start of each reply. Returns a refusal if Envoy could not sign the request, and did not send it.
    pub(super) fn note_credential(&self, flight: &InFlight, reply: &Headers, origin: Origin) -> Option<Refusal> {
        let pool = flight.attempt.route.pool(&self.policy);
        let credential = pool.credential.as_ref()?;
        let cell = || Access::cell(&self.shared, credential);
        match credential.proof {
            Proof::Token(_) if reply.text(":status") == Some("401") => cell().edit(|access: &mut Access| {
                let soon = access.tried_at + SHORTEST_USE;
                flight.sent >= access.tried_at && soon < std::mem::replace(&mut access.renew_at, soon)
            }),
            Proof::Signature(_) => {
                let trouble = match origin {
                    _ if reply.get(UNSIGNED).is_some() => Some(NO_AWS_KEYS),
                    Origin::Upstream => None,
                    // Of the filter's own call that ends at once, Envoy hands over no reply.
                    Origin::Unreachable
                        if reply.get("content-type").is_none() && flight.call.history.is_subrequest() =>
                    {
                        Some(NOT_STARTED)
                    }
                    _ => return None,
                };
                let mut is_news = false;
                cell().edit(|access: &mut Access| {
                    // A slow reply may be to a request that was signed before the keys were lost.
                    is_news = access.trouble.is_some() != trouble.is_some() && flight.sent >= access.tried_at;
                    (access.trouble, access.tried_at) = (trouble.map(Into::into), flight.sent);
                    is_news
                });
                if is_news {
                    self.audit.write(Event::of_credential(&pool.name, trouble));
                }
                return trouble.map(|why| lacks_credential(pool, why));
            }
            _ => {}
        }
        None
    }

    fn lack_of(&self, pool: &Pool) -> Option<Refusal> {
        access::lack(&self.shared, pool.credential.as_ref()?, self.now()).map(|why| lacks_credential(pool, &why))
    }

    /// For a call that is refused because its pools are shut, which may be for want of a credential.
    pub(super) fn lack_behind(&self, call: &Call, reason: Option<Reason>) -> Option<Refusal> {
        reason.filter(|reason| *reason == Reason::RouteUnavailable)?;
        call.primary.pools(&self.policy, &call.profile).find_map(|route| self.lack_of(route.pool(&self.policy)))
    }

    /// For a call's record, also if another pool has served it.
    pub(super) fn credential_cause(&self, call: &Call, summary: &Summary) -> Option<Refusal> {
        let mut unanswered =
            call.history.ended.iter().filter(|it| it.outcome == Outcome::Failure && it.status.is_none());
        let lack = unanswered.find_map(|it| self.lack_of(self.policy.pools.iter().find(|pool| pool.id == it.pool)?));
        lack.or_else(|| self.lack_behind(call, summary.decision.reason))
    }
}
