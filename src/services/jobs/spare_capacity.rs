//! Whether a pool has room to spare for a job.

use weirgate_core::health::Phase;
use weirgate_core::protocol::openai;
use weirgate_core::request::call::usual_claim;
use weirgate_core::routing::{Choice, Profile, route};
use weirgate_core::service::Context;
use weirgate_core::{Duration, Id, Money, SECOND, Stage};

use crate::deferral;
use crate::pace::Pace;
use crate::record::JobKind;
use crate::start_order::FlowKey;

/// A job starts only if this part of its pool stays free, since it cannot be preempted.
const HEADROOM: f64 = 0.25;
/// A job shows nothing until it is whole, so as a breaker's probe it would keep callers out for long.
const CALLERS_PROBE_FIRST: Duration = Duration::from_secs(5);
/// A job has been found room, so it should hardly have to wait.
pub const MAX_WAIT: Duration = SECOND;

/// This runner's jobs at one pool.
pub struct Load<'a> {
    pub pace: Option<&'a Pace>,
    /// Those that have no slot there yet.
    pub unsent: u32,
}

/// `None` if the policy has no such class.
pub fn profile(cx: &Context, class: &str, kind: &JobKind, max_cost: Option<Money>) -> Option<Profile> {
    let class = cx.policy.class(class)?;
    let timeout = cx.policy.classes[class].deadline;
    Some(Profile {
        class,
        workload: kind.workload.clone(),
        sensitivities: kind.sensitivities.clone(),
        timeout,
        deadline_unix_ms: cx.clock.unix_ms() + timeout.as_millis(),
        max_wait: MAX_WAIT,
        max_cost,
        models: cx.policy.tenant(&kind.tenant).models.clone(),
    })
}

/// Where a job of this flow would go, if that leaves enough for callers, and how long its tenant would wait
/// there. One that this policy cannot run is left to Envoys that have another, until it expires.
pub fn find<'a>(cx: &Context, (class, kind): &FlowKey, load: impl Fn(Id) -> Load<'a>) -> Option<(Id, Duration)> {
    let (policy, ledger, now) = (cx.policy, cx.ledger(), cx.replica.moment());
    let (profile, caller) = (profile(cx, class, kind, None)?, deferral::caller(policy, &kind.tenant));
    let mut primary = route::primary(policy, &profile, &kind.model, &openai::CHAT).ok()?;
    primary.key_pool = None;
    let home = Some(primary.pool(policy)).filter(|pool| pool.credential.is_some())?.id;
    let choice =
        Choice { may_defer: true, ..Choice::for_usual_request(policy, ledger, now, &caller, &profile, &primary) };
    let (mut claim, is_fallback) = choice.make(|route| Ok((usual_claim(&choice, route), route.is_fallback))).ok()?;
    claim.settle_on(ledger.likely_pool(&claim, now.at));
    claim.tokens = Default::default();
    let (pool, Load { pace, unsent }) = (claim.pool, load(claim.pool));
    let reduces = |pool| ledger.force(pool, Stage::Reduce, now.at) > 0.0;
    let is_for_callers =
        ledger.tripped_until(pool, claim.source()).is_some_and(|until| now.at < until + CALLERS_PROBE_FIRST);
    if is_for_callers
        || reduces(pool)
        || is_fallback && reduces(home)
        || pace.is_some_and(|pace| !pace.has_room(now.at))
    {
        return None;
    }
    // A pool of one slot must still drain, but one that is ramping up will soon have more.
    let least = u32::from(ledger.phase(pool, now.at) != Phase::Ramping);
    let limit = f64::from(ledger.limit(pool, now.at).unwrap_or(0));
    let all_but = |share: f64| ((limit * (1.0 - share)) as u32).max(least);
    let reserved: f64 = policy.classes[..profile.class].iter().map(|above| above.terms.reserve).sum();
    let has_room =
        ledger.active(pool) + unsent < all_but(HEADROOM) && pace.map_or(0, |pace| pace.running) < all_but(reserved);
    has_room.then(|| (pool, ledger.expected_wait(&claim, now)))
}
