//! What the provider will bill for an attempt.

use weirgate_core::admission::{Claim, Tokens, narrow};
use weirgate_core::health::Outcome;
use weirgate_core::policy::Policy;
use weirgate_core::protocol::reply::{Extras, Seen};
use weirgate_core::protocol::tier::Service;
use weirgate_core::request::{Attempt, Charge};
use weirgate_core::routing::allowance;
use weirgate_core::{Duration, Instant, Money, Usage};

use super::in_flight::{InFlight, Stop};

/// A connection that breaks this soon, with no reply, was closed before the provider took the request.
const UNTAKEN_WITHIN: Duration = Duration::from_millis(250);

/// An observed request may have run with no `claim`.
pub fn charge(policy: &Policy, flight: &InFlight, claim: Option<&Claim>, outcome: Outcome, now: Instant) -> Charge {
    let (seen, body) = (flight.seen(), &flight.call.body);
    let has_failed_empty = seen.is_some_and(|seen| seen.fault().is_some() && !seen.has_output());
    let never_ran = match (flight.stop(), seen) {
        (Some(Stop::Unreachable | Stop::Intercepted), _) => true,
        (Some(Stop::Broken), None) => now < flight.sent + UNTAKEN_WITHIN,
        (_, seen) => seen.is_some_and(|seen| seen.is_rejection() || has_failed_empty && seen.usage().is_none()),
    };
    if never_ran {
        return Charge::default();
    }
    let is_whole = outcome == Outcome::Success
        || has_failed_empty
        || seen.is_some_and(|seen| seen.is_finished && flight.is_complete());
    let unplanned = || Tokens { input: narrow(body.prompt.tokens()), ..Tokens::default() };
    let (usage, is_estimate) = allowance::charge(claim.map_or_else(unplanned, |claim| claim.tokens), seen, is_whole);
    // The provider goes on with it, and the gate will never learn what it wrote.
    if let Some((claim, output)) = claim.zip(flight.attempt.worst_output).filter(|_| body.is_background && is_estimate)
    {
        return Charge { usage: Usage { output, ..usage }, cost: claim.price, is_estimate };
    }
    let reported = seen.map(Seen::extras).unwrap_or_default();
    // The caller's tier and its marks' lifetime cost nothing if the provider never saw them.
    let Attempt { route, is_translated, dropped, .. } = &flight.attempt;
    let asked = if *is_translated || dropped.0.contains(&"service_tier") { Service::default() } else { body.service };
    let extras = Extras {
        service: reported.service.or(route.service(policy, asked).at_worst()),
        cache_write_1h: reported
            .cache_write_1h
            .or((body.caches_for_an_hour && !is_translated).then_some(usage.cache_write)),
        ..reported
    };
    let cost =
        flight.attempt.route.deployment(policy).price.as_ref().map_or(Money::ZERO, |price| price.of(&usage, &extras));
    Charge { usage, cost, is_estimate }
}
