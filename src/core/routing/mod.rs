//! What the policy says of a request: whose it is, where it may go, and what it may use. Nothing here has state.

pub mod affordable;
pub mod allowance;
pub mod blame;
pub mod capabilities;
pub mod classify;
pub mod reduce;
pub mod route;
