//! How hard a model is asked to think, as a level or as a budget of tokens.

use crate::loss::{Cause, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    ExtraHigh,
    Max,
}

/// In the order of `Effort`, with each level's budget.
const LEVELS: [(Effort, &str, u64); 7] = [
    (Effort::None, "none", 0),
    (Effort::Minimal, "minimal", 1024),
    (Effort::Low, "low", 2048),
    (Effort::Medium, "medium", 8192),
    (Effort::High, "high", 24_576),
    (Effort::ExtraHigh, "xhigh", 32_768),
    (Effort::Max, "max", 63_999),
];

impl Effort {
    /// An empty name is no level.
    pub fn named(name: &str) -> Result<Option<Effort>> {
        match LEVELS.iter().find(|(_, known, _)| known.eq_ignore_ascii_case(name)) {
            None if !name.is_empty() => Err(Cause::naming("its reasoning effort {} is not known", name)),
            level => Ok(level.map(|(effort, ..)| *effort)),
        }
    }

    pub fn of_budget(tokens: u64) -> Effort {
        LEVELS.iter().find(|(.., most)| tokens <= *most).map_or(Effort::Max, |(effort, ..)| *effort)
    }

    pub fn name(self) -> &'static str {
        LEVELS[self as usize].1
    }

    pub fn budget(self) -> u64 {
        LEVELS[self as usize].2
    }
}
