//! How a caller works that is an agent.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::conversation::Extras;

/// Sizes are in tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    /// Of one task.
    pub turns: u32,
    pub system_prompt: u32,
    /// A task's own first message.
    pub opening: RangeInclusive<u32>,
    /// What each turn adds beside the last answer.
    pub added: u32,
    pub median_answer: f64,
    /// Between two turns, on average.
    pub pause: Duration,
    pub uses_tools: bool,
    pub signs_thinking: bool,
    /// It sends no turn after this.
    pub until: Duration,
}

impl Agent {
    pub fn extras(&self) -> Extras {
        Extras { calls_tools: self.uses_tools, signs_thinking: self.signs_thinking }
    }

    /// Of a task's turns.
    pub fn mean_input(&self) -> f64 {
        let opening = f64::from(self.opening.start().midpoint(*self.opening.end()));
        let later = f64::from(self.turns - 1) / 2.0 * (f64::from(self.added) + self.median_answer);
        f64::from(self.system_prompt) + opening + later
    }
}
