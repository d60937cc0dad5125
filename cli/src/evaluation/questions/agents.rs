//! Did agents finish their tasks, and how much of their prompts did the providers have cached?

use std::collections::HashMap;

use super::shares::{FEWEST_CALLS, falls_short};
use crate::evaluation::evidence::{Case, Evidence, Party};
use crate::evaluation::verdict::Verdict;
use crate::humanize::{per_cent, time};
use crate::plan::{Plan, is_for_agents};
use crate::scenario::Question;
use crate::traffic::{AgentScore, Caller};

/// `None` if there are no agents.
pub fn judge(seen: &Evidence, twin: &Evidence) -> Option<Verdict> {
    seen.parties.iter().find(|party| party.caller.agent.is_some())?;
    let (expect, incident) = (&seen.plan.expect, seen.plan.incident());
    let window = incident.start + expect.grace..incident.end;
    let [ours, theirs] = [seen, twin].map(|run| run.record.agent_score(&window, |_| true));
    let protected = seen.among(&expect.protected);
    let keeps = |it: AgentScore| !falls_short(it.finished, it.finished + it.dropped, expect.useful);
    // A class that is meant for agents must at least keep the tasks that would finish with no gate.
    let is_owed = |caller: &Caller| {
        protected.iter().any(|party| party.caller.name == caller.name) || is_for_agents(&caller.class) && keeps(theirs)
    };
    let are_dropped = !keeps(seen.record.agent_score(&window, is_owed));
    let switched: usize = seen.parties.iter().map(|party| switches(seen.plan, party)).sum();

    let tell = |AgentScore { finished, dropped, cached, .. }| {
        format!("{finished} finished and {dropped} given up, with {} of the prompts cached", per_cent(cached))
    };
    let mut answer = format!("Tasks: {}. First come, first served: {}.", tell(ours), tell(theirs));
    answer += &format!(" The longest wait of a new conversation: {}.", time(ours.longest_first_wait));
    if !keeps(ours) {
        answer += " Agents need a long `max_wait` in a surge, and a second pool for their model in an outage.";
    }
    if switched > 0 {
        answer += &format!(" {switched} turns took signed thinking to another model.");
    }
    let seconds = (window.end - window.start).as_secs_f64();
    let figures = [("", ours), ("twin_", theirs)].into_iter().flat_map(|(side, score)| {
        let AgentScore { turns, finished, dropped, cached, longest_first_wait } = score;
        let counts = [("finished", finished as f64), ("dropped", dropped as f64), ("cached", cached)];
        let times =
            [("turns_per_second", turns as f64 / seconds), ("longest_first_wait", longest_first_wait.as_secs_f64())];
        counts.into_iter().chain(times).map(move |(name, figure)| (format!("{side}{name}"), figure))
    });
    let verdict = Verdict::new(Question::Agents, ours.finished > 0 && keeps(ours), are_dropped || switched > 0, answer);
    Some(verdict.unless_too_few(ours.turns < FEWEST_CALLS).with(figures))
}

/// The turns that went untranslated to another model than the one that had signed their thinking.
fn switches(plan: &Plan, party: &Party) -> usize {
    let mut signers = HashMap::new();
    let is_switch = |case: &&Case| {
        let Some((turn, attempt)) = case.call.turn.as_ref().zip(case.attempts.last()) else { return false };
        let model = party.entitlements().flat_map(|own| &own.fallbacks).find(|to| to.took(attempt)).map(|to| &to.name);
        case.is_whole()
            && !plan.translating.contains(&attempt.pool)
            && *signers.entry(turn.conversation).or_insert(model) != model
    };
    party.cases.iter().filter(|case| case.call.signs_thinking()).filter(is_switch).count()
}
