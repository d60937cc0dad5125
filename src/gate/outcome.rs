//! What an attempt has shown: how it ended, whose failure that is, and what the pool makes of a cap.

use weirgate_core::Reason;
use weirgate_core::admission::CapRule;
use weirgate_core::health::Outcome;
use weirgate_core::host::Origin;
use weirgate_core::policy::Policy;
use weirgate_core::protocol::reply::{Fault, Seen, Watch};
use weirgate_core::protocol::{CapField, Protocol};
use weirgate_core::routing::{Blame, Circumstances, SAFE_CAP};

use super::in_flight::{InFlight, Stop};

/// A server that obeys a cap may still pass it by a few tokens. One that writes this many times as much has not read it.
const OVERRUN: f64 = 1.25;
const OVERRUN_TOKENS: u64 = 16;

impl InFlight {
    /// `None` while the provider has reported no error.
    pub fn blame(&self, policy: &Policy) -> Option<Blame> {
        let (seen, route) = (self.seen()?, &self.attempt.route);
        let fault = seen.fault()?;
        let circumstances = Circumstances {
            has_callers_key: route.has_callers_key(policy, &self.call.caller),
            is_listed_model: !route.api.is_general()
                && (route.model(policy).name.is_exact() || route.upstream_name(policy).is_some()),
            is_about_own_cap: self.cap_rule().is_some(),
            is_pool_a_guess: self.call.binding.as_ref().is_some_and(|binding| binding.is_guess),
            is_translated: self.attempt.is_translated,
            retry_after: self.reply.retry_after.max(seen.retry_delay()),
        };
        Some(Blame::of(fault, circumstances))
    }

    /// Whether the provider's own tools may have acted, which a second attempt would do again.
    pub fn may_have_acted(&self) -> bool {
        let is_turned_away = |seen: &Seen| seen.is_rejection() && seen.fault() != Some(Fault::Provider);
        self.call.body.needs.hosted_tools
            && self.stop() != Some(Stop::Unreachable)
            && !self.seen().is_some_and(is_turned_away)
    }

    /// What the reply shows to be wrong with the way in which the request's cap was written.
    pub fn cap_rule(&self) -> Option<CapRule> {
        let (seen, attempt, body, place) = (self.seen()?, &self.attempt, &self.call.body, self.attempt.cap_place);
        let only = |field| CapRule { field: Some(field), ..CapRule::default() };
        if seen.is_rejection() {
            let cap = attempt.cap.filter(|_| seen.fault() == Some(Fault::Request))?;
            if !attempt.is_translated && body.needs_cap_field(place) && seen.cap_complaint().rejects(place.field) {
                return Some(only(place.field.other()));
            }
            let is_own_guess = body.cap().is_none() && attempt.worst_output.is_some() && cap > SAFE_CAP;
            return (is_own_guess && seen.cap_complaint().is_too_high)
                .then_some(CapRule { field: None, takes_only_small: true });
        }
        let is_chat = attempt.route.api.protocol == Some(Protocol::Chat);
        let allowed = attempt.cap.or(body.cap()).filter(|_| is_chat && !body.needs.hosted_tools)? * body.choices;
        let has_overrun = seen.usage()?.output > (allowed as f64 * OVERRUN) as u64 + OVERRUN_TOKENS;
        // No server ignores the older field.
        has_overrun.then(|| only(CapField::MaxTokens))
    }

    /// `ended_by` is asked only if nothing else tells.
    pub fn outcome(&self, policy: &Policy, ended_by: &dyn Fn() -> Origin) -> Outcome {
        let (seen, call, class) = (self.seen(), &self.call, self.call.class(policy));
        match (self.stop(), self.blame(policy)) {
            (Some(Stop::Intercepted), _) => Outcome::Unsent,
            (Some(Stop::Unreachable | Stop::Broken), _) => Outcome::Failure,
            (_, Some(blame)) => blame.outcome,
            // SDKs hang up as soon as they have read the last event, and some servers never close.
            _ if seen.is_some_and(|seen| seen.is_finished) && (call.streams() || self.stop().is_none()) => {
                Outcome::Success
            }
            (Some(Stop::Refused(Reason::Preempted) | Stop::Cut(Reason::Preempted)), _) => Outcome::Preempted,
            (Some(Stop::Cut(Reason::UpstreamStalled)), _) if self.may_be_unread() => Outcome::OutOfTime,
            (Some(Stop::Refused(Reason::UpstreamStalled) | Stop::Cut(Reason::UpstreamStalled)), _) => Outcome::Silent,
            (Some(_), _) => {
                // A caller's shorter deadline, or a long wait, counts only as a hang-up would.
                let had_ample_time =
                    call.profile.timeout == class.deadline && call.deadline() - self.sent >= class.deadline / 2;
                if had_ample_time && !seen.is_some_and(Seen::has_output) { Outcome::Silent } else { Outcome::OutOfTime }
            }
            (None, None) if self.is_complete() && self.reply.watch.as_ref().is_some_and(Watch::lacks_ending) => {
                Outcome::Failure
            }
            (None, None) if self.is_complete() => Outcome::Success,
            (None, None) if ended_by().is_broken_connection() => Outcome::Failure,
            (None, None) => Outcome::Abandoned,
        }
    }
}
