//! From a document to a valid `Policy`.

use sha2::{Digest, Sha256};
use weirgate_core::Id;
use weirgate_core::policy::{Policy, PolicyError};

use crate::{compile, decode};

/// Checks a parsed YAML or JSON document.
pub fn from_value(mut value: serde_json::Value) -> Result<Policy, PolicyError> {
    value.sort_all_objects();
    let document = value.to_string();
    let hash = hex::encode(&Sha256::digest(&document)[..8]);
    let policy = compile::compile(serde_path_to_error::deserialize(value)?)?;
    Ok(Policy { id: Id::of(&hash), document, hash, ..policy })
}

/// Checks the bytes of the filter's `configuration`: a JSON string or a protobuf `Struct`.
pub fn from_configuration(bytes: &[u8]) -> Result<Policy, PolicyError> {
    from_value(decode::decode(bytes)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unset_variable_is_named_unless_it_may_be_a_key() {
        for (env, is_named) in [("MAIN_KEY", true), ("AIzaSy4f9a", false)] {
            let pool = serde_json::json!({"max_active": 1, "credential": {"env": env}});
            let policy = from_value(serde_json::json!({"version": 1, "pools": {"main": pool}})).unwrap();
            assert_eq!(
                policy.secrets().next().unwrap().read(|_| None).unwrap_err().to_string().contains(env),
                is_named
            );
        }
    }
}
