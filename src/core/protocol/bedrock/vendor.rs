//! Bedrock's errors and keys.

use serde_json::json;

use super::frames;
use crate::protocol::model_list::ModelList;
use crate::protocol::vendor::{ApiError, Vendor};

pub static VENDOR: Vendor = Vendor {
    name: "Bedrock",
    // AWS's SDKs read the kind from the body where no header gives it.
    error: |error| json!({"__type": kinds(error).0, "message": error.message}),
    error_event: |error, body| frames::exception(kinds(error).1, body),
    key_header: |_| "authorization",
    models: ModelList {
        keys: ["modelSummaries", "modelId"],
        whole_page: None,
        entry: |name| json!({"modelId": name}),
        list: |entries| json!({"modelSummaries": entries}),
    },
};

/// For a reply, and for a stream, which has fewer.
fn kinds(error: &ApiError) -> (&'static str, &'static str) {
    match error.status {
        401 | 403 => ("AccessDeniedException", "validationException"),
        404 => ("ResourceNotFoundException", "validationException"),
        429 => ("ThrottlingException", "throttlingException"),
        408 | 504 => ("ModelTimeoutException", "modelTimeoutException"),
        503 | 529 => ("ServiceUnavailableException", "serviceUnavailableException"),
        500.. => ("InternalServerException", "internalServerException"),
        _ => ("ValidationException", "validationException"),
    }
}

/// Bedrock names the kind of an error in a header. Two kinds have a status that elsewhere blames the request.
pub fn status_of(error_type: &[u8]) -> Option<u16> {
    let kinds = [(&b"ServiceQuotaExceeded"[..], 429), (b"ModelError", 500)];
    kinds.into_iter().find(|(name, _)| error_type.starts_with(name)).map(|(_, status)| status)
}
