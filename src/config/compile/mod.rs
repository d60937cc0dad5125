//! From the written document to a `Policy`: defaults filled in, names resolved, numbers cross-checked.

mod cache;
mod callers;
mod classes;
mod common;
mod control;
mod credential;
mod fleet;
mod models;
mod override_text;
mod overrides;
mod policy;
mod pools;
mod price;
mod store;

pub use self::override_text::read_order;
pub use self::overrides::apply_order;
pub use self::policy::compile;
