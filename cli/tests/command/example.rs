//! The example policy, on the fake clock.

use weirgate_cli::evaluation::{Evaluation, Headline};
use weirgate_cli::plan::{Plan, Staging};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::scenario::{BUILT_IN, Scenario};
use weirgate_cli::simulate::{USUAL_START, simulate};

use crate::support::{EXAMPLE, as_drilled};

fn play(scenario: &str, staging: &Staging) -> Evaluation {
    let (policy, scenario) = (PolicyFile::parse(EXAMPLE.as_bytes()), Scenario::parse("test", scenario.as_bytes()));
    simulate(&Plan::new(&policy.unwrap(), &scenario.unwrap(), staging).unwrap(), USUAL_START).unwrap()
}

#[test]
fn it_passes_every_built_in_drill() {
    let results = BUILT_IN.iter().map(|(name, scenario)| (name, play(scenario, &as_drilled(1))));
    let failed: String = results.filter(|(_, it)| !it.passed).map(|(name, it)| format!("{name}\n{it}")).collect();
    assert!(failed.is_empty(), "{failed}");
}

#[test]
fn in_the_demo_both_chat_and_agents_do_better_than_with_no_gate() {
    let result = play(include_str!("../../src/drill/demo.yaml"), &as_drilled(1));
    let Headline { chat_on_time, tasks_finished } = Headline::of(&result, "chat").unwrap();
    assert!(result.passed && chat_on_time[0] > 0.95 && chat_on_time[1] < 0.5, "{result}");
    assert!(tasks_finished[0] > tasks_finished[1] && tasks_finished[1] > 0, "{result}");
}

#[test]
fn more_agents_than_slots_with_huge_prompts_and_turns_of_minutes_lose_no_turn() {
    let scenario = "length: 2h
provider: {first_output: 90s, tokens_per_second: 50}
traffic:
  - {class: agents, load: 1.5, input_tokens: 120000, output_tokens: 6000, agents: {turns: 3, signed_thinking: true}}";
    let result = play(scenario, &Staging::default());
    let total = &result.weirgate.figures.total;
    assert!(result.passed && total.useful > 500, "{result}");
    assert_eq!([total.refused, total.failed, total.cut_short, total.tries - total.calls], [0; 4], "{result}");
}
