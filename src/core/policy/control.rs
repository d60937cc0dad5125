//! Who and what may change a policy while it runs: operators, and escalations written beforehand.

use serde::{Deserialize, Serialize};

use super::choices::Power;
use super::index::ClassIndex;
use super::terms::Budget;
use crate::{Duration, Id, Stage};

/// A revoked key must not come back before it has been taken out of the policy. Other overrides last at most a day.
pub const LONGEST_OVERRIDE: Duration = Duration::from_mins(365 * 24 * 60);

#[derive(Clone, Debug)]
pub struct Operator {
    pub name: String,
    pub token_hash: [u8; 32],
    pub may: Vec<Power>,
}

/// One action as it was written. Workers share it in this form, and each applies it to its own policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub power: Power,
    pub json: String,
    pub reason: String,
}

impl Order {
    pub fn action(&self) -> serde_json::Map<String, serde_json::Value> {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct Escalation {
    /// The same for the same rule, wherever it stands in a later policy.
    pub id: Id,
    pub name: String,
    pub when: Condition,
    /// How long the condition must hold, and later be gone.
    pub sustain: Duration,
    pub order: Order,
}

#[derive(Clone, Copy, Debug)]
pub enum Condition {
    Stage {
        pool: Id,
        at_least: Stage,
    },
    Queued {
        pool: Id,
        class: Option<Id>,
        at_least: u32,
    },
    /// Of the budget as it is written, so that raising it does not undo the rule.
    BudgetUsed {
        payer: Payer,
        budget: Budget,
        at_least: f64,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Payer {
    Tenant(Id),
    Class(Id),
}

#[derive(Clone, Debug)]
pub struct Promotion {
    pub tenant: Option<String>,
    pub workload: Option<String>,
    pub to: ClassIndex,
}
