//! What one request, or many together, takes from rate limits.

use std::ops::{Add, Mul, Sub};

use serde::{Deserialize, Serialize};

use super::tokens::Tokens;
use crate::protocol::reply::Measure;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    requests: f64,
    uncached: f64,
    pub(super) cached: f64,
    /// The part of `cached` that the provider counts.
    pub(super) counted_reads: f64,
    output: f64,
    /// The declared cap, or the expected output where there is none.
    requested_output: f64,
    /// As the provider counts it.
    counted_output: f64,
}

impl Demand {
    pub fn of(tokens: Tokens) -> Demand {
        Demand::counted(tokens, false)
    }

    /// What a request that has ended took.
    pub fn taken(tokens: Tokens) -> Demand {
        Demand::counted(tokens, true)
    }

    fn counted(tokens: Tokens, has_ended: bool) -> Demand {
        let cached = tokens.cached.min(tokens.input).into();
        Demand {
            requests: 1.0,
            uncached: tokens.uncached().into(),
            cached,
            counted_reads: if tokens.counting.has_free_reads { 0.0 } else { cached },
            output: tokens.output.into(),
            requested_output: tokens.cap.max(tokens.output).into(),
            counted_output: tokens.counting.output.amount(tokens.output, tokens.cap, has_ended),
        }
    }

    /// The part of an estimate that may well come back.
    pub fn refundable(self) -> Demand {
        Demand { output: self.output, counted_output: self.counted_output, ..Demand::default() }
    }

    pub fn amount(&self, measure: Measure) -> f64 {
        match measure {
            Measure::Requests => self.requests,
            Measure::RequestedTokens => self.uncached + self.counted_reads + self.requested_output,
            Measure::Tokens => self.uncached + self.counted_reads + self.counted_output,
            Measure::InputTokens => self.uncached,
            Measure::OutputTokens => self.output,
        }
    }

    fn combine(self, other: Demand, each: impl Fn(f64, f64) -> f64) -> Demand {
        Demand {
            requests: each(self.requests, other.requests),
            uncached: each(self.uncached, other.uncached),
            cached: each(self.cached, other.cached),
            counted_reads: each(self.counted_reads, other.counted_reads),
            output: each(self.output, other.output),
            requested_output: each(self.requested_output, other.requested_output),
            counted_output: each(self.counted_output, other.counted_output),
        }
    }
}

impl Add for Demand {
    type Output = Demand;

    fn add(self, other: Demand) -> Demand {
        self.combine(other, Add::add)
    }
}

impl Sub for Demand {
    type Output = Demand;

    fn sub(self, other: Demand) -> Demand {
        self.combine(other, Sub::sub)
    }
}

impl Mul<f64> for Demand {
    type Output = Demand;

    fn mul(self, factor: f64) -> Demand {
        self.combine(self, |amount, _| amount * factor)
    }
}
