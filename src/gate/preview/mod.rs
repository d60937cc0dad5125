//! Takes one request as far as its admission, and says why it went as it did. `weirgate explain` shows the answer.

mod answer;
mod trial;

pub use self::answer::{Batching, Candidate, Explanation, Fate, PoolCandidate, Reading, USES, flags};
