//! Where a Chat request has its output cap.

use serde::{Deserialize, Serialize};

/// Chat's two names for the output cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CapField {
    #[default]
    MaxTokens,
    MaxCompletionTokens,
}

/// Where the gate writes a Chat request's cap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CapPlace {
    pub field: CapField,
    /// A cap in the other field may be ignored or rejected, so it is moved.
    pub is_only: bool,
}

impl CapField {
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }

    pub fn other(self) -> CapField {
        if self == Self::MaxTokens { Self::MaxCompletionTokens } else { Self::MaxTokens }
    }
}
