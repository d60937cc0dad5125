//! Where a request must go that refers to state at a provider.

use super::capabilities::{self, Uses};
use super::route::{self, Route, RoutedRequest};
use super::warmth;
use crate::conversation::Maker;
use crate::policy::Policy;
use crate::protocol::Way;
use crate::{Id, Refusal};

/// The one route that a request with state may take.
pub struct Binding {
    pub route: Route,
    /// Nothing says which pool made its state, and others are left to try.
    pub is_guess: bool,
}

/// A pool's credential opens all that its account has stored, so the gate keeps tenants apart.
pub fn check_owner(policy: &Policy, maker: Option<Maker>) -> Result<(), Refusal> {
    let Some(Maker::OtherTenant(entry)) = maker else { return Ok(()) };
    match policy.pools.iter().any(|pool| pool.id == entry.pool && pool.credential.is_some()) {
        true => Err(Refusal::denied("That response was made for another tenant; name one of your own.")),
        false => Ok(()),
    }
}

/// The model that was asked for, and the fallbacks that could have answered an earlier turn.
pub fn possible_makers(ask: RoutedRequest) -> impl Iterator<Item = Route> {
    let uses = Uses::of(ask.endpoint, ask.body).without_state();
    let fallbacks = route::fallbacks(ask.policy, ask.profile, ask.route);
    // One that is translated leaves no state that the caller could bring back.
    let fit = fallbacks.filter(move |(it, route)| {
        capabilities::check(ask.policy, it, ask.profile, &uses).is_ok()
            && !route.ways(ask.policy, ask.endpoint).all(|way| matches!(way, Way::Translated(_)))
    });
    [ask.route.clone()].into_iter().chain(fit.map(|(_, route)| route))
}

/// `None` if any pool of the model that it asks for will do. `tries` counts its earlier attempts, by whomever.
pub fn bind(ask: RoutedRequest, maker: Option<Maker>, tries: u32) -> Option<Binding> {
    let RoutedRequest { policy, profile, body, route: primary, .. } = ask;
    let (needs, has_response) = (body.needs, body.links.previous_response.is_some());
    let made = maker.map(|(Maker::Own(entry) | Maker::Found(entry) | Maker::OtherTenant(entry))| entry);
    let made = made.or(ask.conversation.and_then(|it| it.longest).map(|it| it.entry).filter(|_| needs.is_bound));
    let is_maker = |route: &Route| made.is_some_and(|entry| Id::of(&route.name) == entry.model);
    if !needs.is_bound {
        let signer = made.and_then(|_| possible_makers(ask).find(is_maker)).filter(|route| route.is_fallback);
        return signer.map(|route| Binding { route, is_guess: false });
    }
    let bound = |route: &Route, is_guess| Some(Binding { route: route.pinned(), is_guess });
    if needs.has_uploads && !has_response {
        return bound(primary, false);
    }
    if let Some(entry) = made {
        let at_its_pool = |route: Route| route.pools(policy, profile).find(|it| it.pool(policy).id == entry.pool);
        let routes: Vec<_> = possible_makers(ask).filter_map(at_its_pool).collect();
        if let Some(route) = routes.iter().find(|route| is_maker(route)).or(routes.first()) {
            return bound(route, false);
        }
    }
    // Encrypted reasoning cannot be looked up, so each attempt tries the next pool.
    let pools: Vec<_> = primary.pools(policy, profile).filter(|_| body.links.mark.is_some() && !has_response).collect();
    let first = policy.shared_fleet().and_then(|_| warmth::by_hash(ask, pools.iter().map(|it| it.pool(policy))));
    let first = pools.iter().position(|it| Some(it.pool(policy).id) == first).unwrap_or(0);
    match pools.get((first + tries as usize) % pools.len().max(1)) {
        Some(route) => bound(route, tries as usize + 1 < pools.len()),
        None => bound(primary, false),
    }
}
