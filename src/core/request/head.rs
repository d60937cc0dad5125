//! A request whose body has not been read.

use super::history::History;
use crate::policy::{Mode, Policy};
use crate::protocol::Endpoint;
use crate::routing::{Caller, Profile, classify};
use crate::{Headers, Refusal};

/// Starts the path of each route that the filter answers itself.
pub const OWN_ROUTES: &str = "/weirgate/v1/";

pub struct Head {
    pub headers: Headers,
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub history: History,
    /// `None` while a rule may still match on the model.
    pub profile: Option<Profile>,
    /// Why it would be refused, while that is put off.
    pub objection: Option<Refusal>,
}

impl Head {
    pub fn is_for_gate(&self) -> bool {
        self.endpoint.path.starts_with(OWN_ROUTES)
    }

    pub fn method(&self) -> &str {
        self.headers.text(":method").unwrap_or_default()
    }

    pub fn declared_length(&self) -> Option<u64> {
        self.headers.text("content-length")?.parse().ok()
    }

    pub fn may_have_body(&self) -> bool {
        let only_asks = matches!(self.method(), "GET" | "HEAD" | "OPTIONS" | "DELETE");
        self.declared_length().map_or(!only_asks, |length| length > 0)
    }

    pub fn asks_for_models(&self) -> bool {
        self.method() == "GET" && self.endpoint.api.is_none() && self.endpoint.model_list().is_some()
    }

    pub fn classify(&self, policy: &Policy, model: Option<&str>) -> Result<Profile, Refusal> {
        if !model.is_none_or(classify::is_plain_text) {
            return Err(Refusal::invalid("The model's name must be short, and on one line."));
        }
        classify::classify(policy, &self.caller, &self.headers, &self.endpoint, model, self.history.arrived_unix_ms)
    }

    pub fn is_observed(&self, policy: &Policy) -> bool {
        let is_observed = |profile: &Profile| policy.classes[profile.class].terms.is_observed;
        self.profile.as_ref().map_or(policy.mode == Mode::Observe, is_observed)
    }

    /// Whether it must pass even if it is denied or cannot be read. One class cannot ask for that, or a caller could
    /// choose it to escape the rest of the policy.
    pub fn always_passes(&self, policy: &Policy) -> bool {
        policy.mode == Mode::Observe && self.is_observed(policy)
    }
}
