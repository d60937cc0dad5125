//! A class's `cache`, as it is written.

use serde::Deserialize;

use crate::values::*;

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {ttl: 5m}")]
pub struct Cache {
    /// How long a reply is kept. Default: 5m.
    pub ttl: Option<Span>,
    /// The cache's size, for this class in each Envoy. Default: 64MiB.
    pub max_bytes: Option<Bytes>,
    /// Uses a stored reply only if the request cannot start at once, or its pool is slow or failing. Default: false.
    pub only_when_scarce: Option<bool>,
    /// The workloads that may be cached. Default: all.
    pub workloads: Option<List<Text>>,
    /// Your own request headers that do not affect the answer.
    pub ignored_headers: Option<List<HeaderName>>,
    /// Also matches a question that is slightly reworded.
    pub semantic: Option<Semantic>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {model: embedder, similarity: 0.9}")]
pub struct Semantic {
    /// A model of this policy that speaks OpenAI's Embeddings API.
    pub model: Text,
    /// The least cosine between two questions, from 0.5 to 1. Default: 0.9.
    pub similarity: Option<Similarity>,
    /// After this long without an embedding, the request goes on as a miss. Default: 500ms.
    pub timeout: Option<Span>,
}
