//! Anthropic's errors, keys and list of models.

use serde_json::{Value, json};

use crate::protocol::model_list::ModelList;
use crate::protocol::vendor::Vendor;

pub static VENDOR: Vendor = Vendor {
    name: "Anthropic",
    error: |refusal| {
        let kind = match refusal.reason.status() {
            400 | 409 | 426 => "invalid_request_error",
            403 => "permission_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            504 => "timeout_error",
            _ => "overloaded_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": refusal.to_string(), "code": refusal.reason.name()}})
    },
    error_event: ["event: error\ndata: ", "\n\n"],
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
