//! A job, as its caller is shown it.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use weirgate_core::request::{OWN_ROUTES, Reply};
use weirgate_core::{Duration, SortedMap, time};

use crate::name::JobId;
use crate::operations::Job;

/// How soon a caller might look again.
const POLL_SECONDS: &str = "5";

#[derive(Serialize)]
struct Shown<'a> {
    id: String,
    url: String,
    status: &'static str,
    attempts: u32,
    created_at: String,
    expires_at: String,
    ended_at: Option<String>,
    kept_until: Option<String>,
    error: Option<&'a str>,
    response: Option<ShownResponse<'a>>,
}

#[derive(Serialize)]
struct ShownResponse<'a> {
    status: u16,
    headers: SortedMap<&'a str, &'a str>,
    /// JSON as the provider wrote it, and anything else as text.
    body: Option<Box<RawValue>>,
}

pub fn url(id: JobId) -> String {
    format!("{OWN_ROUTES}jobs/{id}")
}

pub fn show(status: u16, id: JobId, job: &Job, keep_results: Duration) -> Reply {
    let (state, end) = (&job.state, job.state.phase.end());
    let response = end.and_then(|end| end.response.as_ref()).map(|response| ShownResponse {
        status: response.status,
        headers: response.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect(),
        body: serde_json::from_slice(&job.body).or_else(|_| to_raw_value(&String::from_utf8_lossy(&job.body))).ok(),
    });
    let shown = Shown {
        id: id.to_string(),
        url: url(id),
        status: state.phase.name(),
        attempts: state.attempts,
        created_at: time::timestamp(state.metadata.created_unix_ms),
        expires_at: time::timestamp(state.metadata.expires_unix_ms),
        ended_at: end.map(|end| time::timestamp(end.ended_unix_ms)),
        kept_until: end.map(|end| time::timestamp(end.ended_unix_ms.saturating_add(keep_results.as_millis()))),
        error: end.and_then(|end| end.error.as_deref()),
        response,
    };
    let mut reply = Reply::json(status, &shown);
    reply.headers.extend(end.is_none().then(|| ("retry-after".into(), POLL_SECONDS.into())));
    reply
}
