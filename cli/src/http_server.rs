//! The HTTP/1.1 server behind simulated providers and stores, and the state folder.

use std::error::Error;

use http::{Request, Response};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::Service;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

type AnyError = Box<dyn Error + Send + Sync>;

/// Serves until it is dropped, and then drops its connections.
pub async fn accept<S, B>(listener: TcpListener, service: S)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<AnyError>, Future: Send> + Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<AnyError>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                eprintln!("error: cannot take a connection: {error}");
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                continue;
            }
        };
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()));
        while connections.try_join_next().is_some() {}
    }
}
