//! HTTP calls that the filter makes for itself, through Envoy's clusters.

use crate::{Duration, HeaderList, Headers};

/// The host's name for a call that is under way.
pub type FetchId = u32;

#[derive(Clone, Debug)]
pub struct Fetch {
    pub cluster: String,
    /// With `:method`, `:path` and `:authority`.
    pub headers: HeaderList,
    pub body: Vec<u8>,
    pub timeout: Duration,
}

/// A whole reply. It has no headers if the call broke off; Envoy itself answers 503 or 504 for one that never began.
#[derive(Debug, Default)]
pub struct Fetched {
    pub headers: Headers,
    pub body: Vec<u8>,
    pub origin: Origin,
}

/// Where a reply, or the end of a stream, came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Origin {
    Upstream,
    /// Envoy could not connect.
    Unreachable,
    /// The upstream's connection broke.
    #[default]
    Reset,
    /// One of Envoy's own timeouts.
    Timeout,
    /// Envoy's own limit on the request's body.
    BodyLimit,
    /// The caller, another filter, or another of Envoy's limits.
    Other,
}

impl Origin {
    pub fn is_broken_connection(self) -> bool {
        matches!(self, Origin::Unreachable | Origin::Reset)
    }
}

impl Fetched {
    pub fn status(&self) -> Option<u16> {
        self.headers.text(":status")?.parse().ok()
    }

    /// Only one that is safe to put into a header and a signature.
    pub fn etag(&self) -> Option<&str> {
        self.headers.text("etag").filter(|etag| etag.bytes().all(|byte| byte.is_ascii_graphic()))
    }
}
