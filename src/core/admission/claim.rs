//! What a request asks of a pool, and what it has used in the end.

use serde::{Deserialize, Serialize};

use super::cap_rules::CapRule;
use super::demand::Demand;
use super::idempotency::{IdempotencyKey, KeyFate};
use super::tokens::Tokens;
use crate::health::{Applicant, CallSize, Outcome, Report, Source};
use crate::policy::TenantLimits;
use crate::protocol::OutputCounting;
use crate::{Duration, Id, Instant, Money};

/// One tenant's waiters of one class that ask for one pool first.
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

/// What a request would ask of one of its model's pools. The fields are as in `Claim`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Placement {
    pub pool: Id,
    pub model_name: Id,
    pub api_key: Id,
    pub tokens: Tokens,
    pub price: Money,
    /// Its place among the pools for overflow, from 1. Zero for any other.
    pub overflow: u8,
    /// It has failed this request already.
    pub has_failed: bool,
}

/// The pools among which a request may choose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    /// The same for all requests with the same pools.
    pub id: Id,
    pub placements: Vec<Placement>,
    /// Where its prompt may be cached. That is worth no wait.
    pub favourite: Option<PoolChoice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolChoice {
    pub pool: Id,
    pub reason: PoolReason,
}

/// Why a request went to its pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum PoolReason {
    #[default]
    Only,
    State,
    Warm,
    Session,
    Hash,
    LeastLoaded,
    Moved,
    Failover,
    Overflow,
}

impl PoolReason {
    pub const ALL: [PoolReason; 9] = {
        use PoolReason::*;
        [Only, State, Warm, Session, Hash, LeastLoaded, Moved, Failover, Overflow]
    };

    pub fn name(self) -> &'static str {
        ["only", "state", "warm", "session", "hash", "least_loaded", "moved", "failover", "overflow"][self as usize]
    }
}

/// A request as a turn of a conversation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub id: Id,
    /// `None` for a conversation's first.
    pub earlier: Option<EarlierTurn>,
    /// Its pool still keeps room for it in its cache.
    pub is_under_way: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EarlierTurn {
    pub id: Id,
    pub pool: Id,
    /// Of its prompt.
    pub tokens: u32,
    /// Since it ended. `None` if another Envoy served it, so that its pool is only a guess.
    pub pause: Option<Duration>,
}

/// Waiters that can start in the same places. One that cannot start holds up only its own lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lane(pub(super) u64);

/// All that a pool's limits judge a request by.
#[derive(Clone, Copy)]
pub struct Need {
    pub applicant: Applicant,
    pub demand: Demand,
}

/// What a request asks of a pool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// Where it runs. While it waits with a `spread`, the pool that it would like best.
    pub pool: Id,
    pub pool_reason: PoolReason,
    /// Set until it starts, if it could go to several pools.
    pub spread: Option<Box<Spread>>,
    /// Those pools, other than for overflow, as `Group::reach` gives them.
    pub reach: u64,
    pub turn: Option<Box<Turn>>,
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
    /// The deadline in Unix milliseconds, or earlier for a begun conversation. It only orders a tenant's requests.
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
            pool_reason: PoolReason::Only,
            spread: None,
            reach: 0,
            turn: None,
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

    pub fn placement(&self) -> Placement {
        let Claim { pool, model_name, api_key, tokens, price, .. } = *self;
        Placement { pool, model_name, api_key, tokens, price, overflow: 0, has_failed: false }
    }

    pub fn placements(&self) -> impl Iterator<Item = Placement> + Clone {
        let own = self.spread.is_none().then(|| self.placement());
        own.into_iter().chain(self.spread.iter().flat_map(|spread| &spread.placements).copied())
    }

    pub fn placement_at(&self, pool: Id) -> Option<Placement> {
        self.placements().find(|placement| placement.pool == pool)
    }

    pub fn move_to(&mut self, Placement { pool, model_name, api_key, tokens, price, .. }: Placement) {
        (self.pool, self.model_name, self.api_key, self.tokens, self.price) =
            (pool, model_name, api_key, tokens, price);
    }

    /// Leaves it only the chosen pool.
    pub fn settle_on(&mut self, choice: PoolChoice) {
        if let Some(placement) = self.placement_at(choice.pool) {
            self.move_to(placement);
            (self.spread, self.pool_reason) = (None, choice.reason);
        }
    }

    pub(super) fn need(&self) -> Need {
        self.need_at(&self.placement())
    }

    pub(super) fn need_at(&self, at: &Placement) -> Need {
        let source = Source { key: at.api_key, model: at.model_name, tenant: self.tenant };
        Need { applicant: Applicant { source, ..self.applicant() }, demand: Demand::of(at.tokens) }
    }

    pub fn earlier_turn(&self) -> Option<EarlierTurn> {
        self.turn.as_ref()?.earlier
    }

    /// For the first half of its wait, a request may be kept from a free slot for the sake of a prompt cache.
    pub fn may_be_held_until(&self) -> Instant {
        self.arrived + (self.start_by - self.arrived) / 2
    }

    /// For another quarter it still waits for the prompts ahead of it to be read. Otherwise all that came together
    /// would start together, and keep every server from answering anyone.
    pub(super) fn may_be_paced_until(&self) -> Instant {
        self.start_by - (self.start_by - self.arrived) / 4
    }

    pub(super) fn lane(&self) -> Lane {
        let pools = self.spread.as_ref().map_or(self.pool, |spread| spread.id).number();
        let home = self.earlier_turn().map_or(0, |earlier| earlier.pool.number().rotate_left(1));
        Lane(pools ^ home ^ self.turn.as_ref().map_or(0, |turn| 1 + u64::from(turn.is_under_way)))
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

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub outcome: Outcome,
    pub first_output: Option<Duration>,
    pub input: u32,
    /// The part of `input` that was read from the pool's cache.
    pub cached: u32,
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
        cached: 0,
        output: 0,
        cost: Money::ZERO,
        sample: None,
        pause: None,
        is_unanswered: false,
        cap_rule: None,
        key: KeyFate::Free,
    };

    /// What a request that was expected to take `tokens` really took.
    pub(super) fn demand(&self, tokens: Tokens) -> Demand {
        match *self {
            Settlement { outcome: Outcome::Unsent, .. } => Demand::default(),
            // A call that was turned away has used none of its cap.
            Settlement { input: 0, output: 0, .. } if tokens.counting.output == OutputCounting::Cap => {
                Demand::taken(Tokens::default())
            }
            Settlement { input, cached, output, .. } => Demand::taken(Tokens { input, cached, output, ..tokens }),
        }
    }
}
