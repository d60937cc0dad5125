//! Makes calls, and records what their callers saw.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use http::request::Builder;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};
use tokio::task::JoinSet;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{BYTES_PER_TOKEN, CALL_ID_HEADER, Call, Caller, OUTPUT_TOKENS_HEADER};

const PROMPT_LINE: &str = "Summarise the \"quarterly\" report, in brief.\n";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Ending {
    /// The answer came to its proper end.
    Whole,
    /// By Weirgate, for this reason.
    Refused(String),
    /// An error status from anything else.
    Failed(StatusCode),
    /// The connection broke, or the stream stopped short.
    #[default]
    Cut,
    /// The caller's patience ran out, or the run ended.
    HungUp,
}

/// What one caller saw. Times count from the start of its call.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub ending: Ending,
    /// What the `wait` route said, if it was asked.
    pub expected_wait: Option<Duration>,
    pub started: Option<Instant>,
    pub first_output: Option<Duration>,
    /// In how many pieces the reply's body came.
    pub pieces: u32,
    /// From `x-weirgate-action`.
    pub actions: Vec<String>,
    /// From `x-weirgate-queue-ms`.
    pub queued: Duration,
}

/// A client of one gateway. Clones share its connections.
#[derive(Clone, Debug)]
pub struct Driver {
    client: Client<HttpConnector, String>,
    gateway: SocketAddr,
}

impl Driver {
    /// Speaks HTTP/1.1, so each open call has a connection of its own.
    pub fn new(gateway: SocketAddr) -> Self {
        Self::build(gateway, false)
    }

    /// Speaks HTTP/2, so all calls share one connection, and with it one of Envoy's workers.
    pub fn multiplexed(gateway: SocketAddr) -> Self {
        Self::build(gateway, true)
    }

    fn build(gateway: SocketAddr, is_http2: bool) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { client: Client::builder(TokioExecutor::new()).http2_only(is_http2).build(connector), gateway }
    }

    /// Makes each call at its time after `start`, however the others fare. At `end`, those still open hang up.
    pub async fn play(&self, calls: Vec<Call>, start: Instant, end: Instant) -> Vec<(Call, Outcome)> {
        let mut running = JoinSet::new();
        for call in calls {
            sleep_until(start + call.at).await;
            let driver = self.clone();
            running.spawn(async move {
                let outcome = driver.call(&call, end).await;
                (call, outcome)
            });
        }
        running.join_all().await
    }

    /// Makes one call now, and hangs up at `end` at the latest.
    pub async fn call(&self, call: &Call, end: Instant) -> Outcome {
        let mut seen = Outcome::default();
        seen.ending = match self.exchange(call, end, &mut seen).await {
            Ok(ending) => ending,
            Err(error) if error.is::<Elapsed>() => Ending::HungUp,
            Err(_) => Ending::Cut,
        };
        seen
    }

    async fn exchange(&self, call: &Call, end: Instant, seen: &mut Outcome) -> Result<Ending> {
        let request = self.request(call)?;
        if call.caller.asks_wait {
            seen.expected_wait = Some(timeout_at(end, self.ask_wait(&call.caller)).await??);
        }
        let start = *seen.started.insert(Instant::now());
        let mut hang_up_at = call.caller.patience.map_or(end, |patience| end.min(start + patience));

        let mut reply = timeout_at(hang_up_at, self.client.request(request)).await??;
        let actions = header(&reply, "x-weirgate-action").into_iter().flat_map(|list| list.split(','));
        seen.actions = actions.map(|action| action.trim().to_owned()).collect();
        seen.queued = Duration::from_millis(header(&reply, "x-weirgate-queue-ms").map_or(Ok(0), str::parse)?);

        let status = reply.status();
        if !status.is_success() || !call.caller.streams {
            let refusal = header(&reply, "x-weirgate-reason").map(|reason| Ending::Refused(reason.into()));
            while timeout_at(hang_up_at, reply.frame()).await?.transpose()?.is_some() {}
            if !status.is_success() {
                return Ok(refusal.unwrap_or(Ending::Failed(status)));
            }
            seen.first_output = Some(start.elapsed());
            return Ok(Ending::Whole);
        }

        let mut decoder = SseDecoder::new();
        let mut ending = Ending::Cut;
        while let Some(frame) = timeout_at(hang_up_at, reply.frame()).await? {
            let Ok(mut piece) = frame?.into_data() else { continue };
            seen.pieces += 1;
            while let Some(event) = decoder.next(&mut piece) {
                let SseEvent::Message(message) = event? else { continue };
                if message.data == "[DONE]" {
                    ending = Ending::Whole;
                } else if seen.first_output.is_none() && has_output(&serde_json::from_str(&message.data)?) {
                    seen.first_output = Some(start.elapsed());
                    hang_up_at = end;
                }
            }
        }
        Ok(ending)
    }

    async fn ask_wait(&self, caller: &Caller) -> Result<Duration> {
        let request = self.head(Method::GET, &format!("/weirgate/v1/wait?model={}", caller.model), caller);
        let reply = self.client.request(request.body(String::new())?).await?;
        let answer: Value = serde_json::from_slice(&reply.collect().await?.to_bytes())?;
        answer["expected_wait_ms"].as_u64().map(Duration::from_millis).context("no expected wait")
    }

    fn head(&self, method: Method, path: &str, caller: &Caller) -> Builder {
        Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.gateway))
            .header("x-weirgate-class", &caller.class)
            .header("x-weirgate-tenant", &caller.tenant)
    }

    fn request(&self, call: &Call) -> http::Result<Request<String>> {
        let bytes = call.input_tokens as usize * BYTES_PER_TOKEN;
        let prompt = PROMPT_LINE.repeat(bytes.div_ceil(PROMPT_LINE.len()));
        let messages = json!([{"role": "user", "content": prompt[..bytes]}]);
        self.head(Method::POST, "/v1/chat/completions", &call.caller)
            .header(CONTENT_TYPE, "application/json")
            .header(CALL_ID_HEADER, call.id)
            .header(OUTPUT_TOKENS_HEADER, call.output_tokens)
            .body(json!({"model": call.caller.model, "stream": call.caller.streams, "messages": messages}).to_string())
    }
}

fn header<'a>(reply: &'a Response<Incoming>, name: &str) -> Option<&'a str> {
    reply.headers().get(name)?.to_str().ok()
}

fn has_output(chunk: &Value) -> bool {
    chunk["choices"][0]["delta"]["content"].as_str().is_some_and(|text| !text.is_empty())
}
