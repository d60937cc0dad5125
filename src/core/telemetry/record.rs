//! The decision record: one JSON line for each request, for Envoy's access log. It holds no prompt and no key.

use serde::Serialize;

use crate::admission::PoolReason;
use crate::health::Outcome;
use crate::policy::Policy;
use crate::printable::json_line;
use crate::protocol::Endpoint;
use crate::request::{Call, Charge, Decision, Deferrable, Head, History, PastAttempt, Summary};
use crate::routing::{Caller, Profile};
use crate::{Id, Instant, Reason, Stage, time};

/// Every record starts with this.
pub const START: &str = r#"{"start_time""#;
/// A configuration that logs no records gives this variable this value, and then none is made.
pub const SWITCH: &str = "WEIRGATE_RECORDS";
pub const OFF: &str = "none";
const MAX_PATH_BYTES: usize = 256;

#[derive(Serialize)]
struct Record<'a> {
    start_time: String,
    request_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller_request_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    app: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
    path: &'a str,
    class: Option<&'a str>,
    tenant: &'a str,
    workload: Option<&'a str>,
    action: String,
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    would: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    would_reason: Option<&'a str>,
    #[serde(flatten)]
    call: Option<CallRecord<'a>>,
}

#[derive(Serialize)]
struct CallRecord<'a> {
    model: &'a str,
    streams: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    embeds: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    respond_async: bool,
    pool: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pool_reason: Option<&'a str>,
    /// The same for all turns of one conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<Id>,
    served_by: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    dropped: &'a [&'a str],
    stage: Stage,
    attempts: u32,
    outcome: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
    queue_ms: u64,
    dispatch_ms: Option<u64>,
    first_output_ms: Option<u64>,
    duration_ms: u64,
    input_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    output_tokens: u64,
    tokens_estimated: bool,
    cost: f64,
    attempt_log: Vec<AttemptRecord<'a>>,
}

#[derive(Serialize)]
struct AttemptRecord<'a> {
    pool: &'a str,
    outcome: &'a str,
    status: Option<u16>,
    dispatch_ms: u64,
    duration_ms: u64,
}

impl<'a> Record<'a> {
    fn new(
        policy: &'a Policy,
        caller: &'a Caller,
        profile: Option<&'a Profile>,
        (endpoint, history): (&'a Endpoint, &'a History),
        decision: Decision,
        would: Option<Decision>,
    ) -> Self {
        Record {
            start_time: time::timestamp(history.arrived_unix_ms),
            request_id: history.name().to_string(),
            caller_request_id: history.tags.caller_request_id.as_deref(),
            trace_id: history.tags.trace_id.as_deref(),
            app: history.tags.app.as_deref(),
            key: caller.key_name.as_deref(),
            path: &endpoint.path[..endpoint.path.floor_char_boundary(MAX_PATH_BYTES)],
            class: profile.map(|profile| policy.classes[profile.class].name.as_str()),
            tenant: &caller.tenant,
            workload: profile.and_then(|profile| profile.workload.as_deref()),
            action: decision.actions.to_string(),
            reason: decision.reason.map(Reason::name),
            would: would.map(|would| would.actions.to_string()),
            would_reason: would.and_then(|would| would.reason).map(Reason::name),
            call: None,
        }
    }
}

/// For a request that never became a call. `would` is what an observed policy wanted.
pub fn of_head(policy: &Policy, head: &Head, decision: Decision, would: Option<Decision>) -> String {
    json_line(&Record::new(
        policy,
        &head.caller,
        head.profile.as_ref(),
        (&head.endpoint, &head.history),
        decision,
        would,
    ))
}

/// Adds the status that the caller got, which only Envoy knows for sure.
pub fn with_status(mut record: String, status: Option<u16>) -> String {
    record.pop();
    record + &format!(r#","status":{}}}"#, serde_json::Value::from(status))
}

/// `stage` is that of the pool that the call asked for. `cause` names a credential that it had to do without.
pub fn of_call(
    policy: &Policy,
    call: &Call,
    summary: &Summary,
    stage: Stage,
    cause: Option<&str>,
    now: Instant,
) -> String {
    let (sent, arrived, Charge { usage, cost, is_estimate }) =
        (summary.sent.as_ref(), call.history.arrived, summary.charge);
    // A replay of the log needs the size of a request that never ran.
    let never_ran = usage.total() == 0;
    let attempt = |it: &PastAttempt| AttemptRecord {
        pool: policy.pool_name(it.pool),
        outcome: it.outcome.name(),
        status: it.status,
        dispatch_ms: (it.sent - arrived).as_millis(),
        duration_ms: it.took.as_millis(),
    };
    let record = CallRecord {
        model: &call.primary.name,
        streams: call.streams(),
        embeds: call.embeds(),
        respond_async: call.deferrable != Deferrable::NotAsked,
        pool: &summary.route(call).pool(policy).name,
        pool_reason: sent.map(|sent| sent.pool_reason).filter(|it| *it != PoolReason::Only).map(PoolReason::name),
        conversation: call.conversation.as_ref().map(|conversation| conversation.name),
        served_by: sent.map(|sent| &*sent.route.name),
        dropped: sent.map_or(&[], |sent| &sent.dropped.0),
        stage,
        attempts: summary.attempts,
        outcome: summary.outcome().map(Outcome::name),
        cause,
        queue_ms: summary.waited.as_millis(),
        dispatch_ms: sent.map(|sent| (sent.at - arrived).as_millis()),
        first_output_ms: sent.and_then(|sent| sent.first_output).map(|took| took.as_millis()),
        duration_ms: (now - arrived).as_millis(),
        input_tokens: if never_ran { call.body.prompt.tokens() } else { usage.input },
        cache_read_tokens: usage.cache_read,
        cache_write_tokens: usage.cache_write,
        output_tokens: usage.output,
        tokens_estimated: is_estimate || never_ran,
        cost: cost.units(),
        attempt_log: call.history.ended.iter().map(attempt).collect(),
    };
    let common = Record::new(
        policy,
        &call.caller,
        Some(&call.profile),
        (&call.endpoint, &call.history),
        summary.decision,
        summary.would,
    );
    json_line(&Record { call: Some(record), ..common })
}
