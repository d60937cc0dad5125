//! Answers the filter's calls to the store, on loopback. Only a caller with this run's token is heard.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use serde_json::{Value, json};
use weirgate_core::id::digest;

use super::store::Store;
use crate::http_server;

const MAX_CALL_BYTES: usize = 4 << 20;

/// `None` until a policy needs it.
#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Option<Store>>>);

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, Option<Store>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It has a thread of its own, so that a large reload delays no grant.
pub fn start(store: Shared, token: String) -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let (address, runtime) =
        (listener.local_addr()?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let service = service_fn(move |request| {
        let (store, token) = (store.clone(), token.clone());
        async move {
            let (status, body) = match answer(request, &store, &token).await {
                Ok(Some(body)) => (StatusCode::OK, body),
                Ok(None) => (StatusCode::UNAUTHORIZED, json!({"message": "the token is wrong"})),
                Err(error) => (StatusCode::SERVICE_UNAVAILABLE, json!({"message": format!("{error:#}")})),
            };
            let mut reply = Response::new(body.to_string());
            *reply.status_mut() = status;
            Ok::<_, Infallible>(reply)
        }
    });
    let serve = async {
        http_server::accept(tokio::net::TcpListener::from_std(listener)?, service).await;
        anyhow::Ok(())
    };
    thread::spawn(move || runtime.block_on(serve));
    Ok(address)
}

async fn answer(request: Request<Incoming>, store: &Shared, token: &str) -> Result<Option<Value>> {
    let is_token = |text: &[u8]| digest(&[text]) == digest(&[token.as_bytes()]);
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_CALL_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    let body: Value = serde_json::from_slice(&body.to_bytes())?;
    if head.uri.path() == "/v3/auth/authenticate" {
        return Ok(body["password"].as_str().filter(|it| is_token(it.as_bytes())).map(|_| json!({"token": token})));
    }
    if !head.headers.get(AUTHORIZATION).is_some_and(|value| is_token(value.as_bytes())) {
        return Ok(None);
    }
    store.lock().as_mut().context("no state is open")?.transact(&body).map(Some)
}
