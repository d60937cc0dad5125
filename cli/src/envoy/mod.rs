//! Stock Envoy: its configuration for a policy, and its process.

mod access_log;
mod admin;
mod cluster;
mod config;
mod discovery;
mod output;
mod process;
mod reloadable;
mod requirements;
mod snippets;
mod template;
mod token_servers;

pub use self::access_log::AccessLog;
pub use self::admin::{admin_page, admin_total, fail_health_checks};
pub use self::config::{Ports, render, render_logging};
pub use self::process::{Envoy, Launch};
pub use self::reloadable::{OLD_LISTENERS_LAST, Reloadable};
pub use self::snippets::Pieces;
pub use self::template::fill;
pub use self::token_servers::token_servers;
pub use crate::module::Module;
