//! The policy: as written (`document`), and as `compiled`.

pub mod abilities;
mod base_url;
pub mod changes;
mod choices;
mod compile;
mod compiled;
pub mod control;
mod decode;
mod document;
mod error;
mod index;
mod load;
mod pattern;
#[cfg(feature = "schema")]
mod schema;
pub mod service;
pub mod store;
pub mod terms;
pub mod values;
mod warnings;

pub use self::base_url::BaseUrl;
pub use self::choices::{Mode, OtherRequests, Power};
pub use self::compiled::*;
pub use self::error::PolicyError;
pub use self::index::{ClassIndex, ModelIndex, PoolIndex, TiVec};
pub use self::pattern::{Pattern, Workloads};
#[cfg(feature = "schema")]
pub use self::schema::schema;
