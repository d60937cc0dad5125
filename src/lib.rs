//! Weirgate keeps LLM traffic useful when model capacity is scarce.
//!
//! Built for `wasm32` this is an Envoy filter. As a library it is the same gate, for tests and simulations.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

#[cfg(not(target_arch = "wasm32"))]
pub mod explain;
pub mod gate;
#[cfg(target_arch = "wasm32")]
mod shell;
#[cfg(not(target_arch = "wasm32"))]
pub mod sim;
