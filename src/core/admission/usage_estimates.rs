//! What requests of each class and model really use, learned from reported usage.

use serde::{Deserialize, Serialize};

use super::claim::{Claim, Settlement};
use crate::{Average, Id, Instant, SortedMap};

/// Keys come from policies, so only a long run of reloads could reach this. The table then starts afresh.
const MAX_USAGE_ESTIMATES: usize = 4096;
/// How far the count of a prompt's bytes may be corrected.
const INPUT_FACTOR: (f64, f64) = (0.5, 4.0);

#[derive(Debug, Default, Serialize, Deserialize)]
struct UsageEstimate {
    output: Average,
    guessed_input: Average,
    real_input: Average,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UsageEstimates(SortedMap<(Id, Id), UsageEstimate>);

impl UsageEstimates {
    pub fn learn(&mut self, claim: &Claim, settlement: &Settlement, now: Instant) {
        let Some((guessed_input, choices)) = settlement.sample else { return };
        if self.0.len() > MAX_USAGE_ESTIMATES {
            self.0.clear();
        }
        let usage_estimate = self.0.get_or_default((claim.class, claim.model));
        usage_estimate.guessed_input.add(guessed_input.into(), now);
        usage_estimate.real_input.add(settlement.input.into(), now);
        if claim.tokens.output > 0 {
            usage_estimate.output.add(f64::from(settlement.output) / f64::from(choices.max(1)), now);
        }
    }

    /// The usual output of one choice, once that is known.
    pub fn output(&self, class: Id, model: Id, now: Instant) -> Option<u64> {
        self.0.get(&(class, model))?.output.trusted(now)?.mean().map(|mean| (mean.ceil() as u64).max(1))
    }

    pub fn usual_input(&self, class: Id, model: Id) -> Option<f64> {
        self.0.get(&(class, model))?.real_input.mean()
    }

    /// `guess`, corrected for how the model's tokenizer has differed from our rule.
    pub fn input(&self, class: Id, model: Id, guess: u64, now: Instant) -> u64 {
        let factor = |usage_estimate: &UsageEstimate| {
            Some(usage_estimate.real_input.trusted(now)?.mean()? / usage_estimate.guessed_input.mean()?.max(1.0))
        };
        let factor = self.0.get(&(class, model)).and_then(factor).unwrap_or(1.0);
        (guess as f64 * factor.max(INPUT_FACTOR.0).min(INPUT_FACTOR.1)).ceil() as u64
    }
}
