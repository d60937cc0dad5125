//! What one vendor's SDKs expect, whichever of its calls they make.

use std::fmt;

use serde_json::Value;

use super::model_list::ModelList;
use crate::Refusal;

pub struct Vendor {
    pub name: &'static str,
    /// A refusal, in the shape that the SDK raises as its own error.
    pub error: fn(&Refusal) -> Value,
    /// What goes before and after that, in the middle of a stream.
    pub error_event: [&'static str; 2],
    /// The header for a key, given those that the caller used.
    pub key_header: fn(&[&str]) -> &'static str,
    pub models: ModelList,
}

impl Vendor {
    pub fn error_body(&self, refusal: &Refusal) -> Vec<u8> {
        (self.error)(refusal).to_string().into_bytes()
    }

    /// The event that makes the SDK raise in the middle of a stream.
    pub fn error_event(&self, refusal: &Refusal) -> Vec<u8> {
        let [start, end] = self.error_event.map(str::as_bytes);
        [start, &self.error_body(&refusal.clone().advising("Send the request again.")), end].concat()
    }
}

impl PartialEq for Vendor {
    fn eq(&self, other: &Vendor) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Vendor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}
