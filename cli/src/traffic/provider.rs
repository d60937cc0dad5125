//! A simulated Chat Completions provider with a number of slots, and perhaps a limit on tokens a minute.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::{BYTES_PER_TOKEN, Bucket, CALL_ID_HEADER, OUTPUT_TOKENS_HEADER};

const MAX_REQUEST_BYTES: usize = 32 << 20;
const MAX_OUTPUT_TOKENS: u32 = 1 << 20;
const MAX_RECORDS: usize = 1 << 20;
const BACKLOG: u32 = 4096;
const TOKEN: &str = "tok ";

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// How fast an answer comes.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub first_output: Duration,
    pub chunk_interval: Duration,
    pub tokens_per_chunk: u32,
}

impl Pace {
    pub const TYPICAL: Self = Self {
        first_output: Duration::from_millis(50),
        chunk_interval: Duration::from_millis(50),
        tokens_per_chunk: 10,
    };

    pub fn duration(self, tokens: u32) -> Duration {
        self.first_output + self.chunk_interval * tokens.div_ceil(self.tokens_per_chunk).saturating_sub(1)
    }

    /// Of answers whose lengths vary widely, so that the last chunk is half full on average.
    pub fn mean_duration(self, mean_tokens: f64) -> Duration {
        let later_chunks = mean_tokens / f64::from(self.tokens_per_chunk) - 0.5;
        self.first_output + self.chunk_interval.mul_f64(later_chunks.max(0.0))
    }
}

/// The time for which one call held a slot.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    pub call_id: u64,
    pub from: Instant,
    /// `None` while it still holds it.
    pub until: Option<Instant>,
}

/// Listens on loopback until it is dropped. Beyond its limits it answers 429.
#[derive(Debug)]
pub struct Provider {
    pub address: SocketAddr,
    state: Shared,
    _server: JoinSet<()>,
}

impl Provider {
    pub fn start(slots: usize, pace: Pace) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_nodelay(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;

        let state = Shared(Arc::new(Mutex::new(State { slots, ..State::default() })));
        let mut server = JoinSet::new();
        server.spawn(accept(listener, state.clone(), pace));
        Ok(Self { address, state, _server: server })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// While it is down, every new call gets a 503.
    pub fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    /// Calls that hold a slot keep it.
    pub fn set_slots(&self, slots: usize) {
        self.state.lock().slots = slots;
    }

    /// From now on a call pays for its prompt and its whole answer when it arrives, and replies tell what is left.
    pub fn limit_tokens(&self, per_minute: u32) {
        self.state.lock().bucket = Some(Bucket::full(per_minute, Instant::now()));
    }

    /// The most calls that it had at once, counting one that it turned away for want of a slot.
    pub fn peak_demand(&self) -> usize {
        self.state.lock().peak_demand
    }

    /// Of the first million calls that got a slot.
    pub fn occupancies(&self) -> Vec<Occupancy> {
        self.state.lock().occupancies.clone()
    }

    /// When it answered 429, the first million times.
    pub fn rejections(&self) -> Vec<Instant> {
        self.state.lock().rejections.clone()
    }
}

#[derive(Debug, Default)]
struct State {
    slots: usize,
    active: usize,
    peak_demand: usize,
    is_down: bool,
    bucket: Option<Bucket>,
    occupancies: Vec<Occupancy>,
    rejections: Vec<Instant>,
}

#[derive(Clone, Debug)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_slot(&self, call_id: u64, tokens: u32, headers: &mut HeaderMap) -> Result<Slot, StatusCode> {
        let (mut state, now) = (self.lock(), Instant::now());
        if state.is_down {
            return Err(StatusCode::SERVICE_UNAVAILABLE);
        }
        state.peak_demand = state.peak_demand.max(state.active + 1);
        let mut pay = |bucket: &mut Bucket| {
            let paid = bucket.take(tokens.into(), now);
            *headers = bucket.headers(paid.err());
            paid.is_ok()
        };
        if state.active >= state.slots || state.bucket.as_mut().is_some_and(|bucket| !pay(bucket)) {
            if state.rejections.len() < MAX_RECORDS {
                state.rejections.push(now);
            }
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        state.active += 1;
        let index = state.occupancies.len();
        if index < MAX_RECORDS {
            state.occupancies.push(Occupancy { call_id, from: now, until: None });
        }
        Ok(Slot { state: self.clone(), index })
    }
}

/// Freed when it is dropped, so a hang-up frees it too.
struct Slot {
    state: Shared,
    index: usize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.active -= 1;
        if let Some(occupancy) = state.occupancies.get_mut(self.index) {
            occupancy.until = Some(Instant::now());
        }
    }
}

async fn accept(listener: TcpListener, state: Shared, pace: Pace) {
    let mut connections = JoinSet::new();
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => return eprintln!("error: the simulated provider stopped: {error}"),
        };
        let state = state.clone();
        let service = service_fn(move |request| {
            let state = state.clone();
            async move {
                let mut limits = HeaderMap::new();
                let mut reply = answer(request, &state, pace, &mut limits).await.unwrap_or_else(error_reply);
                reply.headers_mut().extend(limits);
                Ok::<_, Infallible>(reply)
            }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        while connections.try_join_next().is_some() {}
    }
}

#[derive(Deserialize)]
struct Chat {
    model: String,
    messages: Vec<Message>,
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    stream_options: Value,
}

#[derive(Deserialize)]
struct Message {
    content: String,
}

async fn answer(
    request: Request<Incoming>,
    state: &Shared,
    pace: Pace,
    limits: &mut HeaderMap,
) -> Result<Reply, StatusCode> {
    let call_id = number(&request, CALL_ID_HEADER)?;
    let tokens = number::<u32>(&request, OUTPUT_TOKENS_HEADER)?.min(MAX_OUTPUT_TOKENS);
    let body = Limited::new(request.into_body(), MAX_REQUEST_BYTES).collect().await;
    let body = body.or(Err(StatusCode::BAD_REQUEST))?.to_bytes();
    let chat: Chat = serde_json::from_slice(&body).or(Err(StatusCode::BAD_REQUEST))?;
    let prompt_tokens =
        chat.messages.iter().map(|message| (message.content.len() / BYTES_PER_TOKEN) as u32).sum::<u32>();
    let usage =
        json!({"prompt_tokens": prompt_tokens, "completion_tokens": tokens, "total_tokens": prompt_tokens + tokens});

    let slot = state.take_slot(call_id, prompt_tokens + tokens, limits)?;
    if chat.stream {
        let frames = events(chat, tokens, usage, pace, slot).map(|event| Ok(Frame::data(event.into())));
        return Ok(reply("text/event-stream", StreamBody::new(frames).boxed_unsync()));
    }
    // Even a sleep of zero waits for the timer's next millisecond.
    if !pace.duration(tokens).is_zero() {
        sleep(pace.duration(tokens)).await;
    }
    let message = json!({"role": "assistant", "content": TOKEN.repeat(tokens as usize)});
    let choices = json!([{"index": 0, "message": message, "finish_reason": "stop"}]);
    Ok(json_reply(&json!({"object": "chat.completion", "model": chat.model, "choices": choices, "usage": usage})))
}

/// An opener at once, then paced output, then the ending.
fn events(chat: Chat, tokens: u32, usage: Value, pace: Pace, slot: Slot) -> impl Stream<Item = String> {
    let wants_usage = chat.stream_options["include_usage"] == true;
    let model = Value::from(chat.model);
    let event = move |rest: &str| {
        format!("data: {{\"id\":\"sim\",\"object\":\"chat.completion.chunk\",\"model\":{model},{rest}}}\n\n")
    };
    let choice = |delta: &str, end: &str| format!(r#""choices":[{{"index":0,"delta":{delta},"finish_reason":{end}}}]"#);

    let opener = event(&choice(r#"{"role":"assistant","content":""}"#, "null"));
    let usage = if wants_usage { event(&format!(r#""choices":[],"usage":{usage}"#)) } else { String::new() };
    let ending = event(&choice("{}", r#""stop""#)) + &usage + "data: [DONE]\n\n";

    let mut ticks = interval_at(Instant::now() + pace.first_output, pace.chunk_interval.max(Duration::from_nanos(1)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let sizes = (0..tokens).step_by(pace.tokens_per_chunk as usize);
    let sizes = sizes.map(move |sent| pace.tokens_per_chunk.min(tokens - sent) as usize);
    let output = stream::iter(sizes).zip(stream::poll_fn(move |context| ticks.poll_tick(context).map(Some)));
    let output =
        output.map(move |(size, _)| event(&choice(&format!(r#"{{"content":"{}"}}"#, TOKEN.repeat(size)), "null")));

    stream::iter([opener]).chain(output).chain(stream::once(async move {
        // Before the last bytes, or a gateway that keeps to the limit exactly could be told 429.
        drop(slot);
        ending
    }))
}

fn number<T: FromStr>(request: &Request<Incoming>, header: &str) -> Result<T, StatusCode> {
    let value = request.headers().get(header).and_then(|value| value.to_str().ok()?.parse().ok());
    value.ok_or(StatusCode::BAD_REQUEST)
}

fn error_reply(status: StatusCode) -> Reply {
    let mut reply = json_reply(&json!({"error": {"type": "simulated_error", "message": status.to_string()}}));
    *reply.status_mut() = status;
    reply
}

fn json_reply(body: &Value) -> Reply {
    reply("application/json", Full::from(body.to_string()).boxed_unsync())
}

fn reply(content_type: &'static str, body: UnsyncBoxBody<Bytes, Infallible>) -> Reply {
    let mut reply = Response::new(body);
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}
