//! What a URL means for the requests that are sent to it.

use http::Uri;
use serde::Serialize;

use crate::protocol::generic::is_version;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BaseUrl {
    pub host_header: String,
    /// The URL's path, with a final slash.
    base_path: String,
    /// The starts of a request's path that `base_path` replaces. The first that matches is used.
    prefixes: Vec<String>,
}

impl BaseUrl {
    pub fn of(url: &Uri) -> BaseUrl {
        let usual_port = if url.scheme_str() == Some("https") { 443 } else { 80 };
        let host = url.host().unwrap_or_default().to_ascii_lowercase();
        let port = url.port_u16().filter(|port| *port != usual_port);

        // Providers publish base URLs that end in a version, and SDKs send /v1 too. The result has only the URL's.
        let path = url.path().trim_end_matches('/');
        let mut segments = path.rsplit('/');
        let last = segments.next().unwrap_or_default();
        let has_version = is_version(last) || last == "openai" && segments.next().is_some_and(is_version);
        let whole = has_version.then(|| format!("{path}/"));
        let last_segment = (!last.is_empty()).then(|| format!("/{last}/"));
        let mut prefixes: Vec<_> =
            [whole, last_segment, has_version.then(|| "/v1/".into())].into_iter().flatten().collect();
        prefixes.dedup();
        prefixes.push("/".into());

        BaseUrl {
            host_header: port.map(|port| format!("{host}:{port}")).unwrap_or(host),
            base_path: format!("{path}/"),
            prefixes,
        }
    }

    /// Where a request for `path` goes. Rendered routes do the same.
    pub fn target(&self, path: &str) -> String {
        let rest = self.prefixes.iter().find_map(|prefix| path.strip_prefix(prefix.as_str()));
        format!("{}{}", self.base_path, rest.unwrap_or(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_gets_the_urls_version_once() {
        for (base, sent, target) in [
            ("", "/v1/x", "/v1/x"),
            ("/v1", "/v1/x", "/v1/x"),
            ("/api/paas/v4", "/v1/x", "/api/paas/v4/x"),
            ("/api/paas/v4", "/x", "/api/paas/v4/x"),
            ("/openai/v1", "/openai/v1/x", "/openai/v1/x"),
            ("/v1beta/openai/", "/v1/x", "/v1beta/openai/x"),
            ("/v1/account/anthropic", "/v1/x", "/v1/account/anthropic/v1/x"),
            ("/vllm", "/v1/x", "/vllm/v1/x"),
        ] {
            assert_eq!(BaseUrl::of(&format!("http://host{base}").parse().unwrap()).target(sent), target, "{base}");
        }
    }
}
