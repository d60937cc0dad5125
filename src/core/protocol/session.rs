//! The headers in which clients and routers name a conversation.

use crate::Headers;

/// Those that name a part of one come first.
const HEADERS: [&str; 11] = [
    "x-claude-code-agent-id",
    "x-claude-code-session-id",
    "thread-id",
    "session-id",
    "session_id",
    "conversation_id",
    "x-session-affinity",
    "x-opencode-session",
    "x-session-id",
    "x-smg-routing-key",
    "x-litellm-session-id",
];

pub fn named_in(headers: &Headers) -> Option<&str> {
    HEADERS.iter().find_map(|name| headers.text(name).filter(|value| !value.is_empty()))
}
