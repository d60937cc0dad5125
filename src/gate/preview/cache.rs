//! What a request would have of its class's cache.

use serde::Serialize;

use crate::cache::eligibility;
use crate::gate::Gate;
use crate::gate::call::Call;
use crate::host::Host;

#[derive(Debug, Serialize)]
pub struct CacheUse {
    pub reuses: bool,
    pub stores: bool,
    /// Why it reuses no reply.
    pub why_not: Option<&'static str>,
}

impl<H: Host> Gate<H> {
    /// `None` if its class has no cache.
    pub(super) fn cache_use(&self, call: &Call) -> Option<CacheUse> {
        let (terms, lookup) = call.class(&self.policy).cache.as_ref().zip(call.lookup.as_ref())?;
        let objection = eligibility::objection(terms, &call.profile, &call.body)
            .or(lookup.key.is_none().then_some("it asks the provider to store it, or has too many fields"));
        let why_not = objection.or(match (self.may_reuse(call), lookup.directives.allow_reuse()) {
            (true, _) => None,
            (false, true) => Some("it can start at once, and the cache is `only_when_scarce`"),
            (false, false) => Some("its `Cache-Control` says so"),
        });
        let stores = objection.is_none() && !lookup.directives.no_store && !lookup.directives.only_if_cached;
        Some(CacheUse { reuses: why_not.is_none(), stores, why_not })
    }
}
