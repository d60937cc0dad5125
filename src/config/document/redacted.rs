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
