//! OpenAI's errors, keys and list of models.

use serde_json::json;

use crate::protocol::model_list::ModelList;
use crate::protocol::vendor::Vendor;

pub static VENDOR: Vendor = Vendor {
    name: "OpenAI",
    error: |error| {
        let kind = match error.status {
            403 => "permission_error",
            429 => "rate_limit_error",
            408 | 500.. => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": error.message, "type": kind, "param": null, "code": error.code}})
    },
    error_event: |_, body| [b"event: error\ndata: ", body, b"\n\n"].concat(),
    key_header: |_| "authorization",
    models: ModelList {
        keys: ["data", "id"],
        whole_page: None,
        entry: |name| json!({"id": name, "object": "model", "created": 0, "owned_by": "weirgate"}),
        list: |entries| json!({"object": "list", "data": entries}),
    },
};
