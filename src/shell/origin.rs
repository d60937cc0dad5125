//! Envoy says only in words why it answered or ended a stream. They are read here, and nowhere else.

use weirgate_core::host::Origin;

use super::abi;

/// Of the current request's reply.
pub fn of_stream() -> Origin {
    from_details(&abi::text_property(&["response", "code_details"]).unwrap_or_default())
}

/// Of the reply to one of the filter's own calls. Only its body shows that Envoy wrote it.
pub fn of_fetch(status: Option<u16>, body: &[u8]) -> Origin {
    let is_envoys = |text: &&str| text.starts_with("upstream connect error") || *text == "no healthy upstream";
    match str::from_utf8(body).ok().filter(|_| matches!(status, Some(502 | 503))).filter(is_envoys) {
        Some(text) => from_details(&format!("upstream_reset_{}", text.replace(' ', "_"))),
        None => status.map_or(Origin::Reset, |_| Origin::Upstream),
    }
}

fn from_details(details: &str) -> Origin {
    const UNREACHABLE: [&str; 5] =
        ["connection_failure", "connection_timeout", "overflow", "no_healthy", "cluster_not_found"];
    match details {
        "via_upstream" => Origin::Upstream,
        "request_payload_too_large" => Origin::BodyLimit,
        _ if UNREACHABLE.iter().any(|sign| details.contains(sign)) => Origin::Unreachable,
        _ if details.starts_with("upstream_reset") => Origin::Reset,
        _ if details.ends_with("timeout") || details.contains("max_stream_duration") => Origin::Timeout,
        _ => Origin::Other,
    }
}
