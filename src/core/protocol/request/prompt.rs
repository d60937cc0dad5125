//! How large a prompt is, from its text, tools and media.

use std::ops::{Add, Sub};

/// A rough rule for English text and code. Reported usage corrects it.
pub const BYTES_PER_TOKEN: u64 = 4;
/// Providers scale images down, so one costs about this much whatever its size in bytes.
const IMAGE_TOKENS: u64 = 1_600;
/// Audio and documents grow with their length: base64 bytes per token, and the most that one is taken to cost.
const MEDIA_BYTES_PER_TOKEN: u64 = 200;
const MAX_MEDIA_TOKENS: u64 = 100_000;
/// How far a provider's count for media may lie above ours.
const MEDIA_MARGIN: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prompt {
    text_bytes: u64,
    media_tokens: u64,
}

impl Prompt {
    pub fn tokens(&self) -> u64 {
        self.text_bytes.div_ceil(BYTES_PER_TOKEN) + self.media_tokens
    }

    /// No tokenizer makes more than one token of a byte.
    pub fn tokens_at_worst(&self) -> u64 {
        self.text_bytes + MEDIA_MARGIN * self.media_tokens
    }

    pub fn add_text(&mut self, raw: impl AsRef<[u8]>) {
        self.text_bytes += raw.as_ref().len() as u64;
    }

    pub fn add_token(&mut self) {
        self.text_bytes += BYTES_PER_TOKEN;
    }

    pub fn add_image(&mut self) {
        self.media_tokens += IMAGE_TOKENS;
    }

    pub fn add_long_media(&mut self, raw: impl AsRef<[u8]>) {
        self.media_tokens += (IMAGE_TOKENS + raw.as_ref().len() as u64 / MEDIA_BYTES_PER_TOKEN).min(MAX_MEDIA_TOKENS);
    }
}

impl Add for Prompt {
    type Output = Prompt;

    fn add(self, other: Prompt) -> Prompt {
        Prompt { text_bytes: self.text_bytes + other.text_bytes, media_tokens: self.media_tokens + other.media_tokens }
    }
}

/// Stops at nothing.
impl Sub for Prompt {
    type Output = Prompt;

    fn sub(self, other: Prompt) -> Prompt {
        Prompt {
            text_bytes: self.text_bytes.saturating_sub(other.text_bytes),
            media_tokens: self.media_tokens.saturating_sub(other.media_tokens),
        }
    }
}
