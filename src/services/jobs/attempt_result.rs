//! What the result of a job's subrequest means for the job.

use weirgate_core::protocol::reply::{Fault, Watch};
use weirgate_core::service::SubrequestResult;
use weirgate_core::{Duration, Headers, Reason};

use crate::record::Response;

/// The others describe the moment, or the pool's account.
const KEPT_HEADERS: [&str; 8] = [
    "content-type",
    "request-id",
    "x-request-id",
    "x-weirgate-action",
    "x-weirgate-dropped",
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

pub struct AttemptResult {
    pub fate: Fate,
    pub response: Option<Response>,
    pub body: Vec<u8>,
    /// When to try again, if the gate refused it.
    pub retry_in: Duration,
}

impl AttemptResult {
    pub fn without_response(fate: Fate) -> AttemptResult {
        AttemptResult { fate, response: None, body: Vec::new(), retry_in: Duration::ZERO }
    }

    pub fn of(SubrequestResult { reply, summary, was_broken_off }: SubrequestResult, max_bytes: u64) -> AttemptResult {
        let (status, all) =
            (reply.status, reply.headers.iter().map(|(name, value)| (&**name, value)).collect::<Headers>());
        let was_sent = summary.as_ref().is_some_and(|summary| summary.attempts > 0);
        let fate = match (reply.reason(), summary.and_then(|summary| summary.sent)) {
            _ if was_broken_off => Fate::Wasted,
            (Some(reason), _) => of_refusal(reason, was_sent),
            _ if reply.body.len() as u64 > max_bytes => {
                return AttemptResult::without_response(Fate::Failed("Its answer is larger than `max_job_bytes`."));
            }
            (None, Some(sent)) => of_reply(Watch::new(&sent.route.api.reply, status, &all, false), status, &reply.body),
            (None, None) => Fate::Unsent,
        };
        let kept = |name: &str| Some((name.into(), all.text(name).filter(|it| it.len() <= MAX_HEADER_BYTES)?.into()));
        let response = Some(Response { status, headers: KEPT_HEADERS.into_iter().filter_map(kept).collect() });
        AttemptResult {
            fate,
            response,
            body: reply.body,
            retry_in: reply.refusal.map_or(Duration::ZERO, |it| it.retry_in),
        }
    }
}

fn of_refusal(reason: Reason, was_sent: bool) -> Fate {
    match (was_sent, matches!(reason, Reason::DeadlineExceeded | Reason::UpstreamStalled)) {
        (true, true) => Fate::Wasted,
        (false, true) => Fate::Unsent,
        _ if !reason.is_worth_retrying() => Fate::Failed("Weirgate refused it."),
        (true, false) => Fate::Broke,
        (false, false) => Fate::Unsent,
    }
}

fn of_reply(mut watch: Watch, status: u16, body: &[u8]) -> Fate {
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
