//! An input read as an HTTP message: a first line, headers, an empty line and a body.

use http::{HeaderName, HeaderValue};
use weirgate_core::Headers;

pub struct Message<'a> {
    pub first_line: &'a [u8],
    headers: Vec<(HeaderName, &'a [u8])>,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// Leaves out the headers that Envoy would not let in.
    pub fn of(input: &'a [u8]) -> Self {
        let end = input.windows(2).position(|pair| pair == b"\n\n").unwrap_or(input.len());
        let mut lines = input[..end].split(|byte| *byte == b'\n');
        let first_line = lines.next().unwrap_or_default();
        let header = |line: &'a [u8]| {
            let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
            let value = value[1..].trim_ascii();
            HeaderValue::from_bytes(value).ok().and(Some((HeaderName::from_bytes(name).ok()?, value)))
        };
        Self { first_line, headers: lines.filter_map(header).collect(), body: input.get(end + 2..).unwrap_or_default() }
    }

    /// `METHOD PATH`, if Envoy would take it.
    pub fn request_headers(&self) -> Option<Headers> {
        let (method, path) = str::from_utf8(self.first_line).ok()?.split_once(' ')?;
        let is_valid = http::Method::try_from(method).is_ok() && path.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid.then(|| self.headers_after(&[(":method", method), (":path", path), (":authority", "gate.test")]))
    }

    pub fn headers_after(&self, first: &[(&str, &str)]) -> Headers {
        let first = first.iter().map(|(name, value)| (*name, value.as_bytes()));
        first.chain(self.headers.iter().map(|(name, value)| (name.as_str(), *value))).collect()
    }
}
