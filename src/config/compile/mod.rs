//! From the written document to a `Policy`: defaults filled in, names resolved, numbers cross-checked.

mod cache;
mod callers;
mod classes;
mod common;
mod control;
mod fleet;
mod order_text;
mod orders;
mod pools;
mod price;
mod store;
mod whole;

pub use self::order_text::read_order;
pub use self::orders::apply_order;
pub use self::whole::compile;
