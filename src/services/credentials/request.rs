//! The call that asks for a token.

use http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use weirgate_core::Duration;
use weirgate_core::host::Fetch;
use weirgate_core::policy::{BaseUrl, Grant, ServiceAccount, token_cluster};

use crate::assertion;

pub const TIMEOUT: Duration = Duration::from_secs(5);
const FORM: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JWT_GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

/// `secret` is what the grant's variable or file holds.
pub fn for_token(grant: &Grant, secret: &str, cluster_prefix: &str, unix_ms: u64) -> Result<Fetch, &'static str> {
    match grant {
        Grant::Client { token_url, client_id, scope, .. } => {
            let mut fields =
                vec![("grant_type", "client_credentials"), ("client_id", client_id), ("client_secret", secret)];
            fields.extend(scope.as_deref().map(|scope| ("scope", scope)));
            Ok(post(token_url, &fields, cluster_prefix))
        }
        Grant::ServiceAccount(_) => {
            let account = ServiceAccount::parse(secret)?;
            let assertion = assertion::signed(&account, unix_ms)?;
            Ok(post(&account.token_url, &[("grant_type", JWT_GRANT), ("assertion", &assertion)], cluster_prefix))
        }
    }
}

fn post(url: &Uri, fields: &[(&str, &str)], cluster_prefix: &str) -> Fetch {
    let pairs = fields.iter().map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, FORM)));
    let body = pairs.collect::<Vec<_>>().join("&");
    let headers = vec![
        (":method".into(), "POST".into()),
        (":path".into(), url.path().into()),
        (":authority".into(), BaseUrl::of(url).host_header),
        ("accept".into(), "application/json".into()),
        ("content-type".into(), "application/x-www-form-urlencoded".into()),
        ("content-length".into(), body.len().to_string()),
    ];
    Fetch { cluster: format!("{cluster_prefix}{}", token_cluster(url)), headers, body: body.into(), timeout: TIMEOUT }
}
