//! Envoy's admin pages.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use http::{Method, Request};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

async fn call(admin: SocketAddr, method: Method, page: &str) -> Result<String> {
    let request = Request::builder().method(method).uri(format!("http://{admin}/{page}")).body(String::new())?;
    let reply = Client::builder(TokioExecutor::new()).build_http().request(request).await?;
    ensure!(reply.status().is_success(), "/{page} answered {}", reply.status());
    Ok(String::from_utf8(reply.collect().await?.to_bytes().into())?)
}

pub async fn admin_page(admin: SocketAddr, page: &str) -> Result<String> {
    call(admin, Method::GET, page).await
}

/// The sum of the counters and gauges whose names match.
pub async fn admin_total(admin: SocketAddr, pattern: &str) -> Result<u64> {
    let page = format!("stats?format=json&usedonly&filter={}", utf8_percent_encode(pattern, NON_ALPHANUMERIC));
    let page: Value = serde_json::from_str(&admin_page(admin, &page).await?)?;
    Ok(page["stats"].as_array().into_iter().flatten().filter_map(|stat| stat["value"].as_u64()).sum())
}

/// `/ready` then says no, and each caller's connection is closed after its next reply.
pub async fn fail_health_checks(admin: SocketAddr) -> Result<()> {
    call(admin, Method::POST, "healthcheck/fail").await.map(drop)
}
