//! The one place that decides whose failure a provider's error is, and what follows from that.

use crate::health::{Cause, Outcome, Report};
use crate::protocol::reply::Fault;
use crate::{Duration, MINUTE};

/// A quota comes back when someone pays or the day turns, so asking often is no use.
const QUOTA_PAUSE: Duration = MINUTE;
/// A key is often rejected only for a moment, while it is being rotated.
const KEY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Party {
    /// No other request would fail so, and no other pool would do better.
    Request,
    /// The caller's own account at the provider is short of something.
    CallersKey,
    Pool,
    /// The provider rejected what the gate wrote into the request, or lacks the state that the gate guessed it had.
    Gate,
    /// The provider rejected a request that the gate had translated. One that reads it as it was sent may not.
    Translation,
}

/// What is known of an attempt, beside its error.
#[derive(Clone, Copy)]
pub struct Circumstances {
    /// The provider got whatever key the caller sent, and none of the pool's.
    pub has_callers_key: bool,
    /// The policy chose the model's name, so it is no caller's typing mistake.
    pub is_listed_model: bool,
    /// The error is about a cap that the gate wrote.
    pub is_about_own_cap: bool,
    /// Another pool may have the request's state.
    pub is_pool_a_guess: bool,
    pub is_translated: bool,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blame {
    pub party: Party,
    pub outcome: Outcome,
    /// For the requests with the same key, model and tenant. `health::pauses` decides whom else it holds.
    pub pause: Option<Report>,
}

impl Blame {
    pub fn of(fault: Fault, it: Circumstances) -> Blame {
        let account = if it.has_callers_key { Party::CallersKey } else { Party::Pool };
        let report = |cause, span, is_explicit| Some(Report { cause, span, is_explicit });
        let as_asked = it.retry_after.and_then(|span| report(Cause::RetryAfter, span, true));
        let (party, outcome, pause) = match fault {
            Fault::Request if it.is_about_own_cap => (Party::Gate, Outcome::ClientError, None),
            Fault::Request | Fault::NotFound if it.is_pool_a_guess => (Party::Gate, Outcome::ClientError, None),
            Fault::Request if it.is_translated => (Party::Translation, Outcome::ClientError, None),
            Fault::Provider => (Party::Pool, Outcome::Failure, as_asked),
            Fault::Overload => (Party::Pool, Outcome::Overloaded, as_asked),
            Fault::RateLimit => (account, Outcome::RateLimited, as_asked),
            Fault::QuotaSpent | Fault::Payment => {
                let span = it.retry_after.unwrap_or(Duration::ZERO).max(QUOTA_PAUSE);
                (account, Outcome::QuotaSpent, report(Cause::QuotaSpent, span, fault == Fault::QuotaSpent))
            }
            // A caller whose own key is refused must not get the key of a fallback instead.
            _ if it.has_callers_key => (Party::Request, Outcome::ClientError, None),
            Fault::NoSuchModel if !it.is_listed_model => (Party::Request, Outcome::ClientError, None),
            Fault::BadKey | Fault::Forbidden | Fault::NoSuchModel => {
                (Party::Pool, Outcome::KeyRejected, report(Cause::KeyRejected, KEY_PAUSE, fault == Fault::BadKey))
            }
            Fault::Request | Fault::TooLarge | Fault::NotFound => (Party::Request, Outcome::ClientError, None),
        };
        Blame { party, outcome, pause }
    }

    /// Whether another attempt, here or elsewhere, could do better.
    pub fn is_worth_retrying(&self) -> bool {
        self.party != Party::Request
    }

    /// Whether the same pool would say the same for a good while.
    pub fn is_lasting(&self) -> bool {
        matches!(self.outcome, Outcome::QuotaSpent | Outcome::KeyRejected) || self.party == Party::Translation
    }
}
