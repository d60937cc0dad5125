//! How fast an answer comes.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub first_output: Duration,
    pub chunk_interval: Duration,
    pub tokens_per_chunk: u32,
}

impl Pace {
    pub const TYPICAL: Self = Self {
        first_output: Duration::from_millis(50),
        chunk_interval: Duration::from_millis(50),
        tokens_per_chunk: 10,
    };

    pub fn chunks(self, tokens: u32) -> u32 {
        tokens.div_ceil(self.tokens_per_chunk)
    }

    /// Chunks count from 0.
    pub fn time_of(self, chunk: u32) -> Duration {
        self.first_output + self.chunk_interval * chunk
    }

    pub fn duration(self, tokens: u32) -> Duration {
        self.time_of(self.chunks(tokens).saturating_sub(1))
    }

    /// Of answers whose lengths vary widely, so that the last chunk is half full on average.
    pub fn mean_duration(self, mean_tokens: f64) -> Duration {
        let later_chunks = mean_tokens / f64::from(self.tokens_per_chunk) - 0.5;
        self.first_output + self.chunk_interval.mul_f64(later_chunks.max(0.0))
    }

    /// How many of an answer's `tokens` have come after `elapsed`.
    pub fn tokens_by(self, elapsed: Duration, tokens: u32) -> u32 {
        match elapsed.checked_sub(self.first_output) {
            None => 0,
            Some(_) if elapsed >= self.duration(tokens) => tokens,
            Some(since) => (since.div_duration_f64(self.chunk_interval) as u32 + 1) * self.tokens_per_chunk,
        }
    }
}
