//! The words among which a policy chooses. They are the same as written and as compiled.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    Observe,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum OtherRequests {
    Pass,
    Deny,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Spend {
    Memory,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum MtlsField {
    UriSan,
    DnsSan,
    Subject,
}

/// A kind of action.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Power {
    Pause,
    Promote,
    Limit,
    Budget,
    Approve,
    Drain,
    Revoke,
}

impl Power {
    pub const ALL: [Power; 7] =
        [Power::Pause, Power::Promote, Power::Limit, Power::Budget, Power::Approve, Power::Drain, Power::Revoke];

    /// As an action's key.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Promote => "promote",
            Self::Limit => "limit",
            Self::Budget => "budget",
            Self::Approve => "approve",
            Self::Drain => "drain",
            Self::Revoke => "revoke",
        }
    }
}
