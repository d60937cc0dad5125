//! The keys of deferred jobs.

use serde::Deserialize;

use super::redacted;
use crate::values::*;

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {s3: {url: http://127.0.0.1:8333, bucket: jobs}}")]
pub struct Store {
    /// An S3-compatible bucket that honours conditional writes.
    pub s3: S3,
    /// The sensitivities that it may hold.
    pub trusted_for: Option<List<Text>>,
    /// How long a job is kept after its end. Default: 24h.
    pub keep_results: Option<Span>,
    /// The jobs that may wait or run. Default: 10000.
    pub max_jobs: Option<Positive>,
    /// The largest request that is deferred, and the largest result. Default: 4MiB.
    pub max_job_bytes: Option<Bytes>,
    /// How long an Envoy may be silent before another takes its jobs. Default: 30s.
    pub takeover_after: Option<Span>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {url: http://127.0.0.1:8333, bucket: jobs}")]
pub struct S3 {
    /// The endpoint, without the bucket.
    pub url: Url,
    /// It must exist.
    pub bucket: Text,
    /// Envoys with the same bucket and prefix share their jobs. Default: `weirgate`.
    pub prefix: Option<Text>,
    /// For the signature. Default: `us-east-1`.
    pub region: Option<Text>,
    /// The environment variables or the files that hold the keys.
    #[serde(default, deserialize_with = "redacted::keys")]
    pub credential: Option<S3Credential>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {id_env: STORE_ID, secret_env: STORE_SECRET}")]
pub struct S3Credential {
    /// Default: `AWS_ACCESS_KEY_ID`.
    pub id_env: Option<VariableName>,
    /// Default: `AWS_SECRET_ACCESS_KEY`.
    pub secret_env: Option<VariableName>,
    /// For the session token of temporary keys.
    pub token_env: Option<VariableName>,
    /// In place of `id_env`. Files are followed as they change.
    pub id_file: Option<Text>,
    /// In place of `secret_env`.
    pub secret_file: Option<Text>,
    /// In place of `token_env`.
    pub token_file: Option<Text>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {max_age: 6h}")]
pub struct Defer {
    /// A job that has not started by then expires. Default: 6h.
    pub max_age: Option<Span>,
    /// Those that may be deferred. Default: all.
    pub workloads: Option<List<Text>>,
    /// More of the caller's headers to store and send on.
    pub headers: Option<List<HeaderName>>,
}
