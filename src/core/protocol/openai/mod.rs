//! OpenAI's API, which most other providers and servers speak too.

mod calls;
mod usage;
mod vendor;

pub use self::calls::{CHAT, COMPLETIONS, EMBEDDINGS, MAX_COMPLETION_TOKENS, MAX_OUTPUT_TOKENS, N_PREDICT, RESPONSES};
pub use self::usage::OpenAiUsage;
pub use self::vendor::VENDOR;
