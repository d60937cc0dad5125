//! The capability matrix: whether a fallback may stand in for a request's model.

use std::fmt;

use super::classify::Profile;
use crate::policy::{Fallback, Feature, Policy, Pool};
use crate::protocol::request::{Body, Needs};
use crate::protocol::{Api, Cloud, Endpoint, Protocol};
use crate::{Reason, Refusal};

/// What a request asks of any model that serves it. The default is a short text, in any protocol.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uses {
    api: Option<&'static Api>,
    cloud: Option<Cloud>,
    needs: Needs,
    prompt: u64,
    cap: Option<u64>,
}

impl Uses {
    pub fn of(endpoint: &Endpoint, body: &Body) -> Uses {
        Uses {
            api: endpoint.api,
            cloud: endpoint.cloud,
            needs: body.needs,
            prompt: body.prompt.tokens(),
            cap: body.cap(),
        }
    }

    /// For a model that may have made the request's state.
    pub fn without_state(self) -> Uses {
        Uses { needs: Needs { server_state: false, ..self.needs }, ..self }
    }

    fn protocols(&self) -> impl Iterator<Item = Protocol> {
        let api = self.api.and_then(|api| api.protocol);
        let cloud = self.cloud.and_then(|cloud| match cloud {
            Cloud::Azure => Some(Protocol::Azure),
            Cloud::Vertex => Some(Protocol::Vertex),
            Cloud::Bedrock => None,
        });
        api.into_iter().chain(cloud)
    }

    fn features(&self) -> impl Iterator<Item = Feature> {
        let needs = self.needs;
        [
            (needs.tools, Feature::Tools),
            (needs.hosted_tools, Feature::HostedTools),
            (needs.json, Feature::JsonSchema),
            (needs.images, Feature::Images),
            (needs.audio, Feature::Audio),
            (needs.files, Feature::Files),
        ]
        .into_iter()
        .filter_map(|(is_used, feature)| is_used.then_some(feature))
    }
}

/// Why a fallback may not be used. It prints as the rest of a sentence that starts with the model's name.
#[derive(Debug)]
pub enum Unfit {
    Workload,
    Sensitivity(String),
    ServerState,
    Protocol(Protocol),
    /// Nothing says that it speaks an API which has no name in the policy.
    OtherApi,
    Feature(Feature),
    Context {
        needed: u64,
        context: u64,
    },
    /// Its price or its pool's token rate is beyond what the request is allowed, or it cannot be translated.
    Allowance(Refusal),
}

impl fmt::Display for Unfit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let word = |value: serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        match self {
            Self::Workload => write!(out, "is not approved for this workload"),
            Self::Sensitivity(label) => write!(out, "is not trusted with `{label}` data"),
            Self::ServerState => write!(out, "lacks the server-side state that the request refers to"),
            Self::Protocol(protocol) => {
                write!(out, "does not speak the protocol `{}`", word(serde_json::json!(protocol)))
            }
            Self::OtherApi => write!(out, "is not known to serve this path"),
            Self::Feature(feature) => {
                write!(
                    out,
                    "does not support `{}`, which its `supports` does not list",
                    word(serde_json::json!(feature))
                )
            }
            Self::Context { needed, context } => {
                write!(out, "has a context of {context} tokens, and the request needs about {needed}")
            }
            Self::Allowance(refusal) if refusal.reason == Reason::TranslationUnsupported => {
                let cause = refusal.message.split_once(", because ").map_or("", |(_, cause)| cause);
                write!(out, "cannot be sent it, because {}", cause.trim_end_matches('.'))
            }
            Self::Allowance(refusal) => write!(out, "would refuse it as `{}`", refusal.reason.name()),
        }
    }
}

/// The first of the request's sensitivities that the pool may not receive.
pub fn untrusted<'a>(pool: &Pool, profile: &'a Profile) -> Option<&'a String> {
    profile.sensitivities.iter().find(|label| !pool.trusted_for.contains(label))
}

/// Everything but the allowance, which depends on the ledger.
pub fn check(policy: &Policy, fallback: &Fallback, profile: &Profile, uses: &Uses) -> Result<(), Unfit> {
    let model = &policy.models[fallback.to];
    let abilities = &model.abilities;
    let cap = uses.cap.into_iter().chain(policy.classes[profile.class].max_output_tokens).min();
    let needed = uses.prompt + cap.unwrap_or(0);
    let objection = (!fallback.workloads.include(profile.workload.as_deref()))
        .then_some(Unfit::Workload)
        .or_else(|| {
            model.pools().map(|pool| untrusted(&policy.pools[pool], profile)).min()?.cloned().map(Unfit::Sensitivity)
        })
        .or(uses.needs.server_state.then_some(Unfit::ServerState))
        .or(uses.api.filter(|api| api.is_general()).map(|_| Unfit::OtherApi))
        .or_else(|| uses.protocols().find(|protocol| !abilities.speaks(*protocol)).map(Unfit::Protocol))
        .or_else(|| uses.features().find(|feature| !abilities.supports.contains(feature)).map(Unfit::Feature))
        .or_else(|| {
            abilities.context.filter(|context| needed > *context).map(|context| Unfit::Context { needed, context })
        });
    objection.map_or(Ok(()), Err)
}
