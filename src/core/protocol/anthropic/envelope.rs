//! Where each of Claude's hosts wants a call's model, version and betas.

use std::collections::BTreeSet;

use weirgate_translate::{Dropped, Envelope, Json};

use crate::protocol::cloud::Cloud;
use crate::{Headers, Id};

/// In which a translated request is written.
pub const VERSION: &str = "2026-10-21";
/// Only this version has another name at each cloud.
const FIRST_VERSION: [&str; 3] = ["2023-06-01", "vertex-2023-10-16", "bedrock-2023-05-31"];

/// Clients ask for about ten.
const MAX_BETAS: usize = 128;

/// The version of the API that a request is written in, and the betas that it asks for.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    pub version: Option<String>,
    pub betas: Vec<String>,
}

impl Dialect {
    pub fn in_headers(headers: &Headers) -> Dialect {
        let lists = headers.all("anthropic-beta").filter_map(|list| str::from_utf8(list).ok());
        let betas = lists.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
        Dialect { version: headers.text("anthropic-version").map(String::from), betas }
    }

    /// Takes what a cloud's client has put in the body.
    pub fn take_from(mut self, body: &mut Envelope) -> Dialect {
        let version = body.take("anthropic_version").and_then(Json::word).map(String::from).or(self.version);
        self.version = version.filter(|it| is_name(it) && !FIRST_VERSION.contains(&&**it));
        let betas = body.take("anthropic_beta").and_then(Json::items).unwrap_or_default();
        self.betas.extend(betas.into_iter().filter_map(Json::word).map(String::from));
        let mut seen = BTreeSet::new();
        self.betas.truncate(MAX_BETAS);
        self.betas.retain(|name| is_name(name) && seen.insert(Id::of(name)));
        self
    }

    /// Anthropic's newer versions take its key as a bearer's.
    pub fn key_header(&self) -> &'static str {
        if self.version.is_some() { "authorization" } else { "x-api-key" }
    }

    /// Fills in the body, and returns the headers.
    pub fn wrap<'a>(
        &'a self,
        body: &mut Envelope<'a>,
        cloud: Option<Cloud>,
        (model, streams): (&'a str, bool),
        dropped: &mut Dropped,
    ) -> Vec<(&'static str, String)> {
        let version = |first: usize| self.version.as_deref().unwrap_or(FIRST_VERSION[first]);
        let mut headers = Vec::new();
        body.set("model", cloud.is_none().then_some(model));
        body.set("stream", (streams && cloud != Some(Cloud::Bedrock)).then_some(true));
        // The clouds have their own tiers, which the policy chooses.
        dropped.note_if(cloud.is_some() && body.take("service_tier").is_some(), "service_tier");
        match cloud {
            Some(Cloud::Bedrock) => {
                body.set("anthropic_version", version(2));
                body.set_list("anthropic_beta", &self.betas);
                body.move_cache_mark();
                return headers;
            }
            Some(_) => body.set("anthropic_version", version(1)),
            None => headers.push(("anthropic-version", version(0).into())),
        }
        headers.extend((!self.betas.is_empty()).then(|| ("anthropic-beta", self.betas.join(","))));
        headers
    }
}

/// It may be written into a header.
fn is_name(word: &str) -> bool {
    (1..=128).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
