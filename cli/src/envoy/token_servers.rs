//! The servers from which the filter gets the access tokens of pools.

use std::fs;

use http::Uri;
use weirgate_core::policy::{GOOGLE_TOKEN_URL, Grant, Policy, Proof, ServiceAccount, Source};

/// Each with the name of its pool.
pub fn token_servers(policy: &Policy) -> impl Iterator<Item = (&str, Uri)> {
    policy.pools.iter().filter_map(|pool| match &pool.credential.as_ref()?.proof {
        Proof::Token(Grant::Client { token_url, .. }) => Some((&*pool.name, token_url.clone())),
        Proof::Token(Grant::ServiceAccount(key)) => Some((&*pool.name, named_in(&key.source))),
        Proof::Key(_) | Proof::Signature(_) => None,
    })
}

/// The key file may be only on Envoy's machine, and nearly all name the same server.
fn named_in(key_file: &Source) -> Uri {
    let text = fs::read(key_file.name()).ok().and_then(|bytes| key_file.key_in(&bytes).ok());
    let account = text.and_then(|text| ServiceAccount::parse(&text).ok());
    account.map_or_else(|| Uri::from_static(GOOGLE_TOKEN_URL), |account| account.token_url)
}
