//! OpenAI's errors, keys and list of models.

use serde_json::json;

use crate::protocol::model_list::ModelList;
use crate::protocol::vendor::Vendor;

pub static VENDOR: Vendor = Vendor {
    name: "OpenAI",
    error: |refusal| {
        let kind = match refusal.reason.status() {
            400 | 409 | 413 | 426 => "invalid_request_error",
            403 => "permission_error",
            429 => "rate_limit_error",
            _ => "server_error",
        };
        json!({"error": {"message": refusal.to_string(), "type": kind, "param": null, "code": refusal.reason.name()}})
    },
    error_event: ["event: error\ndata: ", "\n\n"],
    key_header: |_| "authorization",
    models: ModelList {
        keys: ["data", "id"],
        whole_page: None,
        entry: |name| json!({"id": name, "object": "model", "created": 0, "owned_by": "weirgate"}),
        list: |entries| json!({"object": "list", "data": entries}),
    },
};
