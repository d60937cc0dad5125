//! What a request's body says, and how it is rewritten in place.

use super::caps::Caps;
use super::conversation::ConversationFormat;
use super::effort::{Effort, MIN_THINKING_BUDGET};
use super::json::{BodyEdit, Place, Splice};
use super::links::Links;
use super::needs::Needs;
use super::prompt::Prompt;
use crate::protocol::cap_field::CapPlace;
use crate::protocol::request::savings::Savings;
use crate::protocol::tier::Service;

pub const MAX_MODEL_BYTES: usize = 512;

/// What a body says. It holds places in the body, and none of the prompt.
#[derive(Debug)]
pub struct Body {
    pub(in crate::protocol) is_form: bool,
    /// What goes before a new name for the model.
    pub model_prefix: String,
    pub length: usize,
    /// Once an `Endpoint` has read it, the one that the path names comes first.
    pub model: Option<String>,
    pub streams: bool,
    /// How many answers it asks for; the cap applies to each.
    pub choices: u64,
    pub prompt: Prompt,
    pub needs: Needs,
    /// It lets the provider answer with another model, which may have a cap of its own.
    pub names_other_models: bool,
    pub(in crate::protocol) has_stored_settings: bool,
    /// The provider goes on with it after the reply, and reports its usage only later.
    pub is_background: bool,
    pub service: Service,
    /// It marks a part of its prompt to be cached for an hour.
    pub caches_for_an_hour: bool,
    /// False if its API caches only what is marked, and it marks nothing.
    pub may_be_cached: bool,
    /// It carries reasoning that the gate has translated for it, which its own provider would refuse.
    pub has_seals: bool,
    pub links: Links,
    pub(in crate::protocol) tier_place: Option<Place>,
    /// With whether the caller has written one there.
    pub(in crate::protocol) priority_place: Option<(Place, bool)>,
    pub(in crate::protocol) model_places: Vec<Place>,
    /// Where a model could be added, if it has no such field.
    pub(in crate::protocol) new_model_place: Option<Place>,
    pub(in crate::protocol) caps: Caps,
    /// The API rejects a lower one.
    pub(in crate::protocol) least_cap: u64,
    pub(in crate::protocol) thinking_budget: Option<(Place, u64)>,
    /// Set if this is a Chat stream that will not report its usage unless asked.
    pub(in crate::protocol) usage_place: Option<Place>,
}

/// What to change in a body.
#[derive(Debug, Default)]
pub struct Changes<'a> {
    pub model: Option<&'a str>,
    pub cap: Option<u64>,
    pub cap_place: CapPlace,
    pub asks_for_usage: bool,
    pub service_tier: Option<&'a str>,
    pub priority: Option<i64>,
    /// Found in this same body.
    pub savings: Option<&'a Savings>,
}

impl Body {
    pub fn new(bytes: &[u8]) -> Body {
        Body {
            is_form: false,
            model_prefix: String::new(),
            length: bytes.len(),
            model: None,
            streams: false,
            choices: 1,
            prompt: Prompt::default(),
            needs: Needs::default(),
            names_other_models: false,
            has_stored_settings: false,
            is_background: false,
            service: Service::default(),
            caches_for_an_hour: false,
            may_be_cached: false,
            has_seals: false,
            links: Links::default(),
            tier_place: None,
            priority_place: None,
            model_places: Vec::new(),
            new_model_place: None,
            caps: Caps::default(),
            least_cap: 1,
            thinking_budget: None,
            usage_place: None,
        }
    }

    /// The most output that it allows for each choice: zero for embeddings.
    pub fn cap(&self) -> Option<u64> {
        self.caps.highest()
    }

    pub fn can_be_capped(&self) -> bool {
        self.caps.can_be_set()
    }

    /// Whether a cap holds there only in a field that the caller did not use.
    pub fn needs_cap_field(&self, place: CapPlace) -> bool {
        self.caps.needs_field(place)
    }

    pub fn has_priority(&self) -> bool {
        self.priority_place.as_ref().is_some_and(|(_, is_given)| *is_given)
    }

    pub fn omits_usage(&self) -> bool {
        self.usage_place.is_some()
    }

    /// The lowest cap with which the provider still accepts this request.
    pub fn lowest_cap(&self) -> u64 {
        self.thinking_budget.as_ref().map_or(self.least_cap, |_| MIN_THINKING_BUDGET + 1)
    }

    /// Whether a reply that a lower cap cuts short is still of use. Half of a JSON value or of a tool call is not.
    pub fn may_be_shortened(&self) -> bool {
        !(!self.can_be_capped() || self.needs.json || self.needs.tools || self.has_stored_settings)
    }

    /// For a call whose path names no model: a new model is then written even if the body had none.
    pub fn require_model(&mut self) {
        self.model_places.extend(self.new_model_place.take());
    }

    /// A second pass over the `bytes` that this body was read from.
    pub fn find_savings(
        &self,
        format: &ConversationFormat,
        bytes: &[u8],
        duplicates: bool,
        effort: Option<Effort>,
    ) -> Savings {
        let thinking_budget = self.thinking_budget.as_ref().map(|(_, budget)| *budget);
        Savings::find(format, bytes, duplicates, effort, thinking_budget).unwrap_or_default()
    }

    pub fn edit(&self, changes: &Changes) -> BodyEdit {
        let mut splices = Vec::new();
        if let Some(model) = changes.model {
            let name = if self.is_form {
                model.into()
            } else {
                serde_json::Value::from(format!("{}{model}", self.model_prefix)).to_string()
            };
            splices.extend(self.model_places.iter().map(|place| place.put(&name)));
        }
        if let Some(limit) = changes.cap {
            splices.extend(self.caps.splices(limit, changes.cap_place));
        }
        splices.extend(self.fit_thinking(changes));
        splices.extend(changes.savings.into_iter().flat_map(Savings::splices));
        if changes.asks_for_usage {
            splices.extend(self.usage_place.iter().map(|place| place.put(true)));
        }
        let tier = self.tier_place.as_ref().zip(changes.service_tier);
        splices.extend(tier.map(|(place, tier)| place.put(serde_json::Value::from(tier))));
        splices.extend(self.priority_place.as_ref().zip(changes.priority).map(|((place, _), it)| place.put(it)));
        BodyEdit::new(splices)
    }

    /// A budget that no longer fits is lowered to half the cap, which leaves room for the answer.
    fn fit_thinking(&self, changes: &Changes) -> Option<Splice> {
        let (place, stated) = self.thinking_budget.as_ref()?;
        let wanted = changes.savings.and_then(|savings| savings.thinking_budget).unwrap_or(*stated);
        let budget = changes.cap.filter(|cap| wanted >= *cap).map_or(wanted, |cap| (cap / 2).max(MIN_THINKING_BUDGET));
        (budget < *stated).then(|| place.put(budget))
    }
}
