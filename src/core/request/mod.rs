//! A request as the gate and its services see it: from its `Head`, to a `Call`, to its `Summary`.

pub mod call;
pub mod compressed;
pub mod decision;
pub mod head;
pub mod history;
pub mod reply;
pub mod rewrite;
pub mod summary;
