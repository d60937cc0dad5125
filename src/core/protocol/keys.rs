//! Where each vendor's API key travels.

use std::borrow::Cow;

use super::anthropic;
use super::cloud::Cloud;
use super::endpoint::Endpoint;
use super::provider::KeyHeader;
use crate::Headers;

pub const BEARER: &str = "authorization";
const KEY_HEADERS: [&str; 4] = ["x-api-key", "api-key", "x-goog-api-key", BEARER];
/// These name or open the caller's account, so they go wherever its key goes and nowhere else.
const ACCOUNT_HEADERS: [&str; 6] = [
    "openai-organization",
    "openai-project",
    "anthropic-workspace-id",
    "anthropic-user-profile-id",
    "x-goog-user-project",
    "cookie",
];
/// The parts of a caller's own AWS signature. Bedrock's options start with `x-amzn-`, and are not among them.
const AWS_HEADERS: &str = "x-amz-";

fn after_scheme(value: &str) -> Option<&str> {
    value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim())
}

pub fn bearer(headers: &Headers) -> Option<&str> {
    after_scheme(headers.text(BEARER)?)
}

/// Every key that the caller sent.
pub fn presented<'a>(headers: &'a Headers, endpoint: &'a Endpoint) -> impl Iterator<Item = Cow<'a, str>> {
    let in_headers = KEY_HEADERS.into_iter().filter_map(|name| {
        let value = headers.text(name)?;
        Some(Cow::Borrowed(after_scheme(value).unwrap_or(value.trim())))
    });
    in_headers.chain(endpoint.query("key"))
}

/// The headers that hold a key for which `is_it` holds, in any of their values.
pub fn holders(headers: &Headers, is_it: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let holds =
        |value: &[u8]| str::from_utf8(value).is_ok_and(|value| is_it(after_scheme(value).unwrap_or(value.trim())));
    KEY_HEADERS.into_iter().filter(|name| headers.all(name).any(holds)).collect()
}

/// The headers to remove when the caller's key must not travel on.
pub fn carriers(headers: &Headers) -> Vec<&'static str> {
    KEY_HEADERS.into_iter().chain(ACCOUNT_HEADERS).filter(|name| headers.get(name).is_some()).collect()
}

/// More of them, whose names are not fixed.
pub fn aws_carriers(headers: &Headers) -> Vec<Cow<'static, str>> {
    let names = headers.iter().map(|(name, _)| name).filter(|name| name.starts_with(AWS_HEADERS.as_bytes()));
    names.map(|name| String::from_utf8_lossy(name).into_owned().into()).collect()
}

pub fn is_carrier(name: &str) -> bool {
    KEY_HEADERS.contains(&name) || ACCOUNT_HEADERS.contains(&name) || name.starts_with(AWS_HEADERS)
}

/// The header for a pool's own key.
pub fn header_for(rule: KeyHeader, endpoint: &Endpoint, carriers: &[&str]) -> &'static str {
    match (rule, endpoint.cloud) {
        (KeyHeader::Bearer, _) => BEARER,
        (KeyHeader::Azure, _) if endpoint.vendor != &anthropic::VENDOR => "api-key",
        _ if let Some(own) = endpoint.key_header => own,
        (_, Some(Cloud::Vertex)) if carriers.contains(&"x-goog-api-key") => "x-goog-api-key",
        (_, Some(Cloud::Vertex)) => BEARER,
        _ => (endpoint.vendor.key_header)(carriers),
    }
}

pub fn header_value(header: &str, key: &str) -> String {
    if header == BEARER { format!("Bearer {key}") } else { key.to_owned() }
}
