//! A scenario as it is written. docs/drills.md gives each key's meaning and default.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use weirgate_config::values::{Amount, Count, List, Positive, Share, Span, Text, Wait, Weight};

use super::question::Question;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a scenario: a map with `length`, and `traffic` or `faults`")]
pub struct Document {
    description: Option<String>,
    length: Span,
    pub usual_load: Option<Share>,
    pub provider: Option<Provider>,
    traffic: Option<Vec<Flow>>,
    faults: Option<Vec<Fault>>,
    pub expect: Option<Expect>,
}

impl Document {
    /// On one line, and with nothing that could steer a terminal.
    pub fn description(&self) -> String {
        let text = self.description.as_deref().unwrap_or_default().replace(char::is_control, " ");
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn length(&self) -> Duration {
        self.length.0.into()
    }

    pub fn traffic(&self) -> &[Flow] {
        self.traffic.as_deref().unwrap_or_default()
    }

    pub fn faults(&self) -> &[Fault] {
        self.faults.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {first_output: 300ms, tokens_per_second: 100}")]
pub struct Provider {
    pub first_output: Option<Wait>,
    pub tokens_per_second: Option<Positive>,
    pub cache_per_slot: Option<Positive>,
    pub reads_per_slot: Option<Positive>,
    pub replica: Option<bool>,
    pub reports_cache: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {turns: 10, signed_thinking: true}")]
pub struct Agents {
    pub turns: Option<Positive>,
    pub system_tokens: Option<Positive>,
    pub turn_tokens: Option<Positive>,
    pub pause: Option<Wait>,
    pub tools: Option<bool>,
    pub signed_thinking: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "traffic, such as {class: background, load: 3}")]
pub struct Flow {
    pub load: Weight,
    pub name: Option<Text>,
    pub class: Option<Text>,
    pub tenant: Option<Text>,
    pub model: Option<Text>,
    pub workload: Option<Text>,
    pub app: Option<Text>,
    pub sensitivity: Option<Text>,
    pub headers: Option<BTreeMap<String, Text>>,
    pub from: Option<Wait>,
    pub until: Option<Span>,
    pub input_tokens: Option<Positive>,
    pub output_tokens: Option<Positive>,
    pub max_tokens: Option<Positive>,
    pub stream: Option<bool>,
    pub respond_async: Option<bool>,
    pub retries: Option<Count>,
    pub patience: Option<Span>,
    pub on_time: Option<Span>,
    pub overspends: Option<Weight>,
    pub questions: Option<Positive>,
    pub hosted_tools: Option<bool>,
    pub agents: Option<Agents>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a fault, such as {kind: error, from: 30s, until: 2m}")]
pub struct Fault {
    pub kind: FaultKind,
    pub pool: Option<Text>,
    pub from: Option<Wait>,
    pub until: Option<Span>,
    pub share: Option<Share>,
    pub capacity: Option<Share>,
    pub first_output: Option<Span>,
    pub status: Option<Count>,
    pub retry_after: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Throttle,
    Slow,
    Error,
    ErrorEvent,
    Reset,
    Silence,
    Stall,
    Cut,
    Underreport,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map such as {protected: [critical], useful: 95%}")]
pub struct Expect {
    pub protected: Option<List<Text>>,
    pub useful: Option<Share>,
    pub grace: Option<Wait>,
    pub max_delay: Option<Span>,
    pub max_retries: Option<Share>,
    pub never_rerouted: Option<List<Text>>,
    pub recovery: Option<Wait>,
    pub clear: Option<Share>,
    pub max_cost: Option<Amount>,
    pub exercised: Option<List<Question>>,
}
