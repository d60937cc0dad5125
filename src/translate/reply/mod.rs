//! The inner form of a reply: blocks that never overlap, and a reason for stopping.

mod answer;
mod block;
mod terms;

pub use self::answer::Answer;
pub use self::block::{Block, Event, Kind, Output, ReplyHead, ReplyWriter, Stop, Usage};
pub use self::terms::ReplyTerms;
