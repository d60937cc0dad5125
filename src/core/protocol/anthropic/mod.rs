//! Anthropic's API, also as Vertex serves it.

mod messages;
mod usage;
mod vendor;

pub use self::messages::MESSAGES;
pub use self::usage::AnthropicUsage;
pub use self::vendor::VENDOR;
