//! A class's `cache`, as it is written.

use serde::Deserialize;

use crate::values::*;

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {ttl: 5m}")]
pub struct Cache {
    /// How long a reply is kept. Default: 5m.
    pub ttl: Option<Span>,
    /// Beyond this, the oldest replies are erased. Default: 64MiB.
    pub max_bytes: Option<Bytes>,
    /// Replies are always kept, but used only for a request that could not start at once.
    pub only_when_scarce: Option<bool>,
    /// Those that may be cached. Default: all.
    pub workloads: Option<List<Text>>,
    /// Request headers that do not affect the answer, beside the usual ones for tracing.
    pub ignored_headers: Option<List<HeaderName>>,
    /// Also reuses the reply to a question that means the same.
    pub semantic: Option<Semantic>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {model: embedder, similarity: 0.9}")]
pub struct Semantic {
    /// A model of this policy that speaks OpenAI's Embeddings API.
    pub model: Text,
    /// The least cosine that counts as the same question. Default: 0.9.
    pub similarity: Option<Similarity>,
    /// After this long without an embedding, the request goes on as a miss. Default: 500ms.
    pub timeout: Option<Span>,
}
