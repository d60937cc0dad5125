//! Anthropic's API, also as Vertex and Bedrock serve it.

mod envelope;

mod messages;
mod usage;
mod vendor;

pub use self::envelope::{Dialect, VERSION};
pub use self::messages::MESSAGES;
pub use self::usage::AnthropicUsage;
pub use self::vendor::VENDOR;
