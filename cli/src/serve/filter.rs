//! Gives the filter its orders, through the listener that callers use.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use http::Request;
use http::header::AUTHORIZATION;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::time::timeout;
use weirgate_core::request::OWN_ROUTES;

const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const MAX_CAUSE_BYTES: usize = 500;

pub struct Filter {
    address: SocketAddr,
    authorization: String,
}

#[derive(Deserialize)]
pub struct Progress {
    /// No request holds anything.
    pub drained: bool,
    /// Its fleet or its state folder has its last report.
    pub left: bool,
}

impl Filter {
    pub fn new(mut address: SocketAddr, token: &str) -> Filter {
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        Filter { address, authorization: format!("Bearer {token}") }
    }

    /// `order` is `drain` or `cut`. Giving it again does no harm.
    pub async fn order(&self, order: &str) -> Result<Progress> {
        let request = Request::get(format!("http://{}{OWN_ROUTES}serve/{order}", self.address));
        let request = request.header(AUTHORIZATION, &self.authorization).body(String::new())?;
        let exchange = async {
            let reply = Client::builder(TokioExecutor::new()).build_http().request(request).await?;
            Ok(serde_json::from_slice(&reply.collect().await?.to_bytes())?)
        };
        timeout(ANSWER_LIMIT, exchange).await?
    }

    /// `why` is empty once the file is good again.
    pub async fn tell_rejection(&self, why: &str) {
        let why = utf8_percent_encode(&why[..why.floor_char_boundary(MAX_CAUSE_BYTES)], NON_ALPHANUMERIC);
        _ = self.order(&format!("rejected?why={why}")).await;
    }
}
