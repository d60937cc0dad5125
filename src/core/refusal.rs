//! Every way of saying no: its name, its status and whether trying again can help.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{Duration, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reason {
    InvalidRequest,
    PolicyDenied,
    TooLarge,
    WebsocketUnsupported,
    DuplicateInFlight,
    DuplicateRequest,
    QueueFull,
    QueueTimeout,
    DeadlineUnreachable,
    RateLimited,
    Paused,
    BudgetExhausted,
    RetryBudgetExhausted,
    RouteUnavailable,
    FallbackUnsupported,
    Preempted,
    StoreUnavailable,
    UpstreamStalled,
    DeadlineExceeded,
    NotCached,
    ShuttingDown,
    TranslationUnsupported,
}

const RETRY: bool = true;
const FINAL: bool = false;

impl Reason {
    fn row(self) -> (&'static str, u16, bool) {
        match self {
            Self::InvalidRequest => ("invalid_request", 400, FINAL),
            Self::PolicyDenied => ("policy_denied", 403, FINAL),
            Self::TooLarge => ("too_large", 413, FINAL),
            // Clients that try a WebSocket first take this status as the sign to use HTTP.
            Self::WebsocketUnsupported => ("websocket_unsupported", 426, FINAL),
            Self::DuplicateInFlight => ("duplicate_in_flight", 409, RETRY),
            Self::DuplicateRequest => ("duplicate_request", 409, FINAL),
            Self::QueueFull => ("queue_full", 429, RETRY),
            Self::QueueTimeout => ("queue_timeout", 429, RETRY),
            Self::DeadlineUnreachable => ("deadline_unreachable", 429, RETRY),
            Self::RateLimited => ("rate_limited", 429, RETRY),
            Self::Paused => ("paused", 429, RETRY),
            Self::BudgetExhausted => ("budget_exhausted", 429, FINAL),
            Self::RetryBudgetExhausted => ("retry_budget_exhausted", 429, FINAL),
            Self::RouteUnavailable => ("route_unavailable", 503, RETRY),
            Self::FallbackUnsupported => ("fallback_unsupported", 503, RETRY),
            Self::Preempted => ("preempted", 503, RETRY),
            Self::StoreUnavailable => ("store_unavailable", 503, RETRY),
            Self::UpstreamStalled => ("upstream_stalled", 504, RETRY),
            Self::DeadlineExceeded => ("deadline_exceeded", 504, FINAL),
            Self::NotCached => ("not_cached", 504, FINAL),
            Self::ShuttingDown => ("shutting_down", 503, RETRY),
            Self::TranslationUnsupported => ("translation_unsupported", 400, FINAL),
        }
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn status(self) -> u16 {
        self.row().1
    }

    pub fn shows_scarcity(self) -> bool {
        self.is_worth_retrying()
            && !matches!(self, Self::DuplicateInFlight | Self::StoreUnavailable | Self::ShuttingDown)
    }

    pub fn is_worth_retrying(self) -> bool {
        self.row().2
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: Reason,
    /// The cause, and what the caller can do other than retry. It never quotes a prompt or a key.
    pub message: Cow<'static, str>,
    /// When a retry is likely to be admitted, if the reason is worth retrying.
    pub retry_in: Duration,
}

/// As the caller reads it.
impl std::fmt::Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "Weirgate: {}. {}", self.reason.name(), self.message)
    }
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<Cow<'static, str>>) -> Self {
        Self { reason, message: message.into(), retry_in: Duration::ZERO }
    }

    pub fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::InvalidRequest, message)
    }

    pub fn denied(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Reason::PolicyDenied, message)
    }

    pub fn out_of_time() -> Self {
        Self::new(Reason::DeadlineExceeded, "Its deadline passed; allow more time, or ask for less.")
    }

    pub fn paused() -> Self {
        Self::new(Reason::Paused, "Its class is paused while capacity is scarce.")
    }

    pub fn broken() -> Self {
        Self::new(Reason::RouteUnavailable, "The connection to the provider failed.")
    }

    pub fn shutting_down() -> Self {
        Self::new(Reason::ShuttingDown, "This gateway is stopping.").retry_in(SECOND)
    }

    pub fn no_shared_state() -> Self {
        Self::new(Reason::StoreUnavailable, "The gate cannot read its shared state; tell the operator.")
    }

    /// Adds a sentence.
    pub fn and(self, sentence: impl std::fmt::Display) -> Self {
        Self { message: format!("{} {sentence}", self.message).into(), ..self }
    }

    /// Adds what to do about a retry, if the reason is worth one. That is known only where the caller is told.
    pub fn advising(self, advice: &str) -> Self {
        if self.reason.is_worth_retrying() { self.and(advice) } else { self }
    }

    pub fn retry_in(self, retry_in: Duration) -> Self {
        Self { retry_in, ..self }
    }
}
