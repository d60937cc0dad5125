//! Stock Envoy: its configuration for a policy, and its process.

mod access_log;
mod cluster;
mod config;
mod process;

pub use self::access_log::AccessLog;
pub use self::config::{Ports, fill, render, render_logging};
pub use self::process::Envoy;
pub use crate::module::Module;
