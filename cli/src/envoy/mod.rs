//! Stock Envoy: its configuration for a policy, and its process.

mod access_log;
mod cluster;
mod config;
mod process;
mod reloadable;
mod requirements;
mod snippets;
mod template;

pub use self::access_log::AccessLog;
pub use self::config::{Ports, render, render_logging};
pub use self::process::{Envoy, admin_page};
pub use self::reloadable::Reloadable;
pub use self::snippets::Pieces;
pub use self::template::fill;
pub use crate::module::Module;
