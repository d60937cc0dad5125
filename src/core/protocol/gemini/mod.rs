//! Google's Gemini API, also as Vertex serves it.

mod calls;
mod usage;
mod vendor;

pub use self::calls::{CAP, EMBEDDINGS, GENERATE, GENERATION_CONFIG};
pub use self::usage::GeminiUsage;
pub use self::vendor::VENDOR;
