//! Heads that a provider could read otherwise than the gate does. The gate could not hold these to the policy.

use percent_encoding::percent_decode_str;

use super::encoding::Coding;
use super::endpoint::Endpoint;
use crate::{Headers, Reason, Refusal};

/// In these, the keys of a JSON body are what they are in UTF-8.
const PLAIN_CHARSETS: [&str; 4] = ["utf-8", "utf8", "us-ascii", "iso-8859-1"];

/// Servers differ on whether they decode first, or first drop parameters and dots; and some decode twice.
fn is_doubtful_path(raw: &str) -> bool {
    if !raw.contains(['%', '.', '\\']) {
        return false;
    }
    let decoded = percent_decode_str(raw).decode_utf8_lossy();
    let segments = || decoded.split(['/', '\\']);
    decoded.contains(char::is_control)
        || percent_decode_str(&decoded).decode_utf8_lossy() != decoded
        || segments().any(|segment| segment.split(';').next().map(str::trim) == Some(".."))
        || decoded.contains(';') && segments().count() != raw.split('/').count()
}

/// For any request.
pub fn check_request(headers: &Headers, endpoint: &Endpoint) -> Result<(), Refusal> {
    if is_doubtful_path(endpoint.raw_path()) {
        return Err(Refusal::invalid("The path could be read in two ways; send it without `..` or needless escapes."));
    }
    match headers.get("upgrade") {
        Some(_) => Err(Refusal::new(
            Reason::WebsocketUnsupported,
            "The calls within a WebSocket could not be limited; use plain HTTP requests.",
        )),
        None => Ok(()),
    }
}

/// For a request whose body the gate reads.
pub fn check_encoding(headers: &Headers) -> Result<(), Refusal> {
    Coding::of(headers)?;
    let parameters = headers.all("content-type").flat_map(|value| value.split(|byte| b";,".contains(byte)));
    let mut charsets = parameters.filter_map(|parameter| {
        let (name, value) = str::from_utf8(parameter).ok()?.split_once('=')?;
        name.trim().eq_ignore_ascii_case("charset").then(|| value.trim().trim_matches('"'))
    });
    match charsets.all(|charset| PLAIN_CHARSETS.iter().any(|plain| plain.eq_ignore_ascii_case(charset))) {
        true => Ok(()),
        false => Err(Refusal::invalid("The body must be in UTF-8; drop the `charset` from its `Content-Type`.")),
    }
}
