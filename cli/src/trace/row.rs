//! One request of a trace, and the limits on it.

use std::sync::Arc;
use std::time::Duration;

use crate::traffic::Turn;

pub const MAX_ROWS: usize = 5_000_000;
pub const MAX_TOKENS: u32 = 4_000_000;
pub const DAY: Duration = Duration::from_secs(24 * 3600);
/// Of one row of totals.
pub const MAX_PERIOD: Duration = Duration::from_secs(31 * DAY.as_secs());

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub line: usize,
    /// Since the trace's first request.
    pub at: Duration,
    pub sender: Arc<Sender>,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// The same for rows that have the same `prompt_hash`.
    pub question: Option<u64>,
    /// Set if the trace shows its place in a conversation.
    pub turn: Option<Turn>,
    pub first_output: Option<Duration>,
    pub duration: Option<Duration>,
    /// It was refused or failed when it was recorded, so its output is a guess.
    pub was_unanswered: bool,
}

/// What a row says of its caller. Rows that say the same share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sender {
    pub class: Option<String>,
    pub tenant: Option<String>,
    pub workload: Option<String>,
    pub model: Option<String>,
    pub streams: Option<bool>,
    pub embeds: Option<bool>,
    pub respond_async: Option<bool>,
}
