//! One of a model's `pools`, as it is written.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use weirgate_core::policy::PolicyError;

use super::price::Price;
use crate::values::Text;

#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged))]
pub enum ModelPool {
    Name(Text),
    Entry(Box<Deployment>),
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a pool's name, or a map such as {pool: spare, overflow: true}")]
pub struct Deployment {
    /// The pool's name.
    pub pool: Text,
    /// What this pool calls the model. Default: the model's `upstream_name`.
    pub upstream_name: Option<Text>,
    /// What the model costs at this pool. Default: the model's `price`.
    pub price: Option<Price>,
    /// The tier to ask for, such as `flex`, in place of the caller's.
    pub service_tier: Option<Text>,
    /// Uses this pool only when the others are down or full. Default: false.
    pub overflow: Option<bool>,
}

impl<'de> Deserialize<'de> for ModelPool {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            entry @ Value::Object(_) => serde_path_to_error::deserialize(entry)
                .map(ModelPool::Entry)
                .map_err(|error| D::Error::custom(PolicyError::from(error))),
            name => Text::deserialize(name).map(ModelPool::Name).map_err(D::Error::custom),
        }
    }
}

impl From<ModelPool> for Deployment {
    fn from(written: ModelPool) -> Deployment {
        match written {
            ModelPool::Entry(entry) => *entry,
            ModelPool::Name(pool) => {
                Deployment { pool, upstream_name: None, price: None, service_tier: None, overflow: None }
            }
        }
    }
}
