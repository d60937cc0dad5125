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
    /// In place of `env`: a file that holds it, which is followed as it changes.
    pub file: Option<Text>,
    /// In place of a key: Envoy signs each request, with keys from AWS's usual places.
    #[serde(default, deserialize_with = "redacted::aws")]
    pub aws: Option<Aws>,
    /// In place of a key: access tokens for an OAuth 2.0 client, such as an app in Microsoft Entra.
    #[serde(default, deserialize_with = "redacted::oauth2")]
    pub oauth2: Option<OAuth2>,
    /// In place of a key: access tokens for a Google service account.
    #[serde(default, deserialize_with = "redacted::google")]
    pub google: Option<Google>,
    /// Where the key or token goes, if not in the usual header.
    pub header: Option<HeaderName>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {} or {region: us-east-1}")]
pub struct Aws {
    /// Default: the one in the pool's `url`.
    pub region: Option<Text>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map with `token_url`, `client_id` and `secret_env`")]
pub struct OAuth2 {
    /// For Entra: `https://login.microsoftonline.com/TENANT/oauth2/v2.0/token`.
    pub token_url: Url,
    /// The client's, or the app's.
    pub client_id: Text,
    /// The environment variable that holds the client's secret.
    pub secret_env: Option<VariableName>,
    /// In place of `secret_env`: a file that holds it, which is followed as it changes.
    pub secret_file: Option<Text>,
    /// Default: at Entra, that of Azure's AI services. Elsewhere, none.
    pub scope: Option<Text>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {key_file: /run/secrets/vertex.json}")]
pub struct Google {
    /// The service account's key, as JSON. It is followed as it changes.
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
