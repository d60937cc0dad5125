//! Google's errors, keys and list of models.

use serde_json::{Value, json};

use crate::Refusal;
use crate::protocol::model_list::ModelList;
use crate::protocol::vendor::Vendor;

pub static VENDOR: Vendor = Vendor {
    name: "Google",
    error,
    // Its SDK chokes on an `event:` line.
    error_event: ["data: ", "\r\n\r\n"],
    key_header: |_| "x-goog-api-key",
    models: ModelList {
        keys: ["models", "name"],
        whole_page: Some("pageSize=1000"),
        entry: |name| {
            let method = if name.contains("embed") { "embedContent" } else { "generateContent" };
            json!({"name": format!("models/{name}"), "displayName": name, "supportedGenerationMethods": [method]})
        },
        list: |entries| json!({"models": entries}),
    },
};

fn error(refusal: &Refusal) -> Value {
    let (reason, code) = (refusal.reason.name(), refusal.reason.status());
    let status = match code {
        400 | 413 | 426 => "INVALID_ARGUMENT",
        403 => "PERMISSION_DENIED",
        409 => "ABORTED",
        429 => "RESOURCE_EXHAUSTED",
        504 => "DEADLINE_EXCEEDED",
        _ => "UNAVAILABLE",
    };
    let mut details =
        vec![json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "weirgate"})];
    if refusal.reason.is_worth_retrying() {
        let delay = format!("{}s", refusal.retry_in.ceil_secs().max(1));
        details.push(json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}));
    }
    json!({"error": {"code": code, "message": refusal.to_string(), "status": status, "details": details}})
}
