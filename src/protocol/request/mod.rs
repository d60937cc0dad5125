//! Reads the few things that the gate needs from a request's body, and rewrites them in place.

mod caps;
mod form;
mod json;
mod needs;
mod prompt;
mod savings;
mod scan;
mod survey;
#[cfg(test)]
mod tests;
mod word;
mod wording;

use self::caps::Caps;
pub use self::json::{BodyEdit, each_field, each_item};
use self::json::{Place, Splice};
pub use self::needs::Needs;
pub use self::prompt::Prompt;
pub use self::savings::{Effort, Savings};
pub use self::wording::Wording;
use super::Api;
use super::provider::CapPlace;
use super::tier::Service;
use crate::headers::Headers;
use crate::refusal::Refusal;

/// Anthropic rejects a thinking budget below this, or one that is not below the cap.
const MIN_THINKING_BUDGET: u64 = 1024;
/// The Responses API rejects a lower cap.
const MIN_RESPONSES_CAP: u64 = 16;
const MAX_MODEL_BYTES: usize = 512;

/// What a body says. It holds places in the body, and none of the prompt.
#[derive(Debug)]
pub struct Body {
    pub api: Api,
    is_form: bool,
    /// What goes before a new name for the model.
    pub model_prefix: String,
    pub length: usize,
    pub model: Option<String>,
    pub streams: bool,
    /// How many answers it asks for; the cap applies to each.
    pub choices: u64,
    pub prompt: Prompt,
    pub needs: Needs,
    /// It lets the provider answer with another model, which may have a cap of its own.
    pub names_other_models: bool,
    has_stored_settings: bool,
    /// The provider goes on with it after the reply, and reports its usage only later.
    pub is_background: bool,
    pub service: Service,
    /// It marks a part of its prompt to be cached for an hour.
    pub caches_for_an_hour: bool,
    model_places: Vec<Place>,
    /// Where a model could be added, if it has no such field.
    new_model_place: Option<Place>,
    caps: Caps,
    thinking_budget: Option<(Place, u64)>,
    /// Set if this is a Chat stream that will not report its usage unless asked.
    usage_place: Option<Place>,
}

/// What to change in a body.
#[derive(Debug, Default)]
pub struct Changes<'a> {
    pub model: Option<&'a str>,
    pub cap: Option<u64>,
    pub cap_place: CapPlace,
    pub asks_for_usage: bool,
    /// Found in this same body.
    pub savings: Option<&'a Savings>,
}

impl Body {
    fn new(api: Api, bytes: &[u8]) -> Body {
        Body {
            api,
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
            model_places: Vec::new(),
            new_model_place: None,
            caps: Caps::default(),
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

    pub fn omits_usage(&self) -> bool {
        self.usage_place.is_some()
    }

    /// The lowest cap with which the provider still accepts this request.
    pub fn lowest_cap(&self) -> u64 {
        match (self.api, &self.thinking_budget) {
            (Api::Responses, _) => MIN_RESPONSES_CAP,
            (_, Some(_)) => MIN_THINKING_BUDGET + 1,
            _ => 1,
        }
    }

    /// Whether a reply that a lower cap cuts short is still of use. Half of a JSON value or of a tool call is not.
    pub fn may_be_shortened(&self) -> bool {
        !(!self.can_be_capped() || self.needs.json || self.needs.tools || self.has_stored_settings)
    }

    pub fn read(api: Api, bytes: &[u8]) -> Result<Body, Refusal> {
        scan::scan(api, bytes)
    }

    /// For `Api::Other`. What is neither a JSON object nor a form names no model.
    pub fn read_any(headers: &Headers, bytes: &[u8]) -> Result<Body, Refusal> {
        if let Some(boundary) = form::boundary(headers) {
            return form::read(boundary, bytes);
        }
        scan::scan(Api::Other, bytes).or_else(|refusal| {
            // A more lenient server could find a model where the gate cannot.
            let start = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
            let may_name_model = start.starts_with(b"{")
                && bytes.windows(7).any(|it| it.eq_ignore_ascii_case(b"\"model\"") || it.starts_with(b"\\u00"));
            let mut body =
                Body { caps: Caps { is_unlimited: true, ..Caps::default() }, ..Body::new(Api::Other, bytes) };
            body.prompt.add_long_media(bytes);
            if may_name_model { Err(refusal) } else { Ok(body) }
        })
    }

    /// For a call whose path names no model: a new model is then written even if the body had none.
    pub fn require_model(&mut self) {
        self.model_places.extend(self.new_model_place.take());
    }

    pub fn edit(&self, changes: &Changes) -> BodyEdit {
        let mut splices = Vec::new();
        if let Some(model) = changes.model {
            let prefix =
                if matches!(self.api, Api::Gemini | Api::GeminiEmbeddings) { "models/" } else { &self.model_prefix };
            let name = if self.is_form {
                model.into()
            } else {
                serde_json::Value::from(format!("{prefix}{model}")).to_string()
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
