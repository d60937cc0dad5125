//! The stages of a pool's health, which policies name too.

use serde::{Deserialize, Serialize};

/// Where a pool stands: on the ladder while it is slow, and with its breaker once it fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    #[default]
    Normal,
    Contain,
    Reduce,
    Reroute,
    Open,
    Probing,
    Ramping,
}

impl Stage {
    /// The stage that it counts as when stages are compared: probing is still open, and ramping is well again.
    pub fn severity(self) -> Stage {
        match self {
            Self::Probing => Self::Open,
            Self::Ramping => Self::Normal,
            stage => stage,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Contain => "contain",
            Self::Reduce => "reduce",
            Self::Reroute => "reroute",
            Self::Open => "open",
            Self::Probing => "probing",
            Self::Ramping => "ramping",
        }
    }
}
