//! What a request asks of a pool, and what it has used in the end.

use serde::{Deserialize, Serialize};

use super::cap_rules::CapRule;
use super::idempotency::{IdempotencyKey, KeyFate};
use crate::health::{Applicant, CallSize, Outcome, Report, Source};
use crate::policy::TenantLimits;
use crate::{Duration, Id, Instant, Money};

/// One tenant's waiters of one class at one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FlowId {
    pub pool: Id,
    pub class: Id,
    pub tenant: Id,
}

impl FlowId {
    pub fn of(claim: &Claim) -> FlowId {
        FlowId { pool: claim.pool, class: claim.class, tenant: claim.tenant }
    }
}

/// Numbered in order of arrival, across all workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TicketId(pub(super) u64);

/// One incarnation of a worker. A number is never used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub(super) u64);

/// When an entry happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub at: Instant,
    /// Hours since 1970 in UTC, for budgets.
    pub hour: u32,
}

/// What a request asks of one pool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub pool: Id,
    pub class: Id,
    pub tenant: Id,
    /// The policy's mode, which may be a pattern, and the name itself.
    pub model: Id,
    pub model_name: Id,
    /// As in `Source`.
    pub api_key: Id,
    /// As in `Applicant`.
    pub random_draw: f32,
    /// It knows that the pool is failing, and has nowhere else to go.
    pub is_last_resort: bool,
    pub weight: f32,
    /// The account to charge and its limits, if the tenant has any.
    pub account: Option<Box<(Id, TenantLimits)>>,
    /// The deadline in Unix milliseconds. It only orders a tenant's requests.
    pub rank: u64,
    pub arrived: Instant,
    pub deadline: Instant,
    /// After this it is refused.
    pub start_by: Instant,
    pub bytes: u32,
    pub streams: bool,
    pub tokens: Tokens,
    /// The worst case, held against budgets.
    pub price: Money,
    /// The model may do work that the size of the prompt does not show, such as reasoning or a search.
    pub is_open_ended: bool,
    /// Its call cannot be stopped once it has been sent.
    pub is_subrequest: bool,
    /// `None` in a class without `retry`.
    pub retry: Option<RetryRole>,
    pub key: Option<Box<IdempotencyKey>>,
}

impl Claim {
    /// Of a stream with no size, price or limits of its own, which may not wait.
    pub fn bare(pool: Id, class: Id, arrived: Instant, deadline: Instant) -> Claim {
        Claim {
            pool,
            class,
            tenant: Id::NONE,
            model: Id::NONE,
            model_name: Id::NONE,
            api_key: Id::NONE,
            random_draw: 1.0,
            is_last_resort: false,
            weight: 1.0,
            account: None,
            rank: 0,
            arrived,
            deadline,
            start_by: arrived,
            bytes: 0,
            streams: true,
            tokens: Tokens::default(),
            price: Money::ZERO,
            is_open_ended: false,
            is_subrequest: false,
            retry: None,
            key: None,
        }
    }

    pub fn source(&self) -> Source {
        Source { key: self.api_key, model: self.model_name, tenant: self.tenant }
    }

    pub fn applicant(&self) -> Applicant {
        Applicant { source: self.source(), arrived: self.arrived, random_draw: self.random_draw }
    }

    /// `answer` is the tokens that had to be written before the caller got any.
    pub(super) fn call_size(&self, answer: u32) -> CallSize {
        let Claim { model, class, streams, is_open_ended, .. } = *self;
        CallSize { model, class, streams, is_open_ended, prompt: self.tokens.input, answer }
    }
}

/// What a request does to its class's retry budget.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RetryRole {
    /// A first try adds this part of a retry.
    Earns(f32),
    /// A caller's own retry uses one.
    Spends,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u32,
    pub output: u32,
    /// The output that its cap allows; zero if it has none.
    pub cap: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub outcome: Outcome,
    pub first_output: Option<Duration>,
    pub input: u32,
    pub output: u32,
    pub cost: Money,
    /// Set if the provider counted the tokens: what the prompt's bytes had suggested, and the number of choices.
    pub sample: Option<(u32, u32)>,
    /// One that `JournalEntry::Advised` has not brought already.
    pub pause: Option<Report>,
    /// It was given up with no output, and its worker has seen the pool answer no later request.
    pub is_unanswered: bool,
    pub cap_rule: Option<CapRule>,
    pub key: KeyFate,
}

impl Settlement {
    pub const UNSENT: Settlement = Settlement {
        outcome: Outcome::Unsent,
        first_output: None,
        input: 0,
        output: 0,
        cost: Money::ZERO,
        sample: None,
        pause: None,
        is_unanswered: false,
        cap_rule: None,
        key: KeyFate::Free,
    };
}
