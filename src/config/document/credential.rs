//! A pool's `credential`, as it is written.

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::redacted;
use crate::values::*;

#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged))]
pub enum PoolKey {
    Own(Box<Credential>),
    Callers(Caller),
}

#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename_all = "lowercase"))]
pub enum Caller {
    Caller,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {env: MAIN_KEY}")]
pub struct Credential {
    /// The environment variable that holds the key.
    pub env: Option<VariableName>,
    /// A file that holds the key. It is read again every second.
    pub file: Option<Text>,
    /// Envoy signs each request with AWS keys from its environment, credentials file, web identity or role.
    #[serde(default, deserialize_with = "redacted::aws")]
    pub aws: Option<Aws>,
    /// Fetches tokens for an OAuth 2.0 client, such as a Microsoft Entra app.
    #[serde(default, deserialize_with = "redacted::oauth2")]
    pub oauth2: Option<OAuth2>,
    /// Fetches tokens for a Google service account.
    #[serde(default, deserialize_with = "redacted::google")]
    pub google: Option<Google>,
    /// The header for the key. Default: the provider's usual one.
    pub header: Option<HeaderName>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {} or {region: us-east-1}")]
pub struct Aws {
    /// The region to sign for. Default: the one in the pool's `url`.
    pub region: Option<Text>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map with `token_url`, `client_id` and `secret_env`")]
pub struct OAuth2 {
    /// The token endpoint. At Entra it is `https://login.microsoftonline.com/TENANT/oauth2/v2.0/token`.
    pub token_url: Url,
    /// The client's or app's id.
    pub client_id: Text,
    /// The environment variable that holds the client's secret.
    pub secret_env: Option<VariableName>,
    /// A file that holds the secret, followed as it changes.
    pub secret_file: Option<Text>,
    /// The scope to ask for. At Entra the default is `https://cognitiveservices.azure.com/.default`, or
    /// `https://ai.azure.com/.default` for a pool at `services.ai.azure.com`.
    pub scope: Option<Text>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {key_file: /run/secrets/vertex.json}")]
pub struct Google {
    /// The service account's JSON key, followed as it changes.
    pub key_file: Text,
}

pub(super) fn pool_key<'de, D: Deserializer<'de>>(input: D) -> Result<Option<PoolKey>, D::Error> {
    match serde_json::Value::deserialize(input)? {
        written if written == "caller" => Ok(Some(PoolKey::Callers(Caller::Caller))),
        written => {
            match redacted::unquoted::<_, Option<_>>(written, "name a variable, as in {env: MAIN_KEY}, not the key") {
                Ok(own) => Ok(own.map(PoolKey::Own)),
                Err(error) => Err(D::Error::custom(error)),
            }
        }
    }
}
