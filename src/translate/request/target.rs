//! Whom a request is written for.

use crate::model::Model;
use crate::protocol::Protocol;

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub protocol: Protocol,
    /// As the provider knows it.
    pub name: String,
    pub model: Model,
    /// Names those who can read back the reasoning that it signs.
    pub audience: String,
    pub streams: bool,
    /// Replaces the request's own.
    pub cap: Option<u64>,
    /// Chat has two.
    pub cap_field: &'static str,
    /// Some servers reject the option by which a Chat stream reports its usage.
    pub takes_stream_options: bool,
    /// It is OpenAI or Azure, whatever the model's name.
    pub is_openai: bool,
    /// It rejects a setting that the model lacks, where one's own server would ignore it.
    pub is_picky: bool,
    /// It is Vertex or Bedrock, which may lag behind Anthropic's own API.
    pub is_cloud: bool,
    pub service_tier: Option<String>,
    pub priority: Option<i64>,
}
