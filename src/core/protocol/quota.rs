//! What counts against a limit on tokens. Providers differ on cache reads, on output and on the cap.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counting {
    /// Tokens that are read from the prompt cache do not count.
    pub has_free_reads: bool,
    pub output: OutputCounting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OutputCounting {
    /// What the model writes.
    #[default]
    Written,
    /// The request's cap, however little of it is used.
    Cap,
    Free,
    /// Each token counts so many times. The cap is held until the call has ended.
    Times(u8),
}

impl OutputCounting {
    /// `cap` is zero for a request that has none.
    pub fn amount(self, output: u32, cap: u32, has_ended: bool) -> f64 {
        match self {
            Self::Written => output.into(),
            Self::Cap => output.max(cap).into(),
            Self::Free => 0.0,
            Self::Times(times) => (f64::from(output) * f64::from(times)).max(if has_ended { 0.0 } else { cap.into() }),
        }
    }
}
