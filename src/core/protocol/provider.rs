//! What differs between providers that speak the same API, in one table.

use serde::{Deserialize, Serialize};

use super::api::{Api, Protocol};
use super::cap_field::{CapField, CapPlace};
use super::cloud::Cloud;
use super::endpoint::Endpoint;
use super::quota::{Counting, OutputCounting};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    OpenAi,
    Azure,
    Anthropic,
    Gemini,
    Vertex,
    Bedrock,
    Vllm,
    Sglang,
    Compatible,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyHeader {
    Bearer,
    /// `api-key`, for OpenAI's APIs.
    Azure,
    /// That of the vendor whose API is called.
    AsApi,
}

pub struct Rules {
    /// `*` stands for any text.
    hosts: &'static [&'static str],
    pub key_header: KeyHeader,
    cap: CapPlace,
    /// It bills a call by its service tier.
    has_tiers: bool,
}

const OLD: CapPlace = CapPlace { field: CapField::MaxTokens, is_only: false };
const ONLY_OLD: CapPlace = CapPlace { field: CapField::MaxTokens, is_only: true };
const NEW: CapPlace = CapPlace { field: CapField::MaxCompletionTokens, is_only: false };

const COMPATIBLE_HOSTS: &[&str] = &[
    "api.cerebras.ai",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.fireworks.ai",
    "api.groq.com",
    "api.mistral.ai",
    "api.together.xyz",
    "api.x.ai",
    "api.z.ai",
    "ollama.com",
    "openrouter.ai",
];
const AZURE_HOSTS: &[&str] = &["*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"];
const OLLAMA_PORT: u16 = 11434;

const fn rules(hosts: &'static [&'static str], key_header: KeyHeader, cap: CapPlace, has_tiers: bool) -> Rules {
    Rules { hosts, key_header, cap, has_tiers }
}

/// In the order of `Provider`.
#[rustfmt::skip]
const TABLE: [(Provider, Rules); 9] = [
    (Provider::OpenAi, rules(&["api.openai.com", "*.api.openai.com"], KeyHeader::Bearer, NEW, true)),
    (Provider::Azure, rules(AZURE_HOSTS, KeyHeader::Azure, NEW, true)),
    (Provider::Anthropic, rules(&["api.anthropic.com"], KeyHeader::AsApi, OLD, true)),
    (Provider::Gemini, rules(&["generativelanguage.googleapis.com"], KeyHeader::AsApi, OLD, true)),
    (Provider::Vertex, rules(&["*aiplatform.googleapis.com"], KeyHeader::AsApi, OLD, true)),
    (Provider::Bedrock, rules(&["bedrock-runtime.*.amazonaws.com", "bedrock-mantle.*.api.aws"], KeyHeader::Bearer, NEW, true)),
    (Provider::Vllm, rules(&[], KeyHeader::Bearer, OLD, false)),
    (Provider::Sglang, rules(&[], KeyHeader::Bearer, OLD, false)),
    (Provider::Compatible, rules(COMPATIBLE_HOSTS, KeyHeader::AsApi, ONLY_OLD, true)),
];
/// For a server of which nothing is known: nearly all read `max_tokens`, and a caller knows its own best.
const UNKNOWN: Rules = rules(&[], KeyHeader::AsApi, OLD, true);

/// Nearly every model takes a cap up to the first. OpenAI's reasoning models and Gemini's take the second, and need it.
const USUAL_CAP: u64 = 16_384;
const REASONING_CAP: u64 = 65_535;
/// Bedrock counts each token that Claude writes at least so many times.
const CLAUDE_BURNDOWN: u8 = 5;

/// What a provider counts against a limit on tokens. An unknown one that speaks Messages is taken to follow Anthropic.
pub fn counting(provider: Option<Provider>, api: &Api, model: &str) -> Counting {
    use {OutputCounting::*, Provider::*};
    let is_messages = api.protocol == Some(Protocol::Messages);
    let (has_free_reads, output) = match provider {
        Some(Bedrock) if model.contains("claude") => (true, Times(CLAUDE_BURNDOWN)),
        Some(Bedrock) => (true, Times(1)),
        Some(Anthropic) => (true, Written),
        Some(Azure | Vertex) | None if is_messages => (true, Written),
        Some(OpenAi | Azure) => (false, Cap),
        Some(Gemini) => (false, Free),
        Some(Vertex | Vllm | Sglang | Compatible) | None => (false, Written),
    };
    Counting { has_free_reads, output }
}

impl Provider {
    /// Whether it serves so many others that this gate's load neither fills its cache nor slows its reading.
    pub fn is_hosted(self) -> bool {
        !matches!(self, Self::Vllm | Self::Sglang | Self::Compatible)
    }

    pub fn has_tiers(self) -> bool {
        TABLE[self as usize].1.has_tiers
    }

    /// The provider that is known to live at this URL.
    pub fn at(url: &http::Uri) -> Option<Provider> {
        let host = url.host()?.to_ascii_lowercase();
        let matches = |pattern: &&str| match pattern.split_once('*') {
            Some((start, end)) => host.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => host == *pattern,
        };
        let listed = TABLE.iter().find(|(_, rules)| rules.hosts.iter().any(matches)).map(|(provider, _)| *provider);
        listed.or((url.port_u16() == Some(OLLAMA_PORT)).then_some(Provider::Compatible))
    }
}

impl Rules {
    /// With no provider, a caller that speaks as to Azure is taken to be right.
    pub fn of(provider: Option<Provider>, endpoint: &Endpoint) -> &'static Rules {
        let provider = provider.or((endpoint.cloud == Some(Cloud::Azure)).then_some(Provider::Azure));
        provider.map_or(&UNKNOWN, |provider| &TABLE[provider as usize].1)
    }

    /// OpenAI's own models reject `max_tokens` if they reason, whichever proxy stands before them.
    /// A cap that the gate has lowered is its own promise, so it does not stay where a server might ignore it.
    pub fn cap_place(&self, model: &str, is_lowered: bool) -> CapPlace {
        match self.cap {
            _ if openai_generation(model).is_some() => NEW,
            OLD if is_lowered => ONLY_OLD,
            usual => usual,
        }
    }
}

/// 4 for `gpt-4o`, and 5 for the models from `o1` on that reason.
fn openai_generation(model: &str) -> Option<u32> {
    let name = model.rsplit('/').next()?;
    let digit = |rest: &str| rest.chars().next()?.to_digit(10);
    name.strip_prefix("gpt-").and_then(digit).or_else(|| name.strip_prefix('o').and_then(digit).map(|_| 5))
}

/// The highest cap that the gate adds by itself, when the policy does not give the model's `context`.
pub fn highest_added_cap(model: &str) -> u64 {
    if openai_generation(model) >= Some(5) || model.contains("gemini-") { REASONING_CAP } else { USUAL_CAP }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::Headers;

    #[test]
    fn a_well_known_host_implies_its_provider() {
        for (url, provider) in [
            ("https://api.openai.com/v1", Some(Provider::OpenAi)),
            ("https://East.openai.azure.com", Some(Provider::Azure)),
            ("https://europe-west4-aiplatform.googleapis.com", Some(Provider::Vertex)),
            ("https://bedrock-runtime.us-east-1.amazonaws.com", Some(Provider::Bedrock)),
            ("https://api.groq.com/openai/v1", Some(Provider::Compatible)),
            ("http://127.0.0.1:11434", Some(Provider::Compatible)),
            ("https://api.openai.com.example.com", None),
            ("http://127.0.0.1:8000", None),
        ] {
            assert_eq!(Provider::at(&url.parse().unwrap()), provider, "{url}");
        }
        assert!(TABLE.iter().enumerate().all(|(at, (provider, _))| *provider as usize == at));
    }

    #[test]
    fn the_cap_goes_where_the_server_reads_it() {
        let (plain, azure) = ("/v1/chat/completions", "/openai/deployments/prod/chat/completions");
        for (provider, path, model, place) in [
            (None, plain, "deepseek-chat", OLD),
            (None, plain, "olmo-2", OLD),
            (None, plain, "gpt-oss-120b", OLD),
            (None, plain, "o3-mini", NEW),
            (None, plain, "openai/gpt-5", NEW),
            (None, azure, "prod", NEW),
            (Some(Provider::OpenAi), plain, "ft:custom", NEW),
            (Some(Provider::Compatible), plain, "mistral-large", ONLY_OLD),
        ] {
            let endpoint = Endpoint::of(&Headers::from_iter([(":method", "POST"), (":path", path)]));
            assert_eq!(Rules::of(provider, &endpoint).cap_place(model, false), place, "{provider:?} {model}");
        }
    }
}
