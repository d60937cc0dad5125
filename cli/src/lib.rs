//! The parts of the `weirgate` command, which its tests and benchmarks share.

pub mod child;
pub mod demo;
pub mod envoy;
pub mod policy_file;
pub mod serve;
pub mod table;
pub mod trace;
pub mod traffic;
