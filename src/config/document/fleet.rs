//! The fleet, as it is written.

use serde::Deserialize;

use super::redacted;
use crate::values::{List, Share, Span, Text, Url, VariableName};

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {etcd: {url: 'http://127.0.0.1:2379'}, name: prod}")]
pub struct Fleet {
    /// The etcd cluster that the Envoys share.
    pub etcd: Etcd,
    /// Envoys with the same name share their limits. Default: the policy's `name`, or `default`.
    pub name: Option<Text>,
    /// How long a silent Envoy keeps its share, from 3s to 10m. Default: 5s.
    pub lease: Option<Span>,
    /// The part of an equal share that an Envoy uses while it cannot reach etcd. Default: 25%.
    pub floor: Option<Share>,
    /// The most of each budget that all Envoys together hold in advance. Default: 2%.
    pub budget_float: Option<Share>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {url: 'http://127.0.0.1:2379'}")]
pub struct Etcd {
    /// One to nine client URLs. They become the clusters `weirgate-etcd-1`, `weirgate-etcd-2` and so on.
    pub url: Option<List<Url>>,
    /// Your own Envoy clusters that lead to etcd, in place of `url`.
    pub cluster: Option<List<Text>>,
    /// An etcd user that may read and write under `weirgate/NAME/`.
    pub user: Option<Text>,
    /// The user's password.
    #[serde(default, deserialize_with = "redacted::password")]
    pub password: Option<Password>,
    /// For `https` URLs.
    pub tls: Option<Tls>,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {env: ETCD_PASSWORD}")]
pub struct Password {
    /// The environment variable that holds it.
    pub env: VariableName,
}

#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {ca: /etc/etcd/ca.pem}")]
pub struct Tls {
    /// A PEM file of the certificates that vouch for etcd. Default: the system's.
    pub ca: Option<Text>,
    /// A PEM file with Envoy's own certificate.
    pub cert: Option<Text>,
    /// A PEM file with that certificate's key.
    pub key: Option<Text>,
}
