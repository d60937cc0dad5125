//! A simulated provider on loopback: a `Backend` behind HTTP and a real clock.

use std::future::pending;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use serde::Deserialize;
use serde_json::Value;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::answer::{End, Output, error_body};
use super::backend::{Ask, Backend, Behaviour};
use super::record::Attempt;
use super::server::hash;
use super::{BYTES_PER_TOKEN, CALL_ID_HEADER, OUTPUT_TOKENS_HEADER};
use crate::http_server;

const MAX_REQUEST_BYTES: usize = 32 << 20;
const MAX_OUTPUT_TOKENS: u32 = 1 << 20;
const BACKLOG: u32 = 4096;

type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Listens until it is dropped.
#[derive(Debug)]
pub struct Provider {
    pub address: SocketAddr,
    state: Shared,
    _server: JoinSet<()>,
}

impl Provider {
    pub fn start(behaviour: Behaviour) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;

        let state = Shared(Arc::new(Mutex::new(State { backend: Backend::new(behaviour), start: Instant::now() })));
        let mut server = JoinSet::new();
        server.spawn(accept(listener, state.clone()));
        Ok(Self { address, state, _server: server })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Its faults and its record count from `start`, and no longer from its own.
    pub fn start_clock(&self, start: Instant) {
        self.state.lock().start = start;
    }

    pub fn attempts(&self) -> Vec<Attempt> {
        self.state.lock().backend.attempts().to_vec()
    }
}

#[derive(Debug)]
struct State {
    backend: Backend,
    start: Instant,
}

#[derive(Clone, Debug)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now<T>(&self, act: impl FnOnce(&mut Backend, Duration) -> T) -> T {
        let mut state = self.lock();
        let now = state.start.elapsed();
        act(&mut state.backend, now)
    }
}

/// Freed when it is dropped, so a hang-up frees it too.
struct Slot {
    state: Shared,
    output: Output,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.state.now(|backend, now| backend.end(now, &self.output));
    }
}

async fn accept(listener: TcpListener, state: Shared) {
    http_server::accept(listener, service_fn(move |request| serve(request, state.clone()))).await;
}

#[derive(Deserialize)]
struct Chat {
    model: String,
    messages: Vec<Message>,
    #[serde(alias = "max_tokens")]
    max_completion_tokens: Option<u32>,
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    stream_options: Value,
    reasoning_effort: Option<String>,
}

#[derive(Deserialize)]
struct Message {
    /// Only plain text is counted.
    #[serde(default)]
    content: Value,
}

/// The call's id, the length of its answer, and its body.
async fn read(request: Request<Incoming>) -> Option<(u64, u32, Chat)> {
    fn number<T: FromStr>(request: &Request<Incoming>, header: &str) -> Option<T> {
        request.headers().get(header)?.to_str().ok()?.parse().ok()
    }
    let (call_id, tokens) = (number(&request, CALL_ID_HEADER)?, number(&request, OUTPUT_TOKENS_HEADER)?);
    let body = Limited::new(request.into_body(), MAX_REQUEST_BYTES).collect().await.ok()?.to_bytes();
    Some((call_id, MAX_OUTPUT_TOKENS.min(tokens), serde_json::from_slice(&body).ok()?))
}

/// An error breaks the connection.
async fn serve(request: Request<Incoming>, state: Shared) -> io::Result<Reply> {
    // Routers ask for a server's health and its kind before they use it.
    if request.method() == Method::GET && ["/health", "/v1/models"].contains(&request.uri().path()) {
        return Ok(json_reply(r#"{"data": [{"id": "big", "object": "model", "owned_by": "vllm"}]}"#.into()));
    }
    let Some((call_id, output_tokens, chat)) = read(request).await else {
        return Ok(error_reply(StatusCode::BAD_REQUEST));
    };
    let has_cache = state.lock().backend.has_cache();
    let part = |Message { content }: &Message| {
        let content = content.as_str().unwrap_or_default();
        (if has_cache { hash(content) } else { 0 }, (content.len() / BYTES_PER_TOKEN) as u32)
    };
    let prompt: Vec<_> = chat.messages.iter().map(part).collect();
    let ask = Ask {
        call_id,
        model: &chat.model,
        input_tokens: prompt.iter().map(|(_, tokens)| tokens).sum(),
        prompt: &prompt,
        signs_thinking: chat.reasoning_effort.is_some(),
        output_tokens,
        max_tokens: chat.max_completion_tokens,
        pace: None,
    };
    let answer = state.now(|backend, now| backend.begin(now, ask));

    let mut reply = match answer.output.map(|output| Slot { state, output }) {
        None => error_reply(answer.status),
        Some(slot) if chat.stream => {
            let events = events(slot, chat.stream_options["include_usage"] == true);
            reply("text/event-stream", StreamBody::new(events.map_ok(|text| Frame::data(text.into()))).boxed_unsync())
        }
        Some(slot) => json_reply(plain(slot).await?),
    };
    reply.headers_mut().extend(answer.headers);
    Ok(reply)
}

async fn plain(slot: Slot) -> io::Result<String> {
    // Even a sleep of zero waits for the timer's next millisecond.
    if !slot.output.duration().is_zero() {
        sleep(slot.output.duration()).await;
    }
    match slot.output.end {
        End::Whole => Ok(slot.output.plain()),
        End::ErrorEvent | End::Reset => Err(io::ErrorKind::ConnectionReset.into()),
        End::Silence => pending().await,
    }
}

fn events(slot: Slot, wants_usage: bool) -> impl Stream<Item = io::Result<String>> {
    let output = slot.output.clone();
    let (opener, pace) = (output.opener(), output.pace);
    let mut ticks = interval_at(Instant::now() + pace.first_output, pace.chunk_interval.max(Duration::from_nanos(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let ticks = stream::poll_fn(move |context| ticks.poll_tick(context).map(Some));
    let text = stream::iter(0..output.chunks()).zip(ticks).map(move |(chunk, _)| output.text(chunk..chunk + 1));

    // The slot is dropped before the last bytes, or a gateway that keeps to the limit exactly could be told 429.
    stream::iter([opener]).chain(text).map(Ok).chain(stream::once(async move {
        if slot.output.tokens == 0 {
            sleep(pace.first_output).await;
        }
        match slot.output.end {
            End::Whole | End::ErrorEvent => Ok(slot.output.ending(wants_usage)),
            End::Silence => pending().await,
            End::Reset => {
                // Lets the last chunk be written.
                yield_now().await;
                Err(io::ErrorKind::ConnectionReset.into())
            }
        }
    }))
}

fn error_reply(status: StatusCode) -> Reply {
    let mut reply = json_reply(error_body(status));
    *reply.status_mut() = status;
    reply
}

fn json_reply(body: String) -> Reply {
    reply("application/json", Full::from(body).map_err(|never| match never {}).boxed_unsync())
}

fn reply(content_type: &'static str, body: UnsyncBoxBody<Bytes, io::Error>) -> Reply {
    let mut reply = Response::new(body);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
