//! A bucket in memory, which stands in for the store in drills, simulations and tests. It checks no signature.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use weirgate_core::host::{Fetched, Origin};
use weirgate_core::{Headers, time};

const PAGE: usize = 1000;

#[derive(Debug)]
struct Stored {
    bytes: Vec<u8>,
    etag: String,
    modified_unix_ms: u64,
}

#[derive(Debug, Default)]
pub struct MemoryBucket {
    objects: BTreeMap<String, Stored>,
    writes: u64,
}

fn reply(status: u16, etag: Option<&str>, body: impl Into<Vec<u8>>) -> Fetched {
    let status = status.to_string();
    let headers = [(":status", &*status)].into_iter().chain(etag.map(|etag| ("etag", etag)));
    Fetched { headers: headers.collect(), body: body.into(), origin: Origin::Upstream }
}

fn error(status: u16, code: &str) -> Fetched {
    reply(status, None, format!("<Error><Code>{code}</Code></Error>"))
}

impl MemoryBucket {
    /// Each object's key and bytes.
    pub fn objects(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.objects.iter().map(|(key, stored)| (key.as_str(), stored.bytes.as_slice()))
    }

    /// `headers` have `:method` and `:path`. Every bucket's name means this one.
    pub fn answer(&mut self, headers: &Headers, body: &[u8], unix_ms: u64) -> Fetched {
        let target = headers.text(":path").unwrap_or_default();
        if let Some((_, query)) = target.split_once('?') {
            return self.list(query);
        }
        let key = target.splitn(3, '/').nth(2).unwrap_or_default();
        let stored = self.objects.get(key);
        match (headers.text(":method"), stored) {
            (Some("GET"), None) => error(404, "NoSuchKey"),
            (Some("GET"), Some(Stored { bytes, etag, .. })) => {
                let last = headers.text("range").and_then(|range| range.strip_prefix("bytes=0-")?.parse().ok());
                let part = last.and_then(|last| bytes.get(..=last)).unwrap_or(bytes);
                reply(if last.is_some() { 206 } else { 200 }, Some(etag), part)
            }
            (Some("PUT"), _) => {
                let is_outdated = |wanted| stored.is_none_or(|stored| stored.etag != wanted);
                let is_taken = stored.is_some() && headers.get("if-none-match").is_some();
                if is_taken || headers.text("if-match").is_some_and(is_outdated) {
                    return error(412, "PreconditionFailed");
                }
                self.writes += 1;
                let etag = format!("\"{}\"", self.writes);
                let written = reply(200, Some(&etag), "");
                self.objects.insert(key.into(), Stored { bytes: body.into(), etag, modified_unix_ms: unix_ms });
                written
            }
            (Some("DELETE"), _) => {
                self.objects.remove(key);
                reply(204, None, "")
            }
            _ => error(405, "MethodNotAllowed"),
        }
    }

    fn list(&self, query: &str) -> Fetched {
        let parameter = |name| {
            let value = query.split('&').find_map(|pair| pair.strip_prefix(name));
            value.map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned())
        };
        let prefix = parameter("prefix=").unwrap_or_default();
        let from = parameter("continuation-token=").unwrap_or_else(|| prefix.clone());
        let mut found = self.objects.range(from..).take_while(|(key, _)| key.starts_with(&prefix));
        let entry = |(key, stored): (&String, &Stored)| {
            let modified = time::timestamp(stored.modified_unix_ms);
            format!("<Contents><Key>{key}</Key><LastModified>{modified}</LastModified></Contents>")
        };
        let entries: String = found.by_ref().take(PAGE).map(entry).collect();
        let more = found.next().map(|(key, _)| {
            format!("<IsTruncated>true</IsTruncated><NextContinuationToken>{key}</NextContinuationToken>")
        });
        reply(200, None, format!("<ListBucketResult>{entries}{}</ListBucketResult>", more.unwrap_or_default()))
    }
}
