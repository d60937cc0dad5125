//! What names a request in other systems, for its record.

use std::fmt;

use crate::{Headers, Id};

pub const REQUEST_ID: &str = "x-weirgate-request-id";
const MAX_BYTES: usize = 128;

/// The gate's own name for a request. Names sort by time.
#[derive(Clone, Copy)]
pub struct RequestName {
    pub(super) unix_ms: u64,
    pub(super) nonce: u64,
}

impl fmt::Display for RequestName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // The nonce itself would give away the generator that also names jobs.
        write!(out, "{:011x}{}", self.unix_ms, Id::from_number(self.nonce).with(""))
    }
}

pub struct Tags {
    pub caller_request_id: Option<String>,
    pub trace_id: Option<String>,
    pub app: Option<String>,
}

impl Tags {
    pub fn of(headers: &Headers) -> Tags {
        let short = |text: &str| text[..text.floor_char_boundary(MAX_BYTES)].to_owned();
        // Envoy makes up an `x-request-id` where there is none, so the caller's own header comes first.
        let request = ["x-client-request-id", "x-request-id"].into_iter().find_map(|name| headers.text(name));
        let trace = headers.text("traceparent").and_then(|parent| parent.split('-').nth(1));
        Tags {
            caller_request_id: request.map(short),
            trace_id: trace.or_else(|| headers.text("x-b3-traceid")).map(short),
            app: headers.text("x-weirgate-app").map(short),
        }
    }
}
