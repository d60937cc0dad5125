//! What the store holds of a job. Each object is one line of JSON, and then a body as it came.
//!
//! Every later release must read these. A new field needs a default; any other change needs a new `VERSION`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{Result, StoreError};

const VERSION: u32 = 1;
/// So that the first line can be read without the body.
pub const MAX_LINE_BYTES: usize = 16 * 1024;

/// What both of a job's objects say, since either may be the only one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub class: String,
    pub created_unix_ms: u64,
    pub expires_unix_ms: u64,
    /// Of the request, if it has an `Idempotency-Key`.
    pub fingerprint: Option<String>,
}

/// With its class, all that decides where and when a job may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobKind {
    pub tenant: String,
    pub model: String,
    pub workload: Option<String>,
    pub sensitivities: Vec<String>,
}

/// It never changes, and is removed when the job ends. So the requests are the queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    #[serde(flatten)]
    pub metadata: Metadata,
    #[serde(flatten)]
    pub kind: JobKind,
    pub max_cost: Option<f64>,
    /// The provider's own tools may act on it, so it is never repeated once it may have run.
    pub has_hosted_tools: bool,
    pub path: String,
    pub headers: Vec<(String, String)>,
}

/// A job that has none yet is queued. It is only ever replaced on condition of its ETag.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    #[serde(flatten)]
    pub metadata: Metadata,
    #[serde(flatten)]
    pub phase: Phase,
    /// The runs that reached a provider, or may have.
    pub attempts: u32,
    /// Those of them that may have been paid for.
    pub wasted: u32,
    /// The claim that wrote it. With `revision` it makes each write differ, and so each ETag.
    pub writer: String,
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Phase {
    Queued { not_before_unix_ms: u64 },
    Running { takeover_after_ms: u64 },
    Done(End),
    Failed(End),
    Cancelled(End),
    Expired(End),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub ended_unix_ms: u64,
    /// Its body follows the line.
    pub response: Option<Response>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
}

impl End {
    pub fn without_response(ended_unix_ms: u64, error: Option<&str>) -> End {
        End { ended_unix_ms, response: None, error: error.map(str::to_owned) }
    }
}

impl Phase {
    pub fn name(&self) -> &'static str {
        match self {
            Phase::Queued { .. } => "queued",
            Phase::Running { .. } => "running",
            Phase::Done(_) => "done",
            Phase::Failed(_) => "failed",
            Phase::Cancelled(_) => "cancelled",
            Phase::Expired(_) => "expired",
        }
    }

    pub fn end(&self) -> Option<&End> {
        match self {
            Phase::Queued { .. } | Phase::Running { .. } => None,
            Phase::Done(end) | Phase::Failed(end) | Phase::Cancelled(end) | Phase::Expired(end) => Some(end),
        }
    }
}

impl State {
    pub fn new(metadata: Metadata) -> State {
        let phase = Phase::Queued { not_before_unix_ms: 0 };
        State { metadata, phase, attempts: 0, wasted: 0, writer: String::new(), revision: 0 }
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    record: T,
}

pub fn encode(record: &impl Serialize, body: &[u8]) -> Vec<u8> {
    let line = serde_json::to_vec(&Versioned { version: VERSION, record }).unwrap_or_default();
    [&line[..], b"\n", body].concat()
}

/// Returns the record and its body.
pub fn decode<T: DeserializeOwned>(mut bytes: Vec<u8>) -> Result<(T, Vec<u8>)> {
    let end = memchr::memchr(b'\n', &bytes);
    let line = end.and_then(|end| serde_json::from_slice::<Versioned<T>>(&bytes[..end]).ok());
    match line.filter(|line| line.version == VERSION).zip(end) {
        Some((line, end)) => Ok((line.record, bytes.split_off(end + 1))),
        None => Err(StoreError::lasting("it holds a job that a later release wrote, or that is damaged")),
    }
}
