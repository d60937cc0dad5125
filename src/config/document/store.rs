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
    /// The sensitivities that the store may hold. Default: none.
    pub trusted_for: Option<List<Text>>,
    /// How long a job is kept after it ends. Default: 24h.
    pub keep_results: Option<Span>,
    /// How many jobs may wait or run. One tenant can fill 90%. Default: 10000.
    pub max_jobs: Option<Positive>,
    /// The largest request or result. Default: 4MiB; at most 31MiB.
    pub max_job_bytes: Option<Bytes>,
    /// How long an Envoy may be silent before another takes its jobs. Default: 30s.
    pub takeover_after: Option<Span>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {url: http://127.0.0.1:8333, bucket: jobs}")]
pub struct S3 {
    /// The endpoint, without the bucket. It becomes the cluster `weirgate-store`. Addresses are path-style.
    pub url: Url,
    /// A bucket that exists.
    pub bucket: Text,
    /// Envoys with the same bucket and prefix share their jobs. Default: `weirgate`.
    pub prefix: Option<Text>,
    /// The region to sign for. Default: `us-east-1`.
    pub region: Option<Text>,
    /// Where the keys are. Instance and workload roles are not used.
    #[serde(default, deserialize_with = "redacted::keys")]
    pub credential: Option<S3Credential>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {id_env: STORE_ID, secret_env: STORE_SECRET}")]
pub struct S3Credential {
    /// The variable that holds the key's id. Default: `AWS_ACCESS_KEY_ID`.
    pub id_env: Option<VariableName>,
    /// The variable that holds the secret. Default: `AWS_SECRET_ACCESS_KEY`.
    pub secret_env: Option<VariableName>,
    /// The variable that holds the session token of temporary keys.
    pub token_env: Option<VariableName>,
    /// A file in place of `id_env`, followed as it changes.
    pub id_file: Option<Text>,
    /// A file in place of `secret_env`.
    pub secret_file: Option<Text>,
    /// A file in place of `token_env`.
    pub token_file: Option<Text>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {max_age: 6h}")]
pub struct Defer {
    /// A job that has not started by then expires. Default: 6h.
    pub max_age: Option<Span>,
    /// The workloads that may be deferred. Default: all.
    pub workloads: Option<List<Text>>,
    /// More of the caller's headers to store and send on, such as `traceparent`.
    pub headers: Option<List<HeaderName>>,
}
