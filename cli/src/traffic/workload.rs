//! Who calls, and what one call asks for.

use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::BYTES_PER_TOKEN;
use super::agent::Agent;
use super::conversation::{TOOLS, Turn};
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
    /// Set if it repeats any failure, unlike the SDKs: after this long, unless it is told a time.
    pub insists_after: Option<Duration>,
    pub agent: Option<Agent>,
    /// The header in which it names its conversation.
    pub session_header: Option<&'static str>,
    /// Its model's pools, each with its slots.
    pub pools: Vec<(usize, u32)>,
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
            insists_after: None,
            agent: None,
            session_header: None,
            pools: Vec::new(),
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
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
            turn: None,
            pace: None,
        }
    }

    pub fn tokens(&self) -> f64 {
        f64::from(self.input_tokens) + f64::from(self.output_tokens)
    }

    /// The pool at which a balancer would try it that knows only the pools' sizes.
    pub fn blind_pool(&self, earlier_tries: usize) -> usize {
        let slots: u64 = self.caller.pools.iter().map(|(_, slots)| u64::from(*slots)).sum();
        // Steps of the golden ratio spread neighbours evenly.
        let mut draw = ((self.id + earlier_tries as u64) as f64 * 0.618_033_988_749_895).fract() * slots as f64;
        let is_drawn = |(_, slots): &&(usize, u32)| {
            draw -= f64::from(*slots);
            draw < 0.0
        };
        self.caller.pools.iter().find(is_drawn).map_or(0, |(pool, _)| *pool)
    }

    /// As `Ask::prompt`.
    pub fn parts(&self) -> Vec<(u64, u32)> {
        self.turn.as_ref().map_or_else(|| vec![(self.seed() as u64, self.input_tokens)], Turn::parts)
    }

    pub fn signs_thinking(&self) -> bool {
        self.caller.agent.as_ref().is_some_and(|agent| agent.signs_thinking)
    }

    /// It tells the questions apart.
    fn seed(&self) -> i128 {
        self.question.map_or(-1 - i128::from(self.id), i128::from)
    }

    /// What it posts to `CHAT_PATH`.
    pub fn body(&self) -> String {
        if let Some(turn) = &self.turn {
            return self.body_of(&turn.to_json(self.caller.agent.as_ref().map(Agent::extras).unwrap_or_default()));
        }
        let bytes = self.input_tokens as usize * BYTES_PER_TOKEN;
        let prompt = format!("{} ", self.seed()) + &PROMPT_LINE.repeat(bytes.div_ceil(PROMPT_LINE.len()));
        let quoted = Value::from(&prompt[..bytes]).to_string();
        self.body_around(&quoted[1..quoted.len() - 1])
    }

    /// The same with a prompt that has no escapes, which is several times as quick to write and to read.
    /// An embedding's input starts with `place`, so that it can be found in a merged call.
    pub fn bare_body(&self, place: usize) -> String {
        let bytes = self.input_tokens as usize * BYTES_PER_TOKEN;
        let start = if self.caller.embeds { format!("{place} ") } else { format!("{} ", self.seed()) };
        let text = format!("{start}{}", "x".repeat(bytes.saturating_sub(start.len())));
        match self.turn {
            _ if self.caller.embeds => json!({"model": self.caller.model, "input": text}).to_string(),
            Some(_) => self.body(),
            None => self.body_around(&text[..bytes]),
        }
    }

    pub fn place_in(input: &str) -> usize {
        input.split_once(' ').and_then(|(place, _)| place.parse().ok()).expect("the filter keeps an input as it is")
    }

    fn body_around(&self, escaped_prompt: &str) -> String {
        self.body_of(&[r#"{"content":""#, escaped_prompt, r#"","role":"user"}"#].concat())
    }

    fn body_of(&self, messages: &str) -> String {
        let Caller { model, streams, max_tokens, uses_hosted_tools, agent, .. } = &*self.caller;
        let cap = max_tokens.map(|cap| format!(r#""max_completion_tokens":{cap},"#)).unwrap_or_default();
        let tools = if *uses_hosted_tools { r#""web_search_options":{},"# } else { "" };
        let own_tools = if agent.as_ref().is_some_and(|agent| agent.uses_tools) { TOOLS } else { "" };
        let effort = if self.signs_thinking() { r#""reasoning_effort":"medium","# } else { "" };
        let rest = format!(r#"],"model":{},"seed":{},"stream":{streams}}}"#, Value::from(model.as_str()), self.seed());
        ["{", &cap, tools, own_tools, effort, r#""messages":["#, messages, &rest].concat()
    }
}
