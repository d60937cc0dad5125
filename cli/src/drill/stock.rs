//! Envoy with no filter, as a gateway to compare with.

use std::num::NonZeroU16;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::envoy::{Envoy, fill};

/// A limit and a first-come-first-served queue, in front of a port on loopback.
#[derive(Debug, Serialize)]
pub struct Lane {
    /// A call takes the first lane whose header it has. `None` takes any call.
    pub header: Option<(&'static str, String)>,
    pub port: u16,
    pub slots: usize,
    pub queue: usize,
}

/// One worker is Envoy's best case: with more, each has a queue of its own and can overshoot the limit.
pub async fn stock_envoy(lanes: &[Lane]) -> Result<Envoy> {
    stock_envoy_on(lanes, 1).await
}

pub async fn stock_envoy_on(lanes: &[Lane], workers: u16) -> Result<Envoy> {
    Envoy::start(&fill(include_str!("stock.yaml.j2"), &json!({"lanes": lanes}))?, NonZeroU16::new(workers)).await
}
