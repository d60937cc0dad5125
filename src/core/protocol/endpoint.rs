//! What a request's method and path ask for.

use std::borrow::Cow;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

use super::api::{Api, PathMatch, Purpose};
use super::apis::APIS;
use super::cloud::Cloud;
use super::model_list::ModelList;
use super::request::scan;
use super::tier::Service;
use super::vendor::Vendor;
use super::{anthropic, bedrock, gemini, generic, ollama, openai, session};
use crate::protocol::request::Body;
use crate::{Headers, Id, Refusal};

pub const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'@');
const PATH: &AsciiSet = &SEGMENT.remove(b'/').remove(b':');
/// Some servers take a request's method from a header.
pub const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

#[derive(Debug)]
pub struct Endpoint {
    /// The one that the caller speaks. `None` for a request whose body the gate does not read.
    pub api: Option<&'static Api>,
    /// Whose errors and keys the caller expects.
    pub vendor: &'static Vendor,
    pub cloud: Option<Cloud>,
    pub purpose: Purpose,
    /// Decoded and tidied as a lenient server would, so that no spelling slips past a rule.
    pub path: String,
    /// Set for one that the gate has chosen at a pool, where the caller's habits say nothing.
    pub key_header: Option<&'static str>,
    model_at: Option<Range<usize>>,
    /// As it was sent: the path, then the query.
    target: String,
}

impl Endpoint {
    pub fn of(headers: &Headers) -> Endpoint {
        let target = String::from_utf8_lossy(headers.get(":path").unwrap_or_default()).into_owned();
        let path = tidy(target.split('?').next().unwrap_or_default());
        let lower = path.to_ascii_lowercase();
        let cloud = match lower.split('/').any(|segment| matches!(segment, "publishers" | "locations")) {
            true => Some(Cloud::Vertex),
            // Groq and others have `/openai/v1/` too, where Azure also takes a bearer key.
            false
                if lower.starts_with("/openai/v1/")
                    && headers.get("api-key").is_none()
                    && !target.contains("api-version=") =>
            {
                None
            }
            false => lower.starts_with("/openai/").then_some(Cloud::Azure),
        };
        let is_post = [":method"]
            .iter()
            .chain(&METHOD_OVERRIDES)
            .flat_map(|name| headers.all(name))
            .any(|method| method.eq_ignore_ascii_case(b"POST"));
        // A gRPC body may never end.
        let is_grpc = || {
            headers.get("content-type").is_some_and(|kind| kind.starts_with(b"application/grpc"))
                && lower.split('/').nth(1).is_some_and(|service| service.contains('.'))
        };
        let recognise = |api: &'static Api| Some((api, (api.recognise)(&lower)?));
        let known = || APIS.into_iter().find_map(recognise).or_else(|| recognise(&generic::ANY).filter(|_| !is_grpc()));
        let (api, found) = is_post.then(known).flatten().unzip();
        let PathMatch { purpose, model_at } = found.unwrap_or_default();
        let vendor = api.and_then(|api| api.vendor).unwrap_or_else(|| guess_vendor(&lower, cloud, headers));
        Endpoint { api, vendor, cloud, purpose, path, key_header: None, model_at, target }
    }

    /// Where a rewritten call goes.
    pub fn at_pool(api: &'static Api, cloud: Option<Cloud>, target: String, key_header: &'static str) -> Endpoint {
        let (vendor, purpose, key_header) = (api.vendor.unwrap_or(&openai::VENDOR), Purpose::Call, Some(key_header));
        Endpoint { api: Some(api), vendor, cloud, purpose, path: String::new(), key_header, model_at: None, target }
    }

    /// Bedrock's InvokeModel takes each model's own body, so only that shows a Messages call.
    pub fn refine(&mut self, body: &[u8]) {
        let has = |key: &str| memchr::memmem::find(body, key.as_bytes()).is_some();
        if self.vendor != &bedrock::VENDOR || self.model().is_none() || self.api != Some(&generic::ANY) {
            return;
        }
        let purpose = match self.path.rsplit('/').next() {
            Some("invoke") => Purpose::Call,
            Some("invoke-with-response-stream") => Purpose::Stream,
            _ => return,
        };
        if has("\"anthropic_version\"") && has("\"messages\"") {
            (self.api, self.cloud, self.purpose) = (Some(&anthropic::MESSAGES), Some(Cloud::Bedrock), purpose);
        }
    }

    /// Gemini streams one JSON list, unless it is asked for events.
    pub fn streams_as_list(&self) -> bool {
        self.api == Some(&gemini::GENERATE) && self.query("alt").as_deref() != Some("sse")
    }

    /// For a request that has none, the one in which any model can be asked about.
    pub fn api(&self) -> &'static Api {
        self.api.unwrap_or(&openai::CHAT)
    }

    /// `secret` is the key of the hashes of its prefixes.
    pub fn read_body(&self, headers: &Headers, bytes: &[u8], secret: u64) -> Result<Body, Refusal> {
        let is_any = self.api() == &generic::ANY;
        let mut body =
            if is_any { generic::read_body(headers, bytes, secret) } else { scan(&self.api().request, bytes, secret) }?;
        body.service = body.service.or(Service::in_headers(headers));
        body.links.session = session::named_in(headers).map(Id::of).or(body.links.session);
        match self.model() {
            Some(model) => body.model = Some(model.into()),
            None => body.require_model(),
        }
        // Google's other APIs name a model as a resource, such as `publishers/google/models/NAME`.
        if let Some(model) = body.model.as_mut().filter(|_| is_any && self.vendor == &gemini::VENDOR)
            && let Some(at) = model.rfind("models/")
        {
            body.model_prefix = model.drain(..at + "models/".len()).collect();
        }
        Ok(body)
    }

    pub fn target(&self) -> &str {
        &self.target
    }

    pub fn raw_path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    /// The model or Azure deployment that the path names.
    pub fn model(&self) -> Option<&str> {
        self.path.get(self.model_at.clone()?)
    }

    /// Set for a vendor's list of models, with the name if it is one entry of that.
    pub fn model_list(&self) -> Option<(&'static ModelList, Option<&str>)> {
        if self.path == "/api/tags" {
            return Some((&ollama::MODELS, None));
        }
        let (start, rest) =
            self.path.split_once("/models").filter(|(_, rest)| rest.is_empty() || rest.starts_with('/'))?;
        let vendor = if self.query("key").is_some() { &gemini::VENDOR } else { self.vendor };
        let shape = if start.ends_with("/openai") { &openai::VENDOR.models } else { &vendor.models };
        ["", "/v1", "/v1beta", "/v1beta/openai", "/api/v1", "/openai", "/openai/v1"]
            .contains(&start)
            .then_some((shape, rest.get(1..)))
    }

    pub fn query(&self, name: &str) -> Option<Cow<'_, str>> {
        let value = self.parameters().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
        Some(percent_decode(value.as_bytes()).decode_utf8_lossy())
    }

    pub fn has_query(&self) -> bool {
        self.target.contains('?')
    }

    /// Every value of Google's `key`.
    pub fn keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let values = self.parameters().filter_map(|pair| pair.strip_prefix("key="));
        values.map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy())
    }

    fn parameters(&self) -> impl Iterator<Item = &str> {
        self.target.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'))
    }

    /// The tidy path, with only those parameters that the vendors' inference calls define and that hold no key.
    pub fn without_secrets(&self) -> String {
        let is_kept = |pair: &&str| ["alt=", "api-version=", "beta="].iter().any(|name| pair.starts_with(name));
        let query = self.parameters().filter(is_kept).collect::<Vec<_>>().join("&");
        format!("{}{}{query}", utf8_percent_encode(&self.path, PATH), if query.is_empty() { "" } else { "?" })
    }

    /// The target with another model in its path, or without a caller's keys in its query. `None` if nothing changes.
    pub fn rewritten(&self, model: Option<&str>, drops_key: bool) -> Option<String> {
        let is_dropped =
            |pair: &&str| drops_key && ["key=", "access_token=", "X-Amz-"].iter().any(|it| pair.starts_with(it));
        let mut target = match model.zip(self.model_at.clone()) {
            Some((model, at)) => {
                let encode = |part: Option<&str>| utf8_percent_encode(part.unwrap_or_default(), PATH).to_string();
                let model = utf8_percent_encode(model, SEGMENT);
                format!("{}{model}{}", encode(self.path.get(..at.start)), encode(self.path.get(at.end..)))
            }
            None if self.parameters().any(|pair| is_dropped(&pair)) => self.raw_path().to_owned(),
            None => return None,
        };
        for (at, pair) in self.parameters().filter(|pair| !is_dropped(pair)).enumerate() {
            target.push(if at == 0 { '?' } else { '&' });
            target.push_str(pair);
        }
        Some(target)
    }
}

fn tidy(raw: &str) -> String {
    let decoded = percent_decode(raw.as_bytes()).decode_utf8_lossy();
    let mut path = String::with_capacity(decoded.len());
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default().trim() {
            "" | "." => {}
            ".." => path.truncate(path.rfind('/').unwrap_or(0)),
            name => path.extend(["/", name]),
        }
    }
    path
}

fn guess_vendor(path: &str, cloud: Option<Cloud>, headers: &Headers) -> &'static Vendor {
    if path.contains("/model/") && (path.ends_with("/invoke") || path.ends_with("/invoke-with-response-stream")) {
        &bedrock::VENDOR
    } else if headers.get("anthropic-version").is_some() {
        &anthropic::VENDOR
    } else if cloud == Some(Cloud::Vertex) || path.contains("/v1beta") || headers.get("x-goog-api-key").is_some() {
        &gemini::VENDOR
    } else {
        &openai::VENDOR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(path: &str) -> Endpoint {
        Endpoint::of(&Headers::from_iter([(":method", "POST"), (":path", path)]))
    }

    #[test]
    fn knows_each_vendors_paths() {
        let vertex = "/v1beta1/projects/p/locations/l/publishers";
        for (path, api, model) in [
            ("/v1/chat/completions", &openai::CHAT, None),
            ("/openai/v1/responses", &openai::RESPONSES, None),
            ("/openai/deployments/Prod-4o/embeddings?api-version=1", &openai::EMBEDDINGS, Some("Prod-4o")),
            ("/v1/messages?beta=true", &anthropic::MESSAGES, None),
            ("/v1beta/models/gemini-2.5:generateContent", &gemini::GENERATE, Some("gemini-2.5")),
            ("/v1/models/e:batchEmbedContents", &gemini::EMBEDDINGS, Some("e")),
            (&format!("{vertex}/google/models/g:streamGenerateContent?alt=sse"), &gemini::GENERATE, Some("g")),
            (
                &format!("{vertex}/google/models/text-embedding-005:predict"),
                &gemini::EMBEDDINGS,
                Some("text-embedding-005"),
            ),
            (&format!("{vertex}/anthropic/models/c@1:streamRawPredict"), &anthropic::MESSAGES, Some("c@1")),
        ] {
            let endpoint = post(path);
            assert_eq!(
                (endpoint.api, endpoint.model(), endpoint.purpose == Purpose::Count),
                (Some(api), model, false),
                "{path}"
            );
        }
    }

    #[test]
    fn odd_spellings_are_still_calls() {
        for path in [
            "//v1//chat/completions/",
            "/V1/Chat/%63ompletions",
            "/v1/x/../chat/./completions;a",
            "/chat%2Fcompletions",
        ] {
            assert_eq!(post(path).api, Some(&openai::CHAT), "{path}");
        }
        assert_eq!(post("/v1/models/g%3AgenerateContent").model(), Some("g"));
    }

    #[test]
    fn look_alikes_are_not_calls() {
        for path in ["/v1/messages/batches", "/v1/files", "/upload/v1beta/files", "/api/blobs/sha256:0"] {
            assert_eq!(post(path).api, None, "{path}");
        }
        for path in [
            "/v1/threads/t/messages",
            "/v1/responses/r/cancel",
            "/v1/fine_tuning/jobs",
            "/api/pull",
            "/sleep",
            "/user/new",
            "/v1/load_lora_adapter",
        ] {
            assert!(post(path).purpose == Purpose::Manage, "{path}");
        }
        assert!(["/v1/messages/count_tokens", "/tokenize"].iter().all(|path| post(path).purpose == Purpose::Count));
    }

    #[test]
    fn any_other_path_may_be_a_call() {
        for (path, model) in [
            ("/v1/rerank", None),
            ("/keys/v1/responses/compact", None),
            ("/openai/deployments/Whisper/audio/transcriptions", Some("Whisper")),
            ("/v1beta/models/imagen-4:predict", Some("imagen-4")),
            ("/model/us.claude-v1%3A0/converse", Some("us.claude-v1:0")),
            ("/model/arn:aws:profile%2Fp/invoke", Some("arn:aws:profile/p")),
            ("/invocations", None),
            ("/v1/a:b/models/é", None),
        ] {
            let it = post(path);
            assert_eq!(
                (it.api, it.model(), it.purpose == Purpose::Manage),
                (Some(&generic::ANY), model, false),
                "{path}"
            );
        }
    }

    #[test]
    fn rewrites_the_model_and_drops_the_key() {
        let endpoint = post("/v1/models/big:streamGenerateContent?key=secret&alt=sse");
        assert_eq!(endpoint.rewritten(None, false), None);
        assert_eq!(endpoint.rewritten(None, true).unwrap(), "/v1/models/big:streamGenerateContent?alt=sse");
        assert_eq!(
            endpoint.rewritten(Some("a/b?"), true).unwrap(),
            "/v1/models/a%2Fb%3F:streamGenerateContent?alt=sse"
        );
    }
}
