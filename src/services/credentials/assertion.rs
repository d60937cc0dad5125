//! The signed JWT that Google trades for an access token (RFC 7523).

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rsa::pkcs8::DecodePrivateKey;
use rsa::{Pkcs1v15Sign, PrivateKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weirgate_core::policy::{GOOGLE_TOKEN_URL, ServiceAccount};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// The longest that Google accepts.
const LIFE_SECONDS: u64 = 3600;

pub fn signed(account: &ServiceAccount, unix_ms: u64) -> Result<String, &'static str> {
    const UNUSABLE: &str = "the `private_key` in its file is not an RSA key in PKCS #8";
    let (now, encode) = (unix_ms / 1000, |part: Value| URL_SAFE_NO_PAD.encode(part.to_string()));
    let mut header = json!({"alg": "RS256", "typ": "JWT"});
    if let Some(id) = &account.key_id {
        header["kid"] = id.as_str().into();
    }
    // Google's own library names this audience whatever the `token_uri` is, so private endpoints take it too.
    let claims =
        json!({"iss": account.email, "scope": SCOPE, "aud": GOOGLE_TOKEN_URL, "iat": now, "exp": now + LIFE_SECONDS});
    let text = format!("{}.{}", encode(header), encode(claims));
    let key = PrivateKey::from_pkcs8_pem(&account.private_key).or(Err(UNUSABLE))?;
    let signature = key.sign(Pkcs1v15Sign::new::<Sha256>(), &Sha256::digest(&text)).or(Err(UNUSABLE))?;
    Ok(format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
