//! The service that a request asks for or a reply reports, where that changes the price.

use crate::Headers;

const HEADERS: [&str; 3] =
    ["x-amzn-bedrock-service-tier", "x-gemini-service-tier", "x-vertex-ai-llm-shared-request-type"];

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Tier {
    Flex,
    Standard,
    Priority,
    Fast,
}

/// Anthropic names a tier and a speed apart. Each is `None` while nothing has said.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Service {
    tier: Option<Tier>,
    is_fast: Option<bool>,
}

impl Service {
    pub fn in_headers(headers: &Headers) -> Service {
        let mut service = Service::default();
        HEADERS.iter().filter_map(|name| headers.get(name)).for_each(|name| service.note_tier(name));
        service
    }

    pub fn note_tier(&mut self, name: &[u8]) {
        let name = name.to_ascii_lowercase().into_iter().filter(|byte| *byte != b'_').collect::<Vec<_>>();
        self.tier = match name.strip_prefix(b"ondemand").unwrap_or(&name) {
            b"flex" | b"offpeak" => Some(Tier::Flex),
            // At OpenAI, `fast` is another name for it.
            b"priority" | b"fast" => Some(Tier::Priority),
            b"ultrafast" => Some(Tier::Fast),
            b"auto" | b"unspecified" => self.tier,
            _ => Some(Tier::Standard),
        };
    }

    pub fn note_speed(&mut self, name: &[u8]) {
        self.is_fast = Some(name.eq_ignore_ascii_case(b"fast"));
    }

    /// What `self` leaves open is as in `other`.
    pub fn or(self, other: Service) -> Service {
        Service { tier: self.tier.or(other.tier), is_fast: self.is_fast.or(other.is_fast) }
    }

    /// For what a request asks: a cheaper tier counts only once a reply reports it.
    pub fn at_worst(self) -> Service {
        Service { tier: self.tier.filter(|tier| *tier != Tier::Flex), ..self }
    }

    pub fn tier(self) -> Tier {
        if self.is_fast == Some(true) { Tier::Fast } else { self.tier.unwrap_or(Tier::Standard) }
    }
}
