//! Anthropic's errors, keys and list of models.

use serde_json::{Value, json};

use crate::protocol::model_list::ModelList;
use crate::protocol::vendor::Vendor;

pub static VENDOR: Vendor = Vendor {
    name: "Anthropic",
    error: |error| {
        let kind = match error.status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            408 | 504 => "timeout_error",
            503 | 529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": error.message, "code": error.code}})
    },
    error_event: |_, body| [b"event: error\ndata: ", body, b"\n\n"].concat(),
    // The caller's SDK knows which of the two its API version takes.
    key_header: |sent| {
        if sent.contains(&"authorization") && !sent.contains(&"x-api-key") { "authorization" } else { "x-api-key" }
    },
    models: ModelList {
        keys: ["data", "id"],
        whole_page: Some("limit=1000"),
        entry: |name| json!({"id": name, "type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}),
        list: |entries| {
            let id = |entry: Option<&Value>| entry.and_then(|entry| entry.get("id")).cloned();
            json!({"first_id": id(entries.first()), "last_id": id(entries.last()), "has_more": false, "data": entries})
        },
    },
};
