//! Which pool has seen a conversation, and which made the state that a request refers to.

mod memory;
mod table;

pub use self::memory::{Conversation, ConversationMemory, Maker, Match};
pub use self::table::Entry;
