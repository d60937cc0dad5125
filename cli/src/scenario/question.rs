//! What a drill or a simulation asks of a policy.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Protection,
    Delay,
    Retries,
    Fallback,
    Recovery,
    Signals,
    Cost,
    Cache,
    Jobs,
    Agents,
}

impl Question {
    pub const ALL: [Self; 10] = {
        use Question::*;
        [Protection, Delay, Retries, Fallback, Recovery, Signals, Cost, Cache, Jobs, Agents]
    };

    pub fn text(self) -> &'static str {
        match self {
            Self::Protection => "Which workloads were protected?",
            Self::Delay => "Which were delayed?",
            Self::Retries => "Did retries stay bounded?",
            Self::Fallback => "Was fallback used only where allowed?",
            Self::Recovery => "Did lower-priority work recover?",
            Self::Signals => "Did callers get clear signals?",
            Self::Cost => "Did cost stay within its guardrails?",
            Self::Cache => "Was the cache used only where allowed?",
            Self::Jobs => "Did deferred work recover?",
            Self::Agents => "Did agents finish their tasks?",
        }
    }
}
