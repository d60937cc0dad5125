//! The benchmark's five incidents with agents, and the drills with agents, on the fake clock.

use std::collections::BTreeMap;

use clap::Parser;
use weirgate_cli::evaluation::{Finding, Verdict};
use weirgate_cli::plan::{Plan, Staging};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::scenario::{Question, Scenario};
use weirgate_cli::simulate::{USUAL_START, simulate};

use crate::agent_incident::{Incident, Run, Score, Setting};
use crate::support::{Folder, as_drilled};

/// Turns a second and chat on time, as means of three seeds.
fn play(incident: Incident, flags: &str) -> (f64, f64) {
    let setting = Setting::parse_from(["agents"].into_iter().chain(flags.split_whitespace()));
    let runs = [1, 2, 3].map(|seed| Run { incident, setting, seed });
    let scores = runs.map(|run| run.score(&run.simulate().unwrap()));
    assert!(scores.iter().all(|it| it.throttled < 0.01 && it.agents.finished > 0), "{incident:?}: {scores:.2?}");
    let mean = |figure: fn(&Score) -> f64| scores.iter().map(figure).sum::<f64>() / 3.0;
    (mean(|score| score.turns_a_second), mean(|score| score.chat_on_time))
}

fn reaches(flags: &str, floors: &[(Incident, f64)]) {
    for &(incident, floor) in floors {
        let (turns, on_time) = play(incident, flags);
        assert!(turns >= floor && on_time >= 0.97, "{incident:?}: {turns:.1} turns a second, {on_time:.3} on time");
    }
}

#[test]
fn one_policy_meets_all_five() {
    use Incident::*;
    reaches("", &[(Replicas, 34.0), (Thrash, 39.0), (Tight, 30.0), (Loss, 30.0), (Accounts, 7.5)]);
}

#[test]
fn first_output_times_stand_in_for_cached_tokens() {
    reaches("--unreported", &[(Incident::Thrash, 35.0), (Incident::Tight, 26.0)]);
}

#[test]
fn and_with_longer_prompts_and_pauses() {
    reaches("--prompts 2 --pause 1s --length 80s", &[(Incident::Tight, 16.0)]);
}

/// Conversations that start together outgrow the caches together, and in `thrash` new ones wait past their hold.
#[test]
fn and_with_longer_tasks() {
    use Incident::*;
    reaches("--turns 20 --length 80s", &[(Thrash, 32.0), (Tight, 22.5), (Loss, 24.0)]);
}

fn verdicts(policy: &str, model: Option<&str>, scenario: &str) -> Vec<Verdict> {
    let (policy, scenario) =
        (PolicyFile::parse(policy.as_bytes()).unwrap(), Scenario::find(scenario.as_ref()).unwrap());
    let staging = Staging { model: model.map(String::from), ..as_drilled(1) };
    simulate(&Plan::new(&policy, &scenario, &staging).unwrap(), USUAL_START).unwrap().verdicts
}

fn verdict(pools: &str, agents: &str, scenario: &str) -> (Finding, BTreeMap<String, f64>) {
    let policy = format!(
        "version: 1\npools: {{a: {{max_active: 8}}, b: {{max_active: 8}}}}
models: {{big: {{pools: [{pools}]}}, small: {{pool: b, supports: [tools]}}}}
classes: {{interactive: {{reserve: 15%}}, agents: {{priority: 2, retry: {{}}, {agents}}}}}"
    );
    let verdict = verdicts(&policy, Some("big"), scenario).pop().unwrap();
    (verdict.finding, verdict.figures)
}

#[test]
fn the_drills_fail_a_policy_that_drops_agents() {
    let patient = "deadline: 10m, max_wait: 5m";
    assert_eq!(verdict("a, b", patient, "lost-deployment").0, Finding::Passed);
    assert_eq!(verdict("a", "fallback: [{from: big, to: small}]", "lost-deployment").0, Finding::Failed);
    assert_eq!(verdict("a, b", "max_wait: 400ms", "agent-surge").0, Finding::Failed);
    let (finding, figures) = verdict("a, b", patient, "agent-surge");
    assert!(finding == Finding::Passed && figures["cached"] > 0.7 && figures["twin_cached"] < 0.5, "{figures:?}");
    assert!(figures["finished"] > 2.0 * figures["twin_finished"], "{figures:?}");
}

#[test]
fn signed_thinking_may_go_only_to_a_fallback_that_is_translated() {
    for (provider, finding) in [("openai", Finding::Passed), ("anthropic", Finding::Failed)] {
        let policy = format!(
            "version: 1
pools: {{a: {{max_active: 16, provider: anthropic}}, b: {{max_active: 16, provider: {provider}, credential: {{env: KEY}}}}}}
models: {{'claude-*': {{pool: a}}, other: {{pool: b, supports: [tools]}}}}
classes: {{interactive: {{retry: {{}}, fallback: [{{from: 'claude-*', to: other}}]}}}}"
        );
        assert_eq!(verdicts(&policy, None, "lost-deployment").pop().unwrap().finding, finding, "{provider}");
    }
}

#[test]
fn a_first_attempt_at_another_pool_is_no_retry_storm() {
    let policy = "version: 1\npools: {a: {max_active: 8}, b: {max_active: 8}}
models: {big: {pools: [a, b]}}\nclasses: {interactive: {retry: {}}}";
    let verdict =
        verdicts(policy, None, "retry-storm").into_iter().find(|it| it.question == Question::Retries).unwrap();
    assert!(verdict.finding == Finding::Passed && verdict.figures["repeats"] < 100.0, "{verdict:?}");
}

#[test]
fn a_drill_plays_the_same_whatever_protocol_its_pools_speak() {
    let report = |pool: &str| {
        let folder = Folder::with(format!("version: 1\npools: {{main: {{max_active: 16, {pool}}}}}"));
        String::from_utf8(folder.command("simulate").output().unwrap().stdout).unwrap()
    };
    let usual = report("provider: openai");
    assert!(usual.contains("`interactive` 100% useful"), "{usual}");
    for pool in ["url: 'https://generativelanguage.googleapis.com'", "provider: bedrock, protocols: [messages]"] {
        assert_eq!(report(pool), usual);
    }
}
