//! Stock Envoy: its configuration for a policy, and its process.

mod cluster;
mod config;
mod process;

pub use self::config::{Module, Ports, fill, render};
pub use self::process::Envoy;
