//! Google's errors, keys and list of models.

use serde_json::{Value, json};

use crate::protocol::model_list::ModelList;
use crate::protocol::vendor::{ApiError, Vendor};

pub static VENDOR: Vendor = Vendor {
    name: "Google",
    error,
    // Its SDK chokes on an `event:` line.
    error_event: |_, body| [b"data: ", body, b"\r\n\r\n"].concat(),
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

fn error(ApiError { status: code, message, code: reason, retry_in }: &ApiError) -> Value {
    let status = match code {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        409 => "ABORTED",
        429 => "RESOURCE_EXHAUSTED",
        408 | 504 => "DEADLINE_EXCEEDED",
        500 => "INTERNAL",
        501.. => "UNAVAILABLE",
        _ => "INVALID_ARGUMENT",
    };
    let mut details =
        vec![json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "weirgate"})];
    if let Some(retry_in) = retry_in {
        let delay = format!("{}s", retry_in.ceil_secs().max(1));
        details.push(json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}));
    }
    json!({"error": {"code": code, "message": message, "status": status, "details": details}})
}
