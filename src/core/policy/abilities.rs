//! What a model can do, as far as a fallback must.

use serde::{Deserialize, Serialize};

use crate::protocol::Protocol;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Feature {
    Tools,
    HostedTools,
    JsonSchema,
    Images,
    Audio,
    Files,
}

impl Feature {
    pub const ALL: [Feature; 6] =
        [Self::Tools, Self::HostedTools, Self::JsonSchema, Self::Images, Self::Audio, Self::Files];
}

#[derive(Clone, Debug)]
pub struct Abilities {
    /// In tokens, for the prompt and the output together.
    pub context: Option<u64>,
    pub supports: Vec<Feature>,
    /// `None` speaks whatever the model that it stands in for does.
    pub protocols: Option<Vec<Protocol>>,
}

impl Abilities {
    pub fn speaks(&self, protocol: Protocol) -> bool {
        self.protocols.as_ref().is_none_or(|spoken| spoken.contains(&protocol))
    }
}
