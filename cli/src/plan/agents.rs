//! The agents that a scenario describes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use weirgate_config::values::Positive;
use weirgate_core::Headers;
use weirgate_core::policy::Policy;
use weirgate_core::protocol::{Endpoint, Way};
use weirgate_core::translate::{Family, Model};

use super::scale::Scale;
use crate::scenario::{Agents, Flow};
use crate::trace::MAX_TOKENS;
use crate::traffic::Agent;

const MAX_TURNS: u32 = 1000;
const USUAL_PAUSE: Duration = Duration::from_secs(3);

pub fn is_for_agents(class: &str) -> bool {
    class.to_lowercase().contains("agent")
}

/// Simulated agents speak Chat, but real ones get signed thinking in their vendor's own protocol. These are the pools
/// for which their turns would be translated, and so go without it.
pub fn pools_that_translate(policy: &Policy, model: &str) -> BTreeSet<usize> {
    let path = match Model::named(model).family {
        Family::Claude => "/v1/messages",
        Family::Gpt => "/v1/responses",
        Family::Gemini => "/v1beta/models/any:generateContent",
        Family::Other => "/v1/chat/completions",
    };
    let endpoint = Endpoint::of(&Headers::from_iter([(":method", "POST"), (":path", path)]));
    let translating = policy.models.iter().flat_map(|model| {
        model.deployments.iter().filter(|it| {
            let served = || Model::named(it.upstream_name.as_deref().unwrap_or_default()).or_named(model.name.as_str());
            matches!(policy.pools[it.pool].surface.way(&endpoint, served), Way::Translated(_))
        })
    });
    translating.map(|it| it.pool.into()).collect()
}

pub fn agent(flow: &Flow, written: &Agents, median_answer: f64, scale: &Scale) -> Result<Agent> {
    ensure!(flow.questions.is_none(), "an agent never repeats a question; remove `questions`");
    ensure!(flow.respond_async != Some(true), "an agent waits for each answer; remove `respond_async`");
    ensure!(flow.stream != Some(false), "an agent streams; remove `stream`");
    let count = |written: &Option<Positive>, usual| written.as_ref().map_or(usual, |count| count.0);
    let opening = count(&flow.input_tokens, 6000);
    let agent = Agent {
        turns: count(&written.turns, 10),
        system_prompt: count(&written.system_tokens, 2000),
        opening: opening.div_ceil(2)..=opening.saturating_add(opening / 2),
        added: count(&written.turn_tokens, 600),
        median_answer,
        pause: scale.instant(written.pause.as_ref().map_or(USUAL_PAUSE, |pause| pause.0.into())),
        uses_tools: written.tools.unwrap_or(true),
        signs_thinking: written.signed_thinking.unwrap_or(false),
        until: Duration::MAX,
    };
    ensure!(agent.turns <= MAX_TURNS, "`turns` may be at most {MAX_TURNS}");
    ensure!(
        agent.mean_input() <= f64::from(MAX_TOKENS / 2),
        "a prompt would pass {MAX_TOKENS} tokens; lower the sizes"
    );
    Ok(agent)
}
