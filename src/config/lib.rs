//! The policy as it is written (`document`), and how that becomes a valid `Policy` (`compile`).
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod compile;
mod decode;
mod document;
mod load;
#[cfg(feature = "schema")]
mod schema;
pub mod values;
mod warnings;

pub use self::load::{from_configuration, from_value};
#[cfg(feature = "schema")]
pub use self::schema::schema;
pub use self::warnings::warnings;
pub use crate::compile::{apply_order, read_order};
