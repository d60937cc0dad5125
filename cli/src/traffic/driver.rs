//! Makes calls over HTTP, and records what their callers saw.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::client::{Reading, Stop};
use super::record::{Outcome, Try};
use super::workload::{CHAT_PATH, Call, Caller};

const JOB_POLL: Duration = Duration::from_millis(200);
const JOB_PATIENCE: Duration = Duration::from_secs(10);

/// What a driver posts in place of each call's own body.
#[derive(Clone)]
pub struct Posting {
    path: &'static str,
    body: Arc<dyn Fn() -> String + Send + Sync>,
}

impl Posting {
    pub fn new(path: &'static str, body: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { path, body: Arc::new(body) }
    }
}

/// A client of one gateway, or of several in turn. Clones share its connections.
#[derive(Clone)]
pub struct Driver {
    client: Client<HttpConnector, String>,
    gateways: Arc<[SocketAddr]>,
    start: Instant,
    pub posting: Option<Posting>,
}

impl Driver {
    /// Speaks HTTP/1.1, so each open call has a connection of its own. Its times count from `start`.
    pub fn new(gateway: SocketAddr, start: Instant) -> Self {
        Self::across([gateway], start)
    }

    /// The same, behind a balancer that deals calls out evenly.
    pub fn across(gateways: impl IntoIterator<Item = SocketAddr>, start: Instant) -> Self {
        Self::build(gateways.into_iter().collect(), start, false)
    }

    /// Speaks HTTP/2, so all calls share one connection, and with it one of Envoy's workers.
    pub fn multiplexed(gateway: SocketAddr, start: Instant) -> Self {
        Self::build([gateway].into(), start, true)
    }

    fn build(gateways: Arc<[SocketAddr]>, start: Instant, is_http2: bool) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).http2_only(is_http2).build(connector);
        Self { client, gateways, start, posting: None }
    }

    fn gateway(&self, turn: u64) -> SocketAddr {
        self.gateways[turn as usize % self.gateways.len()]
    }

    /// Makes each call at its time, however the others fare. At `end`, those still open hang up.
    pub async fn play(&self, calls: Vec<Call>, end: Instant) -> Vec<(Call, Outcome)> {
        let (mut running, ids) = (JoinSet::new(), Arc::new(AtomicU64::new(calls.len() as u64)));
        for call in calls {
            sleep_until(self.start + call.at).await;
            running.spawn(self.clone().follow(call, ids.clone(), end));
        }
        let mut seen = running.join_all().await.concat();
        for (call, seen) in &mut seen {
            if let Some(url) = &seen.last().job_url {
                seen.job = self.await_job(&call.caller, url, end).await;
            }
        }
        seen
    }

    /// Makes the call, and those that follow from it if its caller is an agent.
    async fn follow(self, mut call: Call, ids: Arc<AtomicU64>, end: Instant) -> Vec<(Call, Outcome)> {
        let mut seen = Vec::new();
        loop {
            let outcome = self.call(&call, end).await;
            let next = call.next(outcome.last()).filter(|next| self.start + next.at < end);
            seen.push((call, outcome));
            let Some(next) = next else { return seen };
            sleep_until(self.start + next.at).await;
            call = Call { id: ids.fetch_add(1, Ordering::Relaxed), ..next };
        }
    }

    /// Its status once it has ended, or at `end`.
    async fn await_job(&self, caller: &Caller, url: &str, end: Instant) -> Option<String> {
        loop {
            let job = timeout(JOB_PATIENCE, self.get(caller, url)).await.ok()?.ok()?;
            if !job["ended_at"].is_null() || !job["status"].is_string() || Instant::now() >= end {
                return job["status"].as_str().map(str::to_owned);
            }
            sleep(JOB_POLL).await;
        }
    }

    /// Makes one call now, with its retries, and hangs up at `end` at the latest.
    pub async fn call(&self, call: &Call, end: Instant) -> Outcome {
        let mut seen = Outcome { tries: Vec::new(), job: None, expected_wait: None };
        if call.caller.asks_wait {
            seen.expected_wait = timeout_at(end, self.ask_wait(&call.caller)).await.ok().and_then(Result::ok);
        }
        loop {
            seen.tries.push(self.try_once(call, seen.tries.len(), end).await);
            match call.retry_in(&seen.tries).map(|wait| Instant::now() + wait) {
                Some(next) if next < end => sleep_until(next).await,
                _ => return seen,
            }
        }
    }

    async fn try_once(&self, call: &Call, earlier_tries: usize, end: Instant) -> Try {
        let (path, body) = self.posting.as_ref().map_or_else(|| (CHAT_PATH, call.body()), |it| (it.path, (it.body)()));
        let mut request = Request::post(format!("http://{}{path}", self.gateway(call.id + earlier_tries as u64)));
        for (name, value) in call.headers(earlier_tries) {
            request = request.header(name, value);
        }
        let request = request.body(body);
        let mut reading = Reading::new(self.start.elapsed(), call);
        let stop = match self.exchange(request, end, &mut reading).await {
            Ok(()) => Stop::Closed,
            Err(error) if !error.is::<Elapsed>() => Stop::Reset,
            Err(_) if Instant::now() < end => Stop::OutOfPatience,
            Err(_) => Stop::RunEnded,
        };
        reading.stop(self.start.elapsed(), stop)
    }

    async fn exchange(&self, request: http::Result<Request<String>>, end: Instant, seen: &mut Reading) -> Result<()> {
        let hang_up_at = |seen: &Reading| seen.gives_up_at().map_or(end, |at| end.min(self.start + at));
        let mut reply = timeout_at(hang_up_at(seen), self.client.request(request?)).await??;
        seen.head(reply.status().as_u16(), |name| reply.headers().get(name)?.to_str().ok());
        while let Some(frame) = timeout_at(hang_up_at(seen), reply.frame()).await? {
            if let Some(piece) = frame?.data_ref() {
                seen.piece(self.start.elapsed(), piece);
            }
        }
        Ok(())
    }

    async fn ask_wait(&self, caller: &Caller) -> Result<Duration> {
        let answer = self.get(caller, &format!("/weirgate/v1/wait?model={}", caller.model)).await?;
        answer["expected_wait_ms"].as_u64().map(Duration::from_millis).context("no expected wait")
    }

    async fn get(&self, caller: &Caller, target: &str) -> Result<Value> {
        let request = Request::get(format!("http://{}{target}", self.gateway(0)));
        let request = caller.all_headers().fold(request, |request, (name, value)| request.header(name, value));
        let reply = self.client.request(request.body(String::new())?).await?;
        Ok(serde_json::from_slice(&reply.collect().await?.to_bytes())?)
    }
}
