//! The providers' APIs on the wire. Nothing here knows of policies or queues.
//!
//! Each API has a folder, which describes it as an `Api`, and is listed in `apis`. The scanners in `request` and
//! `reply` serve them all.

pub mod anthropic;
mod api;
mod apis;
pub mod cap_field;
pub mod embeddings;
pub mod encoding;
pub mod endpoint;
pub mod gemini;
pub mod generic;
pub mod incidental;
pub mod keys;
mod model_list;
pub mod ollama;
pub mod openai;
pub mod provider;
pub mod reply;
pub mod request;
pub mod tier;
pub mod validation;
mod vendor;

pub use self::api::{Api, Protocol, Purpose};
pub use self::model_list::ModelList;
pub use self::request::BYTES_PER_TOKEN;
pub use self::vendor::Vendor;
