//! What the reason for which a model stopped says of its answer.

/// From the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// The model was done, called a tool, or reached the request's own cap.
    #[default]
    Sound,
    /// It was blocked or paused, or the reason is not known. The call worked, but its answer is not one to repeat.
    Doubtful,
    /// The provider broke it off.
    Broken,
}

impl Ending {
    pub fn of(reason: &[u8]) -> Ending {
        match &*reason.to_ascii_lowercase() {
            b"stop" | b"end_turn" | b"stop_sequence" | b"eos" | b"eos_token" | b"complete" => Ending::Sound,
            b"tool_calls" | b"function_call" | b"tool_use" => Ending::Sound,
            b"length" | b"max_tokens" | b"max_output_tokens" | b"model_length" => Ending::Sound,
            b"error" | b"abort" | b"network_error" | b"insufficient_system_resource" => Ending::Broken,
            b"schema_enforcement_failed" | b"missing_thought_signature" | b"unexpected_tool_call" => Ending::Broken,
            reason if reason.starts_with(b"malformed_") => Ending::Broken,
            _ => Ending::Doubtful,
        }
    }
}
