//! Reads the places where a secret is likely to be pasted, and says what belongs there without repeating it.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use weirgate_core::policy::PolicyError;

pub fn unquoted<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D, fix: &str) -> Result<T, D::Error> {
    match serde_json::Value::deserialize(input)? {
        serde_json::Value::String(_) | serde_json::Value::Number(_) => Err(D::Error::custom(fix)),
        other => T::deserialize(other).map_err(D::Error::custom),
    }
}

pub fn operators<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    match serde_json::Value::deserialize(input)? {
        serde_json::Value::Object(named) if !named.values().any(serde_json::Value::is_string) => {
            let operators = serde_path_to_error::deserialize(serde_json::Value::Object(named));
            operators.map_err(|error| D::Error::custom(PolicyError::from(error)))
        }
        serde_json::Value::Null => Ok(None),
        _ => {
            Err(D::Error::custom("give each a map, as in {oncall: {token_sha256: HASH, may: [pause]}}, not the token"))
        }
    }
}

pub fn hashes<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<T, D::Error> {
    unquoted(input, "list each tenant's hashes, as in {acme: [SHA256]}, not the keys")
}

pub fn password<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    unquoted(input, "name a variable, as in {env: ETCD_PASSWORD}, not the password")
}

pub fn keys<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    unquoted(input, "name variables, as in {id_env: STORE_ID, secret_env: STORE_SECRET}, not the keys")
}

pub fn aws<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    unquoted(input, "write {aws: {}}; the keys come from Envoy's environment")
}

pub fn oauth2<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    const FIX: &str = "give `oauth2` a map with `token_url`, `client_id` and `secret_env`, not the secret";
    match serde_json::Value::deserialize(input)? {
        written if written.get("client_secret").is_some() => Err(D::Error::custom(FIX)),
        written => unquoted(written, FIX).map_err(D::Error::custom),
    }
}

pub fn google<'de, D: Deserializer<'de>, T: DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    unquoted(input, "name a file, as in {google: {key_file: /run/secrets/vertex.json}}, not the key")
}
