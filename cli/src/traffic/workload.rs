//! Who calls, and what one call asks for.

use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::BYTES_PER_TOKEN;
use super::pace::Pace;
use crate::seconds;

/// Makes a request's body about 2 KB.
pub(super) const USUAL_INPUT_TOKENS: u32 = 462;
pub const CHAT_PATH: &str = "/v1/chat/completions";
const PROMPT_LINE: &str = "Summarise the \"quarterly\" report, in brief.\n";

#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// What results call it.
    pub name: String,
    pub class: String,
    pub tenant: String,
    pub model: String,
    /// Beside those of its class and tenant. Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub streams: bool,
    /// It asks for embeddings, which only the simulator plays.
    pub embeds: bool,
    pub max_tokens: Option<u32>,
    /// It offers the model a tool that the provider runs.
    pub uses_hosted_tools: bool,
    /// It asks the `wait` route just before each call.
    pub asks_wait: bool,
    /// It hangs up after this long without output.
    pub patience: Option<Duration>,
    /// How often it repeats a call that failed, as the vendors' SDKs do.
    pub retries: u32,
    /// An answer whose first output comes later than this is of no use to it.
    pub on_time: Option<Duration>,
}

impl Caller {
    /// A patient caller that streams from the model `big`, and never retries.
    pub fn new(class: &str, tenant: &str) -> Self {
        Self {
            name: format!("{class}/{tenant}"),
            class: class.into(),
            tenant: tenant.into(),
            model: "big".into(),
            headers: Vec::new(),
            streams: true,
            embeds: false,
            max_tokens: None,
            uses_hosted_tools: false,
            asks_wait: false,
            patience: None,
            retries: 0,
            on_time: None,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.all_headers().find(|header| header.0 == name).map(|header| header.1)
    }

    pub fn path(&self) -> &'static str {
        if self.embeds { "/v1/embeddings" } else { CHAT_PATH }
    }

    pub fn accept_jobs(&mut self) {
        self.headers.push(("prefer".into(), "respond-async".into()));
    }

    pub fn accepts_jobs(&self) -> bool {
        self.headers.iter().any(|(name, value)| name == "prefer" && value.to_lowercase().contains("respond-async"))
    }

    /// The headers that say who it is and what it wants.
    pub fn all_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = [("x-weirgate-class", self.class.as_str()), ("x-weirgate-tenant", self.tenant.as_str())];
        own.into_iter().chain(self.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Call {
    pub id: u64,
    /// Since the start of the run.
    #[serde(serialize_with = "seconds::one")]
    pub at: Duration,
    #[serde(serialize_with = "by_name")]
    pub caller: Arc<Caller>,
    pub input_tokens: u32,
    pub output_tokens: u32,
    /// A caller's calls with the same number have the same body, if they are of one size. `None` is like no other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<u64>,
    /// As a trace recorded it. Only the simulator's provider follows it.
    #[serde(skip)]
    pub pace: Option<Pace>,
}

fn by_name<S: Serializer>(caller: &Arc<Caller>, out: S) -> Result<S::Ok, S::Error> {
    caller.name.serialize(out)
}

impl Call {
    /// With a prompt of the usual size, at the start of the run.
    pub fn new(caller: impl Into<Arc<Caller>>, output_tokens: u32) -> Self {
        let input_tokens = USUAL_INPUT_TOKENS;
        Self {
            id: 0,
            at: Duration::ZERO,
            caller: caller.into(),
            input_tokens,
            output_tokens,
            question: None,
            pace: None,
        }
    }

    pub fn tokens(&self) -> f64 {
        f64::from(self.input_tokens) + f64::from(self.output_tokens)
    }

    /// What it posts to `CHAT_PATH`.
    pub fn body(&self) -> String {
        let bytes = self.input_tokens as usize * BYTES_PER_TOKEN;
        let prompt = PROMPT_LINE.repeat(bytes.div_ceil(PROMPT_LINE.len()));
        let quoted = Value::from(&prompt[..bytes]).to_string();
        self.body_around(&quoted[1..quoted.len() - 1])
    }

    /// The same with a prompt that has no escapes, which is several times as quick to write and to read.
    /// An embedding's input starts with `place`, so that it can be found in a merged call.
    pub fn bare_body(&self, place: usize) -> String {
        let bytes = self.input_tokens as usize * BYTES_PER_TOKEN;
        if !self.caller.embeds {
            return self.body_around(&"x".repeat(bytes));
        }
        let start = format!("{place} ");
        let rest = "x".repeat(bytes.saturating_sub(start.len()));
        json!({"model": self.caller.model, "input": start + &rest}).to_string()
    }

    pub fn place_in(input: &str) -> usize {
        input.split_once(' ').and_then(|(place, _)| place.parse().ok()).expect("the filter keeps an input as it is")
    }

    fn body_around(&self, escaped_prompt: &str) -> String {
        let Caller { model, streams, max_tokens, uses_hosted_tools, .. } = &*self.caller;
        let cap = max_tokens.map(|cap| format!(r#""max_completion_tokens":{cap},"#)).unwrap_or_default();
        let tools = if *uses_hosted_tools { r#""web_search_options":{},"# } else { "" };
        // The prompts are all alike, so the seed tells the questions apart.
        let (model, seed) = (Value::from(model.as_str()), self.question.map_or(-1 - i128::from(self.id), i128::from));
        let rest = format!(r#"","role":"user"}}],"model":{model},"seed":{seed},"stream":{streams}}}"#);
        ["{", &cap, tools, r#""messages":[{"content":""#, escaped_prompt, &rest].concat()
    }
}
