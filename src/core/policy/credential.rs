//! How a pool proves who it is to its provider.

use http::Uri;
use serde::Serialize;

use super::base_url::BaseUrl;
use super::secret::Secret;
use crate::Id;

/// Marks the answer with which Envoy stops a request that its signer had no keys for.
pub const UNSIGNED: &str = "x-weirgate-unsigned";

#[derive(Clone, Debug)]
pub struct Credential {
    pub proof: Proof,
    pub header: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Proof {
    /// Sent as it is.
    Key(Secret),
    /// The filter trades a secret for access tokens.
    Token(Grant),
    /// Envoy signs each request as it leaves the pool's cluster.
    Signature(AwsScope),
}

#[derive(Clone, Debug)]
pub enum Grant {
    /// OAuth 2.0's client credentials.
    Client { token_url: Uri, client_id: String, secret: Secret, scope: Option<String> },
    /// The key file of a Google service account.
    ServiceAccount(Secret),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AwsScope {
    pub service: &'static str,
    pub region: String,
}

impl Credential {
    pub fn secret(&self) -> Option<&Secret> {
        match &self.proof {
            Proof::Key(secret) => Some(secret),
            Proof::Token(grant) => Some(grant.secret()),
            Proof::Signature(_) => None,
        }
    }

    pub fn is_short_lived(&self) -> bool {
        !matches!(self.proof, Proof::Key(_))
    }

    /// The same for two credentials only if they open the same account in the same way.
    pub fn name(&self) -> String {
        match &self.proof {
            Proof::Key(secret) => secret.name().into(),
            Proof::Token(Grant::ServiceAccount(key)) => format!("google\n{}", key.name()),
            Proof::Token(Grant::Client { token_url, client_id, scope, secret }) => {
                format!("{token_url}\n{client_id}\n{}\n{}", scope.as_deref().unwrap_or_default(), secret.name())
            }
            Proof::Signature(AwsScope { service, region }) => format!("{service}\n{region}"),
        }
    }
}

impl Grant {
    pub fn secret(&self) -> &Secret {
        let (Grant::Client { secret, .. } | Grant::ServiceAccount(secret)) = self;
        secret
    }
}

/// Named after the server, so that a secret can never go to another one that Envoy still has under an old name.
pub fn token_cluster(url: &Uri) -> String {
    let server = Id::of(url.scheme_str().unwrap_or_default()).with(&BaseUrl::of(url).host_header);
    format!("weirgate-token-{server}")
}
