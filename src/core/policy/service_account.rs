//! The key file of a Google service account.

use http::Uri;
use serde_json::Value;

/// For a file that names no other.
pub const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

pub struct ServiceAccount {
    pub email: String,
    /// PKCS #8, as PEM.
    pub private_key: String,
    pub key_id: Option<String>,
    pub token_url: Uri,
}

impl ServiceAccount {
    /// The error quotes nothing of the file.
    pub fn parse(text: &str) -> Result<ServiceAccount, &'static str> {
        let file: Value = serde_json::from_str(text).or(Err("it is not JSON"))?;
        let field = |name: &str| file.get(name)?.as_str().filter(|text| !text.is_empty());
        if field("type") != Some("service_account") {
            return Err("its `type` is not `service_account`");
        }
        let is_usable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
        };
        let token_url = field("token_uri").unwrap_or(GOOGLE_TOKEN_URL).parse().ok().filter(is_usable);
        Ok(ServiceAccount {
            email: field("client_email").ok_or("it has no `client_email`")?.into(),
            private_key: field("private_key").ok_or("it has no `private_key`")?.into(),
            key_id: field("private_key_id").map(Into::into),
            token_url: token_url.ok_or("its `token_uri` is not an http:// or https:// URL")?,
        })
    }
}
