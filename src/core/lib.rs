//! What the gate and its services are built from. Nothing here knows the gate, a service or Envoy.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod admission;
pub mod average;

pub mod headers;
pub mod health;
pub mod host;
pub mod id;
pub mod memory;
pub mod money;
pub mod policy;
pub mod printable;
pub mod protocol;
pub mod refusal;
pub mod replica;
pub mod request;
pub mod routing;
pub mod service;
pub mod stage;
pub mod tariff;
pub mod telemetry;
#[cfg(test)]
mod testing;
pub mod time;
