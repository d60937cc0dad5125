//! One of a tenant's keys, as it is written.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::values::{KeyHash, Text, Time};

#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged))]
pub enum ApiKey {
    Bare(KeyHash),
    Described(DescribedKey),
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {sha256: HASH, name: ci}")]
pub struct DescribedKey {
    /// The key's SHA-256, in hex.
    pub sha256: KeyHash,
    /// Names the key in decision records and revocations.
    pub name: Option<Text>,
    /// When the key stops working. A date means its first moment in UTC. Default: never.
    pub expires: Option<Time>,
}

impl<'de> Deserialize<'de> for ApiKey {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            entry @ Value::Object(_) => DescribedKey::deserialize(entry).map(Self::Described),
            hash => KeyHash::deserialize(hash).map(Self::Bare),
        }
        .map_err(D::Error::custom)
    }
}
