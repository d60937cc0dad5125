//! The parts of the `weirgate` command, which its tests and benchmarks share.

pub mod check;
pub mod child;
pub mod drill;
pub mod envoy;
pub mod etcd;
pub mod evaluation;
pub mod explain;
pub mod http_server;
mod humanize;
pub mod key;
pub mod module;
pub mod operator;
pub mod output;
pub mod plan;
pub mod policy_file;
pub mod report;
mod say;
pub mod scenario;
pub mod seconds;
pub mod serve;
pub mod simulate;
pub mod table;
mod text;
pub mod trace;
pub mod traffic;
pub mod usage;
mod yaml;
