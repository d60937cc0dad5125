//! Makes one embedding request of several, and gives each its own part of the reply.

mod inputs;
mod json;
mod shares;
mod vectors;

pub use self::inputs::{Frame, Inputs, MAX_INPUTS};
pub use self::shares::{Size, shares};
pub use self::vectors::MAX_SHARED_BYTES;
