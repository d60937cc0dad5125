//! What one vendor's SDKs expect, whichever of its calls they make.

use std::borrow::Cow;
use std::fmt;

use serde_json::Value;

use super::model_list::ModelList;
use crate::{Duration, Refusal};

/// The gate's refusal, or the error of a provider that speaks another protocol.
#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: u16,
    pub message: String,
    pub code: Cow<'static, str>,
    pub retry_in: Option<Duration>,
}

impl From<&Refusal> for ApiError {
    fn from(refusal @ Refusal { reason, retry_in, .. }: &Refusal) -> ApiError {
        let retry_in = reason.is_worth_retrying().then_some(*retry_in);
        ApiError { status: reason.status(), message: refusal.to_string(), code: reason.name().into(), retry_in }
    }
}

impl ApiError {
    pub fn in_stream(refusal: &Refusal) -> ApiError {
        ApiError::from(&refusal.clone().advising("Send the request again."))
    }
}

pub struct Vendor {
    pub name: &'static str,
    /// An error, in the shape that the SDK raises as its own.
    pub error: fn(&ApiError) -> Value,
    /// Wraps that for the middle of a stream.
    pub error_event: fn(&ApiError, &[u8]) -> Vec<u8>,
    /// The header for a key, given those that the caller used.
    pub key_header: fn(&[&str]) -> &'static str,
    pub models: ModelList,
}

impl Vendor {
    pub fn error_body(&self, error: &ApiError) -> Vec<u8> {
        (self.error)(error).to_string().into_bytes()
    }

    /// The event that makes the SDK raise in the middle of a stream.
    pub fn error_event(&self, error: &ApiError) -> Vec<u8> {
        (self.error_event)(error, &self.error_body(error))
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
