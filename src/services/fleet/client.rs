//! Calls etcd: it stays with one endpoint while that answers, and logs in when it must.

use serde_json::{Value, json};
use weirgate_core::host::{Clock, Fetch, Fetched, HttpClient, PendingFetch};
use weirgate_core::{Duration, Instant, SECOND};

use crate::etcd::{Outcome, Txn};

const LONGEST_CAUSE: usize = 200;

pub struct Endpoint {
    pub cluster: String,
    pub authority: String,
}

/// A call that is under way.
pub struct Pending {
    /// `None` if Envoy would not make it.
    fetch: Option<PendingFetch>,
    endpoint: usize,
    pub sent: Instant,
    /// Envoy ends every call by itself. This is in case it does not.
    pub given_up_at: Instant,
    is_login: bool,
}

pub enum Answer {
    Done(Outcome),
    LoggedIn,
    /// The transaction may have taken effect, or may yet.
    Failed(String),
}

pub struct Client {
    clock: Clock,
    http: HttpClient,
    endpoints: Vec<Endpoint>,
    current: usize,
    login: Option<(String, String)>,
    token: Option<String>,
}

impl Client {
    pub fn new(clock: Clock, http: HttpClient, endpoints: Vec<Endpoint>, login: Option<(String, String)>) -> Client {
        Client { clock, http, endpoints, current: 0, login, token: None }
    }

    pub fn needs_login(&self) -> bool {
        self.login.is_some() && self.token.is_none()
    }

    pub fn log_in(&self, timeout: Duration) -> Pending {
        let (name, password) = self.login.clone().unzip();
        let body = json!({"name": name, "password": password});
        Pending { is_login: true, ..self.post("/v3/auth/authenticate", &body, timeout) }
    }

    pub fn send(&self, txn: Txn, timeout: Duration) -> Pending {
        self.post("/v3/kv/txn", &txn.body(), timeout)
    }

    fn post(&self, path: &str, body: &Value, timeout: Duration) -> Pending {
        let sent = self.clock.read();
        let fetch = self.endpoints.get(self.current).and_then(|Endpoint { cluster, authority }| {
            let headers =
                [(":method", "POST"), (":path", path), (":authority", authority), ("content-type", "application/json")];
            let token = self.token.as_deref().filter(|token| !token.is_empty()).map(|token| ("authorization", token));
            let headers = headers.into_iter().chain(token).map(|(name, value)| (name.into(), value.into())).collect();
            self.http.start(&Fetch { cluster: cluster.clone(), headers, body: body.to_string().into(), timeout })
        });
        let given_up_at = if fetch.is_some() { sent + timeout + SECOND } else { sent };
        Pending { fetch, endpoint: self.current, sent, given_up_at, is_login: false }
    }

    /// `None` while the call is still under way. After a failure, calls go to the next endpoint.
    pub fn receive(&mut self, call: &Pending, now: Instant) -> Option<Answer> {
        let answer = match call.fetch.as_ref().map(PendingFetch::take_reply) {
            Some(Some(reply)) => self.read(&reply, call.is_login),
            Some(None) if now < call.given_up_at => return None,
            Some(None) => Err("no answer came".into()),
            None => Err("Envoy has no such cluster, or no healthy host in it".into()),
        };
        Some(answer.unwrap_or_else(|cause| {
            self.current = (call.endpoint + 1) % self.endpoints.len();
            Answer::Failed(format!("{}: {cause}", self.endpoints[call.endpoint].cluster))
        }))
    }

    fn read(&mut self, reply: &Fetched, is_login: bool) -> Result<Answer, String> {
        const FOREIGN: &str = "its reply is not etcd's";
        let status = reply.status().ok_or("the reply broke off")?;
        if status == 200 && !is_login {
            return serde_json::from_slice(&reply.body).map(Answer::Done).or(Err(FOREIGN.into()));
        }
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        if status == 200 {
            self.token =
                Some(body["token"].as_str().filter(|it| !it.contains(char::is_control)).ok_or(FOREIGN)?.into());
            return Ok(Answer::LoggedIn);
        }
        let cause = body["message"].as_str().map_or_else(|| String::from_utf8_lossy(&reply.body), Into::into);
        // So that the Envoys can be given their user before authentication is turned on.
        if is_login && cause.contains("authentication is not enabled") {
            self.token = Some(String::new());
            return Ok(Answer::LoggedIn);
        }
        // A token expires, and a change of roles outdates it, with a status that differs between releases.
        if status < 500 && status != 429 || cause.contains("auth") {
            self.token = None;
        }
        Err(format!("{status} {}", cause.trim().chars().take(LONGEST_CAUSE).collect::<String>()))
    }
}
