//! Refusals in the shape that each vendor's SDK raises as its own error.

use serde_json::{Value, json};

use super::Vendor;
use crate::clock::SECOND;
use crate::refusal::Refusal;

/// The error's type for OpenAI and Anthropic, and its status for Google.
fn kinds(status: u16) -> (&'static str, &'static str, &'static str) {
    match status {
        400 | 426 => ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
        403 => ("permission_error", "permission_error", "PERMISSION_DENIED"),
        409 => ("invalid_request_error", "invalid_request_error", "ABORTED"),
        413 => ("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
        429 => ("rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"),
        504 => ("server_error", "timeout_error", "DEADLINE_EXCEEDED"),
        _ => ("server_error", "overloaded_error", "UNAVAILABLE"),
    }
}

pub fn body(vendor: Vendor, refusal: &Refusal) -> String {
    let (reason, status) = (refusal.reason.name(), refusal.reason.status());
    let message = format!("Weirgate: {reason}. {}", refusal.message);
    let (openai, anthropic, google) = kinds(status);
    let body = match vendor {
        Vendor::OpenAi => json!({"error": {"message": message, "type": openai, "param": null, "code": reason}}),
        Vendor::Anthropic => json!({"type": "error", "error": {"type": anthropic, "message": message, "code": reason}}),
        Vendor::Google => {
            json!({"error": {"code": status, "message": message, "status": google, "details": google_details(refusal)}})
        }
    };
    body.to_string()
}

fn google_details(refusal: &Refusal) -> Vec<Value> {
    let reason = refusal.reason.name();
    let mut details =
        vec![json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "weirgate"})];
    if refusal.reason.is_worth_retrying() {
        let delay = format!("{}s", refusal.retry_in.div_ceil(SECOND).max(1));
        details.push(json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}));
    }
    details
}

/// The event that makes an SDK raise in the middle of a stream.
pub fn event(vendor: Vendor, refusal: &Refusal) -> String {
    let refusal = &refusal.clone().advising("Send the request again.");
    match vendor {
        // Google's SDK chokes on an `event:` line.
        Vendor::Google => format!("data: {}\r\n\r\n", body(vendor, refusal)),
        Vendor::OpenAi | Vendor::Anthropic => format!("event: error\ndata: {}\n\n", body(vendor, refusal)),
    }
}
