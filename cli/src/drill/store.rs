//! The store of deferred jobs during a drill: a bucket in memory, behind HTTP on loopback.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use weirgate_core::Headers;
use weirgate_jobs::MemoryBucket;

use crate::http_server;

const MAX_OBJECT_BYTES: usize = 64 << 20;

/// Listens until it is dropped.
pub struct Store {
    pub url: String,
    _server: JoinSet<()>,
}

impl Store {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (url, mut server) = (format!("http://{}", listener.local_addr()?), JoinSet::new());
        let bucket = Arc::<Mutex<MemoryBucket>>::default();
        server.spawn(http_server::accept(listener, service_fn(move |request| serve(request, bucket.clone()))));
        Ok(Self { url, _server: server })
    }
}

async fn serve(request: Request<Incoming>, bucket: Arc<Mutex<MemoryBucket>>) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_OBJECT_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?.to_bytes();
    let target = head.uri.to_string();
    let line = [(":method", head.method.as_str().as_bytes()), (":path", target.as_bytes())];
    let own = head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let (headers, now): (Headers, _) = (line.into_iter().chain(own).collect(), Timestamp::now().as_millisecond());
    let answer = bucket.lock().unwrap_or_else(PoisonError::into_inner).answer(&headers, &body, now.try_into()?);
    let reply = Response::builder().status(answer.status().unwrap_or_default());
    let reply = answer.etag().into_iter().fold(reply, |reply, etag| reply.header("etag", etag));
    Ok(reply.body(answer.body.into())?)
}
