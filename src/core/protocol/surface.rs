//! Which protocols a pool speaks, and under which paths.

use percent_encoding::utf8_percent_encode;
use weirgate_translate::{Family, Model};

use super::api::{Api, Protocol};
use super::cloud::Cloud;
use super::endpoint::{Endpoint, SEGMENT};
use super::generic::is_version;
use super::provider::Provider;
use super::{anthropic, gemini, openai};

/// How a request gets to a pool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way<'a> {
    AsSent,
    /// In its own protocol, with that host's path and envelope.
    Rehosted,
    /// In the first of these that can carry it.
    Translated(&'a [Protocol]),
    /// The pool does not speak its protocol, and that has no translation.
    Unspoken,
}

#[derive(Clone, Debug, Default)]
pub struct Surface {
    provider: Option<Provider>,
    /// As the policy lists them.
    listed: Option<Vec<Protocol>>,
    /// The path of the pool's URL, in lower case and with a final slash.
    base: String,
    /// Bedrock's second host has no InvokeModel.
    is_mantle: bool,
}

impl Protocol {
    /// `None` if it has no translation.
    pub fn api(self) -> Option<&'static Api> {
        match self {
            Protocol::Chat => Some(&openai::CHAT),
            Protocol::Responses => Some(&openai::RESPONSES),
            Protocol::Messages => Some(&anthropic::MESSAGES),
            Protocol::Gemini => Some(&gemini::GENERATE),
            Protocol::Embeddings | Protocol::Azure | Protocol::Vertex => None,
        }
    }

    fn is_openai(self) -> bool {
        matches!(self, Protocol::Chat | Protocol::Responses | Protocol::Embeddings)
    }
}

impl Surface {
    pub fn new(provider: Option<Provider>, listed: Option<Vec<Protocol>>, url: Option<&http::Uri>) -> Surface {
        let base = format!("{}/", url.map_or("", |url| url.path().trim_end_matches('/'))).to_ascii_lowercase();
        let is_mantle =
            url.and_then(|url| url.host()).is_some_and(|it| it.to_ascii_lowercase().contains("bedrock-mantle"));
        Surface { provider, listed, base, is_mantle }
    }

    fn names_openai(&self) -> bool {
        self.base.contains("/openai/") || self.base.contains("/endpoints/")
    }

    fn names_anthropic(&self) -> bool {
        self.base.contains("/anthropic/")
    }

    /// `model` is asked for only where the host serves several vendors' models, each in its own protocol.
    pub fn way(&self, endpoint: &Endpoint, model: impl Fn() -> Model) -> Way<'_> {
        let Some((api, protocol)) = endpoint.api.and_then(|api| Some((api, api.protocol?))) else { return Way::AsSent };
        let is_listed = self.listed.as_ref().map(|listed| listed.contains(&protocol));
        if is_listed != Some(false) && self.takes_as_sent(endpoint, protocol, &model) {
            return Way::AsSent;
        }
        let spoken = self.listed.as_deref().unwrap_or_else(|| self.usual_protocols(model().family));
        match (spoken.contains(&protocol), api.embeds) {
            // Google's two hosts take different bodies for them.
            (true, true) if protocol == Protocol::Gemini => Way::AsSent,
            (true, _) => Way::Rehosted,
            (false, true) if is_listed.is_none() => Way::AsSent,
            (false, false) if spoken.iter().any(|it| it.api().is_some()) => Way::Translated(spoken),
            (false, _) => Way::Unspoken,
        }
    }

    /// Whether the caller has used one of this host's own paths. What worked so is never touched.
    fn takes_as_sent(&self, endpoint: &Endpoint, protocol: Protocol, model: &dyn Fn() -> Model) -> bool {
        let Some(provider) = self.provider else { return true };
        let (path, is_openai, is_messages) = (&*endpoint.path, protocol.is_openai(), protocol == Protocol::Messages);
        let is_named = || {
            is_openai && (self.names_openai() || path.contains("/openai/"))
                || is_messages && (self.names_anthropic() || path.contains("/anthropic/"))
        };
        match (provider, endpoint.cloud) {
            (Provider::OpenAi, None) => is_openai && !path.starts_with("/openai/"),
            (Provider::Anthropic, None) => is_messages || protocol == Protocol::Chat,
            (Provider::Vllm | Provider::Sglang | Provider::Compatible, None) => {
                is_messages || is_openai && !self.names_anthropic()
            }
            (Provider::Azure, Some(Cloud::Azure)) => !self.base.contains("/v1/") || path.starts_with("/openai/v1/"),
            (Provider::Azure, None) => {
                is_named() || is_openai && (self.base != "/" && !self.names_anthropic() || path.starts_with("/models/"))
            }
            (Provider::Gemini, None) if protocol == Protocol::Gemini => !self.names_openai(),
            (Provider::Gemini, None) => is_openai && (is_named() || path.starts_with("/v1beta/")),
            (Provider::Vertex, Some(Cloud::Vertex)) => {
                let is_other_publisher = match model().family {
                    Family::Claude => !is_messages,
                    Family::Gemini => is_messages,
                    _ => false,
                };
                !(is_other_publisher || self.base.contains("/projects/") && !path.starts_with("/publishers/"))
            }
            // Its own `/openai/`, after a URL that has the version.
            (Provider::Gemini, Some(Cloud::Azure)) => is_openai && endpoint.model().is_none() && self.base != "/",
            (Provider::Vertex, None) => {
                is_openai && (path.starts_with("/endpoints/") || self.names_openai() && !path.starts_with("/v1/"))
            }
            (Provider::Bedrock, Some(Cloud::Bedrock)) => {
                self.cloud(Protocol::Messages).is_some() && !self.names_openai() && model().family != Family::Gpt
            }
            (Provider::Bedrock, None) => is_named() || is_openai && self.is_mantle && !self.names_anthropic(),
            _ => false,
        }
    }

    /// In the order in which a translation tries them.
    fn usual_protocols(&self, family: Family) -> &'static [Protocol] {
        use Protocol::{Chat, Embeddings, Gemini, Messages, Responses};
        match (self.provider, family) {
            _ if self.names_anthropic() => &[Messages],
            // Only Responses gives a model's reasoning back to it.
            (Some(Provider::OpenAi), _) => &[Responses, Chat, Embeddings],
            (Some(Provider::Gemini | Provider::Vertex), _) if self.names_openai() => &[Chat, Embeddings],
            (Some(Provider::Azure | Provider::Bedrock), _) if self.names_openai() => &[Chat, Responses, Embeddings],
            (Some(Provider::Anthropic), _) => &[Messages],
            (Some(Provider::Azure | Provider::Vertex | Provider::Bedrock), Family::Claude) => &[Messages],
            (Some(Provider::Azure), _) | (Some(Provider::Bedrock), Family::Gpt) => &[Chat, Responses, Embeddings],
            (Some(Provider::Gemini), _) | (Some(Provider::Vertex), Family::Gemini) => &[Gemini],
            (Some(Provider::Vertex), _) => &[Gemini, Messages],
            // A profile's name need not say whose model it is.
            (Some(Provider::Bedrock), _) => &[Chat, Responses, Messages],
            _ => &[Chat, Responses, Messages, Embeddings],
        }
    }

    /// Whose envelope a call in this protocol gets.
    pub fn cloud(&self, protocol: Protocol) -> Option<Cloud> {
        match self.provider? {
            Provider::Vertex => Some(Cloud::Vertex),
            Provider::Bedrock if protocol == Protocol::Messages && !self.is_mantle && !self.names_anthropic() => {
                Some(Cloud::Bedrock)
            }
            _ => None,
        }
    }

    /// The path and query of a call here. The pool's route puts its URL's path in front, in place of any `/v1`.
    pub fn target(&self, protocol: Protocol, model: &str, streams: bool, caller: &Endpoint) -> String {
        let model = utf8_percent_encode(model, SEGMENT);
        let call = match (protocol, streams) {
            (Protocol::Responses, _) => "responses".into(),
            (Protocol::Embeddings, _) => "embeddings".into(),
            (Protocol::Messages, _) => "messages".into(),
            (Protocol::Gemini, true) => format!("models/{model}:streamGenerateContent{}", sse_query(caller)),
            (Protocol::Gemini, false) => format!("models/{model}:generateContent"),
            _ => "chat/completions".into(),
        };
        match (self.cloud(protocol), protocol) {
            (Some(Cloud::Bedrock), _) => {
                format!("/model/{model}/invoke{}", if streams { "-with-response-stream" } else { "" })
            }
            (Some(_), Protocol::Messages) => {
                let method = if streams { "streamRawPredict" } else { "rawPredict" };
                format!("{}/publishers/anthropic/models/{model}:{method}", self.project(caller))
            }
            (Some(_), Protocol::Gemini) => format!("{}/publishers/google/{call}", self.project(caller)),
            (Some(_), _) if self.names_openai() => format!("/{call}"),
            (Some(_), _) => format!("{}/endpoints/openapi/{call}", self.project(caller)),
            (None, _) => format!("{}/{call}", self.mount(protocol)),
        }
    }

    /// Moves any other request between OpenAI's paths and Azure's, so that what a call has stored can be reached.
    /// `rewritten` is its target, if that has changed.
    pub fn remounted(&self, endpoint: &Endpoint, rewritten: Option<&str>) -> Option<String> {
        let target = rewritten.unwrap_or(endpoint.target());
        match self.provider? {
            _ if endpoint.vendor != &openai::VENDOR || endpoint.model().is_some() => None,
            Provider::Azure if self.base == "/" && target.starts_with("/v1/") => Some(format!("/openai{target}")),
            Provider::OpenAi => {
                let rest = target.strip_prefix("/openai/")?;
                let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
                let query: Vec<_> =
                    query.split('&').filter(|it| !it.is_empty() && !it.starts_with("api-version=")).collect();
                let start = if query.is_empty() { "" } else { "?" };
                Some(format!("/v1/{}{start}{}", path.strip_prefix("v1/").unwrap_or(path), query.join("&")))
            }
            _ => None,
        }
    }

    /// What goes before a publisher at Vertex. With no project, a key of its express mode must open the way.
    fn project<'a>(&self, caller: &'a Endpoint) -> &'a str {
        let callers = caller.raw_path().split_once("/publishers/").filter(|_| caller.cloud == Some(Cloud::Vertex));
        if self.base.contains("/projects/") { "" } else { callers.map_or("/v1", |(start, _)| start) }
    }

    fn mount(&self, protocol: Protocol) -> &'static str {
        let has_version = self.base.split('/').any(is_version);
        match (self.provider, protocol) {
            (_, Protocol::Gemini) if !has_version => "/v1beta",
            (Some(Provider::Azure | Provider::Bedrock), Protocol::Messages) if !self.names_anthropic() => {
                "/anthropic/v1"
            }
            (Some(Provider::Azure | Provider::Bedrock), _) if self.base == "/" && !self.is_mantle => "/openai/v1",
            (Some(Provider::Gemini), _) if protocol.is_openai() && !self.names_openai() => "/v1beta/openai",
            _ => "/v1",
        }
    }
}

/// A Gemini caller that asks for a list gets it from the host untouched.
fn sse_query(caller: &Endpoint) -> &'static str {
    if caller.streams_as_list() { "" } else { "?alt=sse" }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Headers;
    use crate::policy::BaseUrl;

    /// Where a streamed call for `model` lands, at a pool with only a URL.
    fn lands(url: &str, path: &str, model: &str) -> String {
        let url: http::Uri = format!("https://{url}").parse().unwrap();
        let mut endpoint = Endpoint::of(&Headers::from_iter([(":method", "POST"), (":path", path)]));
        endpoint.refine(br#"{"anthropic_version": "", "messages": []}"#);
        let surface = Surface::new(Provider::at(&url), None, Some(&url));
        let protocol = match surface.way(&endpoint, || Model::named(model)) {
            Way::AsSent => return "as sent".into(),
            Way::Translated(protocols) => protocols[0],
            _ => endpoint.api().protocol.unwrap(),
        };
        BaseUrl::of(&url).target(&surface.target(protocol, model, true, &endpoint))
    }

    const CHAT: &str = "/v1/chat/completions";
    const MESSAGES: &str = "/v1/messages";
    const AZURE: &str = "/openai/deployments/d/chat/completions?api-version=1";
    const GEMINI: &str = "/v1beta/models/g:streamGenerateContent?alt=sse";
    const AT_VERTEX: &str = "/v1/projects/own/locations/eu/publishers/google/models/g:streamGenerateContent?alt=sse";
    const BEDROCK: &str = "bedrock-runtime.us-east-1.amazonaws.com";
    const MANTLE: &str = "bedrock-mantle.us-east-1.api.aws";
    const GOOGLE: &str = "generativelanguage.googleapis.com";

    #[test]
    fn what_a_host_serves_as_it_is_sent_stays_untouched() {
        for (url, path, model) in [
            ("api.anthropic.com", CHAT, "claude-opus-5"),
            ("api.anthropic.com", "/v1/embeddings", "e"),
            ("api.openai.com/v1", "/v1/responses", "gpt-5"),
            ("a.openai.azure.com", AZURE, "d"),
            ("a.openai.azure.com/openai/v1", CHAT, "d"),
            ("a.openai.azure.com/openai/deployments/d", "/chat/completions?api-version=1", "d"),
            ("a.services.ai.azure.com", "/anthropic/v1/messages", "claude-opus-5"),
            ("a.services.ai.azure.com", "/models/chat/completions", "phi"),
            ("api.groq.com", "/openai/v1/chat/completions", "llama"),
            ("api.deepseek.com/anthropic", MESSAGES, "deepseek"),
            (GOOGLE, "/v1beta/openai/chat/completions", "gemini-3-pro"),
            (&format!("{GOOGLE}/v1beta/openai"), CHAT, "gemini-3-pro"),
            (&format!("{GOOGLE}/v1beta"), "/openai/chat/completions", "gemini-3-pro"),
            ("aiplatform.googleapis.com/v1/projects/p/locations/l", "/endpoints/openapi/chat/completions", "gemini-3"),
            ("aiplatform.googleapis.com", AT_VERTEX, "g"),
            ("aiplatform.googleapis.com", "/v1/projects/p/locations/l/endpoints/openapi/chat/completions", "gemini-3"),
            (BEDROCK, "/model/us.anthropic.claude-opus-5/invoke", "us.anthropic.claude-opus-5"),
            (BEDROCK, "/model/m/converse", "m"),
            (&format!("{BEDROCK}/openai/v1"), CHAT, "openai.gpt-oss"),
            (MANTLE, CHAT, "openai.gpt-oss"),
            (&format!("{MANTLE}/anthropic"), MESSAGES, "claude-opus-5"),
            ("llm.example.com", GEMINI, "g"),
        ] {
            assert_eq!(lands(url, path, model), "as sent", "{url} {path}");
        }
    }

    #[test]
    fn a_stored_response_is_asked_for_under_the_hosts_own_path() {
        for (provider, path, target) in [
            (Provider::Azure, "/v1/responses/r?stream=true", Some("/openai/v1/responses/r?stream=true")),
            (Provider::Azure, "/openai/responses/r?api-version=1", None),
            (Provider::OpenAi, "/openai/responses/r?api-version=1&stream=true", Some("/v1/responses/r?stream=true")),
            (Provider::OpenAi, "/openai/v1/responses/r", Some("/v1/responses/r")),
            (Provider::Compatible, "/openai/v1/responses/r", None),
        ] {
            let endpoint = Endpoint::of(&Headers::from_iter([(":method", "GET"), (":path", path)]));
            assert_eq!(Surface::new(Some(provider), None, None).remounted(&endpoint, None).as_deref(), target);
        }
    }

    #[test]
    fn any_other_call_gets_the_hosts_own_path() {
        let project = "/v1/projects/p/locations/l";
        let vertex = format!("aiplatform.googleapis.com{project}");
        let claude_at = |project: &str| format!("{project}/publishers/anthropic/models/claude@1:streamRawPredict");
        for (url, path, model, target) in [
            ("api.openai.com", AZURE, "gpt-5", CHAT),
            ("api.openai.com/v1", MESSAGES, "gpt-5", "/v1/responses"),
            ("a.openai.azure.com", CHAT, "d", "/openai/v1/chat/completions"),
            ("a.openai.azure.com/openai/v1", AZURE, "d", "/openai/v1/chat/completions"),
            ("a.openai.azure.com/openai", GEMINI, "d", "/openai/v1/chat/completions"),
            ("a.services.ai.azure.com", MESSAGES, "claude-opus-5", "/anthropic/v1/messages"),
            ("api.anthropic.com", "/model/c/invoke", "claude", MESSAGES),
            ("api.deepseek.com/anthropic", CHAT, "deepseek", "/anthropic/v1/messages"),
            ("api.groq.com/openai/v1", GEMINI, "llama", "/openai/v1/chat/completions"),
            (GOOGLE, AT_VERTEX, "g", GEMINI),
            (&format!("{GOOGLE}/v1"), CHAT, "g", "/v1/models/g:streamGenerateContent?alt=sse"),
            (&format!("{GOOGLE}/v1beta/openai"), MESSAGES, "g", "/v1beta/openai/chat/completions"),
            (&vertex, AT_VERTEX, "g", &AT_VERTEX.replace("own/locations/eu", "p/locations/l")),
            (&vertex, MESSAGES, "claude@1", &claude_at(project)),
            ("aiplatform.googleapis.com", AT_VERTEX, "claude@1", &claude_at("/v1/projects/own/locations/eu")),
            (
                BEDROCK,
                CHAT,
                "us.anthropic.claude-v1:0",
                "/model/us.anthropic.claude-v1%3A0/invoke-with-response-stream",
            ),
            (BEDROCK, MESSAGES, "arn:aws:profile/p", "/model/arn%3Aaws%3Aprofile%2Fp/invoke-with-response-stream"),
            (BEDROCK, CHAT, "qwen.qwen3", "/openai/v1/chat/completions"),
            (&format!("{BEDROCK}/openai/v1"), MESSAGES, "qwen.qwen3", "/openai/v1/chat/completions"),
            (MANTLE, MESSAGES, "claude-opus-5", "/anthropic/v1/messages"),
        ] {
            assert_eq!(lands(url, path, model), target, "{url} {path}");
        }
    }
}
