//! Where one API keeps a conversation.

use super::effort::Effort;
use super::json::Splice;

pub struct ConversationFormat {
    /// The top-level field with the turns, and a turn's field with what was said.
    pub turns: &'static str,
    pub content: &'static str,
    /// A turn with no role is the user's.
    pub has_implied_user: bool,
    /// The provider keeps an exchange unless it is told not to.
    pub is_stored: bool,
    /// The top-level field with the reasoning effort, as a `Word`.
    pub effort: &'static str,
    /// Is given the body, and the value of that field.
    pub lower_effort: fn(Effort, &str, &str) -> Option<Vec<Splice>>,
}
