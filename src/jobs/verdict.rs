//! What the answer to a job's errand means for the job.

use super::record::Response;
use crate::fetch::Author;
use crate::headers::{HeaderList, Headers};
use crate::protocol::Vendor;
use crate::protocol::reply::{Fault, Watch};
use crate::refusal::Reason;

/// The others describe the moment, or the pool's account.
const KEPT_HEADERS: [&str; 7] = [
    "content-type",
    "request-id",
    "x-request-id",
    "x-weirgate-action",
    "x-weirgate-model",
    "x-weirgate-reason",
    "x-weirgate-reduced",
];
const MAX_HEADER_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Done,
    /// Another run would fare no better.
    Failed(&'static str),
    /// It reached no provider.
    Unsent,
    /// The provider would not start on it.
    TurnedAway,
    /// The provider or the connection failed, with no output.
    Broke,
    /// The provider may have worked on it, but gave no whole answer.
    Wasted,
}

pub struct Verdict {
    pub fate: Fate,
    pub response: Option<Response>,
    pub body: Vec<u8>,
}

/// An errand's answer.
pub struct Answer {
    pub status: u16,
    pub headers: HeaderList,
    pub body: Vec<u8>,
    pub author: Author,
}

impl Verdict {
    pub fn without_response(fate: Fate) -> Verdict {
        Verdict { fate, response: None, body: Vec::new() }
    }

    pub fn of(answer: Answer, vendor: Vendor, max_bytes: u64) -> Verdict {
        let Answer { status, headers, body, author } = answer;
        if body.len() as u64 > max_bytes && author == Author::Pool {
            return Verdict::without_response(Fate::Failed("Its answer is larger than `max_job_bytes`."));
        }
        let all: Headers = headers.iter().map(|(name, value)| (&**name, value)).collect();
        let fate = match author {
            Author::GateAfterBreak => Fate::Wasted,
            Author::Gate => of_refusal(&all),
            Author::Pool => of_reply(vendor, status, &all, &body),
        };
        let kept = |name: &str| Some((name.into(), all.text(name).filter(|it| it.len() <= MAX_HEADER_BYTES)?.into()));
        let headers = KEPT_HEADERS.into_iter().filter_map(kept).collect();
        Verdict { fate, response: Some(Response { status, headers }), body }
    }
}

fn of_refusal(headers: &Headers) -> Fate {
    let is = |reason: Reason| headers.text("x-weirgate-reason") == Some(reason.name());
    let was_sent = headers.text("x-weirgate-attempts").is_some_and(|count| count != "0");
    match (was_sent, is(Reason::DeadlineExceeded) || is(Reason::UpstreamStalled)) {
        (true, true) => Fate::Wasted,
        (false, true) => Fate::Unsent,
        _ if headers.get("retry-after-ms").is_none() => Fate::Failed("Weirgate refused it."),
        (true, false) => Fate::Broke,
        (false, false) => Fate::Unsent,
    }
}

fn of_reply(vendor: Vendor, status: u16, headers: &Headers, body: &[u8]) -> Fate {
    let mut watch = Watch::new(vendor, status.into(), headers, false);
    watch.feed(body, true);
    let seen = watch.seen();
    match seen.fault() {
        None => Fate::Done,
        Some(Fault::Request | Fault::TooLarge) => Fate::Failed("The provider rejected it."),
        // A job runs with the pool's key, so what is refused to that key is no fault of the job.
        Some(fault) if fault != Fault::Provider && seen.is_rejection() => Fate::TurnedAway,
        Some(_) if seen.is_rejection() && status != 504 || !seen.is_rejection() && !seen.has_output() => Fate::Broke,
        Some(_) => Fate::Wasted,
    }
}
