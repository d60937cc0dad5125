//! What one request, or many together, takes from rate limits.

use std::ops::{Add, Mul, Sub};

use serde::{Deserialize, Serialize};

use super::claim::{Settlement, Tokens};
use crate::health::Outcome;
use crate::protocol::reply::Measure;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    requests: f64,
    input: f64,
    output: f64,
    /// The declared cap, or the expected output where there is none.
    requested_output: f64,
}

impl Demand {
    pub fn of(tokens: Tokens) -> Demand {
        let (input, output) = (tokens.input.into(), tokens.output.into());
        Demand { requests: 1.0, input, output, requested_output: tokens.cap.max(tokens.output).into() }
    }

    /// What a request that was expected to take `tokens` really took.
    pub fn settled(tokens: Tokens, settlement: &Settlement) -> Demand {
        match settlement.outcome {
            Outcome::Unsent => Demand::default(),
            _ => Demand::of(Tokens { input: settlement.input, output: settlement.output, ..tokens }),
        }
    }

    /// The part of an estimate that may well come back.
    pub fn refundable(self) -> Demand {
        Demand { output: self.output, ..Demand::default() }
    }

    pub fn amount(&self, measure: Measure) -> f64 {
        match measure {
            Measure::Requests => self.requests,
            Measure::RequestedTokens => self.input + self.requested_output,
            Measure::Tokens => self.input + self.output,
            Measure::InputTokens => self.input,
            Measure::OutputTokens => self.output,
        }
    }
}

impl Add for Demand {
    type Output = Demand;

    fn add(self, other: Demand) -> Demand {
        Demand {
            requests: self.requests + other.requests,
            input: self.input + other.input,
            output: self.output + other.output,
            requested_output: self.requested_output + other.requested_output,
        }
    }
}

impl Mul<f64> for Demand {
    type Output = Demand;

    fn mul(self, factor: f64) -> Demand {
        Demand {
            requests: self.requests * factor,
            input: self.input * factor,
            output: self.output * factor,
            requested_output: self.requested_output * factor,
        }
    }
}

impl Sub for Demand {
    type Output = Demand;

    fn sub(self, other: Demand) -> Demand {
        self + other * -1.0
    }
}
