//! The replies that all workers share, in a fixed set of shared keys.
//!
//! They stand in a `ring`, oldest first. The `index` finds one by its key, or says who is fetching it, and `vectors`
//! finds one by its meaning. Every change is one swap, so a worker may die between any two.

mod cells;
mod entry;
mod index;
mod ring;
mod vectors;

pub use self::cells::Store;
pub use self::entry::{CachedReply, MAX_ENTRY_BYTES};
pub use self::index::Lead;
pub use self::vectors::{Meaning, Vector};
