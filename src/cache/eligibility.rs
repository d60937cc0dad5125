//! Which requests a cache may hold.

use crate::classify::Profile;
use crate::policy::Cache;
use crate::protocol::request::Body;

/// Why this one is never cached, if so.
pub fn objection(terms: &Cache, profile: &Profile, body: &Body) -> Option<&'static str> {
    let needs = &body.needs;
    let objections = [
        (body.api.is_general(), "the gate cannot tell a whole answer in its API"),
        (!terms.workloads.include(profile.workload.as_deref()), "its workload is not approved for the cache"),
        (!profile.sensitivities.is_empty(), "it is sensitive"),
        (needs.hosted_tools, "it uses tools that the provider runs"),
        (needs.server_state, "it depends on state at the provider"),
    ];
    objections.into_iter().find_map(|(holds, why)| holds.then_some(why))
}
