//! The providers' APIs on the wire. Nothing here knows of policies or queues.
//!
//! Each API has a folder, which describes it as an `Api`, and is listed in `apis`. The scanners in `request` and
//! `reply` serve them all.

pub mod anthropic;
mod api;
mod apis;
pub mod bedrock;
pub mod cap_field;
mod cloud;
pub mod embeddings;
pub mod encoding;
pub mod endpoint;
pub mod gemini;
pub mod generic;
pub mod incidental_headers;
pub mod keys;
pub mod marks;
mod model_list;
pub mod ollama;
pub mod openai;
pub mod provider;
pub mod quota;
pub mod reply;
pub mod request;
pub mod scheduling;
mod session;
mod surface;
pub mod tier;
pub mod validation;
mod vendor;

pub use self::api::{Api, Protocol, Purpose};
pub use self::cap_field::{CapField, CapPlace};
pub use self::cloud::Cloud;
pub use self::encoding::Coding;
pub use self::endpoint::{Endpoint, METHOD_OVERRIDES};
pub use self::model_list::ModelList;
pub use self::provider::{Provider, Rules};
pub use self::quota::{Counting, OutputCounting};
pub use self::surface::{Surface, Way};
pub use self::tier::Tier;
pub use self::vendor::{ApiError, Vendor};
pub use crate::protocol::request::BYTES_PER_TOKEN;
