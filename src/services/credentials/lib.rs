//! Keeps the access tokens of pools fresh, for OAuth 2.0 clients and Google's service accounts.
//!
//! Envoy's `credential_injector` is not used: it reads no service account's key, and it cannot tell the filter why it
//! has no token.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod assertion;
mod renewer;
mod reply;
mod request;

pub use self::renewer::Renewer;
