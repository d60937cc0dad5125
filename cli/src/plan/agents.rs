//! The agents that a scenario describes.

use std::time::Duration;

use anyhow::{Result, ensure};
use weirgate_config::values::Positive;

use super::scale::Scale;
use crate::scenario::{Agents, Flow};
use crate::trace::MAX_TOKENS;
use crate::traffic::Agent;

const MAX_TURNS: u32 = 1000;
const USUAL_PAUSE: Duration = Duration::from_secs(3);

pub fn is_for_agents(class: &str) -> bool {
    class.to_lowercase().contains("agent")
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
