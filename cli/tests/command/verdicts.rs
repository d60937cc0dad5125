//! The seven verdicts on the fake clock, with the times and sizes of a drill.

use weirgate_cli::evaluation::Question::*;
use weirgate_cli::evaluation::{Engine, Evaluation, Finding};
use weirgate_cli::plan::Plan;
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::scenario::{BUILT_IN, Question, Scenario};
use weirgate_cli::simulate::{USUAL_START, simulate};
use weirgate_cli::traffic::{Call, Ending, Outcome, Record};

use crate::support::as_drilled;

const POLICY: &str = include_str!("one-pool.yaml");

fn built_in(name: &str) -> &'static str {
    BUILT_IN.iter().find(|(own, _)| *own == name).unwrap().1
}

/// `POLICY` with the value at each path replaced. `null` removes it.
fn plan(changes: &[(&str, &str)], scenario: &str, seed: u64) -> Plan {
    let policy = PolicyFile::parse(POLICY.as_bytes()).unwrap().edit(|policy| {
        for (path, value) in changes {
            *path.split('.').fold(&mut *policy, |node, key| &mut node[key]) = serde_saphyr::from_str(value).unwrap();
        }
    });
    Plan::new(&policy.unwrap(), &Scenario::parse("test", scenario.as_bytes()).unwrap(), &as_drilled(seed)).unwrap()
}

fn play(changes: &[(&str, &str)], scenario: &str) -> Evaluation {
    simulate(&plan(changes, scenario, 1), USUAL_START).unwrap()
}

#[track_caller]
fn assert_finds(result: &Evaluation, question: Question, finding: Finding, words: &str) {
    let verdict = result.verdicts.iter().find(|verdict| verdict.question == question).unwrap();
    assert!(verdict.finding == finding && verdict.answer.contains(words), "{question:?}\n{result}");
    assert!(finding != Finding::Failed || !result.passed);
}

#[test]
fn every_built_in_passes_on_a_sound_policy_and_exercises_what_it_is_for() {
    for (name, questions) in [
        ("throttling", &[Protection, Retries, Signals][..]),
        ("slowdown", &[Protection, Fallback, Recovery]),
        ("outage", &[Protection, Retries, Fallback, Recovery, Signals]),
        ("stalled-streams", &[Protection, Signals]),
        ("partial-failure", &[Protection, Retries]),
        ("background-flood", &[Protection, Delay]),
        ("loud-tenant", &[Protection, Delay]),
        ("retry-storm", &[Retries, Signals]),
        ("budget-burn", &[Cost, Signals]),
        ("cache-eligibility", &[Cache]),
        ("recovery", &[Protection, Recovery]),
    ] {
        let result = play(&[], built_in(name));
        assert!(result.passed, "{name}\n{result}");
        questions.iter().for_each(|&question| assert_finds(&result, question, Finding::Passed, ""));
    }
}

#[test]
fn a_quiet_day_passes_no_question() {
    let result = play(&[], "length: 6m\nusual_load: 10%");
    assert!(result.passed && result.verdicts.iter().all(|it| it.finding == Finding::NotExercised), "{result}");
    let result = play(&[], "length: 6m\nusual_load: 10%\nexpect: {exercised: fallback}");
    assert_finds(&result, Fallback, Finding::Failed, "expects this question to be exercised");
}

#[test]
fn without_tenants_nothing_protects_from_a_loud_one() {
    let result = play(&[("identity", "null")], built_in("loud-tenant"));
    assert_finds(&result, Protection, Finding::Failed, "Not protected: `interactive`");
}

#[test]
fn answers_that_a_cap_cuts_short_are_not_useful() {
    let scenario = "length: 6m\ntraffic: [{load: 0.2, output_tokens: 100}]";
    let result = play(&[("classes.interactive.max_output_tokens", "100")], scenario);
    assert_finds(&result, Protection, Finding::Failed, "Not protected: `interactive`");
    assert_finds(&result, Signals, Finding::Passed, "marked as shortened");
}

#[test]
fn a_long_queue_behind_background_work_is_too_much_delay() {
    let changes = [("classes.interactive", "{max_wait: 1m, deadline: 5m}"), ("classes.background.min_share", "80%")];
    assert_finds(&play(&changes, built_in("background-flood")), Delay, Finding::Failed, "answers to `interactive`");
}

#[test]
fn without_a_retry_budget_a_storm_reaches_the_provider() {
    let result = play(&[("classes.interactive.retry", "null")], built_in("retry-storm"));
    assert_finds(&result, Retries, Finding::Failed, "`retry.budget`");
}

#[test]
fn a_fallback_that_the_scenario_forbids_fails() {
    let scenario = built_in("outage").to_owned() + "  never_rerouted: $highest\n";
    assert_finds(&play(&[], &scenario), Fallback, Finding::Passed, "all approved");
    let result = play(&[("classes.critical.fallback", "[{from: '*', to: small}]")], &scenario);
    assert_finds(&result, Fallback, Finding::Failed, "from `critical` to `spare`");
}

#[test]
fn a_breaker_that_stays_open_keeps_work_from_recovering() {
    let result = play(&[("pools.main.breaker.cooldown", "1h")], built_in("recovery"));
    assert_finds(&result, Recovery, Finding::Failed, "it was not back");
}

#[test]
fn without_timeouts_callers_give_up_in_silence() {
    let result = play(&[("classes.interactive", "{deadline: 10m}")], built_in("stalled-streams"));
    assert_finds(&result, Signals, Finding::Failed, "gave up in silence");
}

#[test]
fn a_provider_that_bills_more_than_it_reports_breaks_the_budget() {
    let result = play(&[], &(built_in("budget-burn").to_owned() + "faults: [{kind: underreport}]\n"));
    assert_finds(&result, Cost, Finding::Failed, "Over: tenant `etl`");
}

#[test]
fn without_a_budget_only_the_scenario_limits_cost() {
    let no_budget = [("tenants.etl.budget", "null")];
    assert_finds(&play(&no_budget, built_in("budget-burn")), Cost, Finding::NotExercised, "No budget");
    let result = play(&no_budget, &(built_in("budget-burn").to_owned() + "  max_cost: 1\n"));
    assert_finds(&result, Cost, Finding::Failed, "Over: all callers");
}

/// A sound filter gives no such records, so the faults are planted in one.
#[test]
fn one_wrong_move_of_the_filter_is_enough() {
    let plan = plan(&[], built_in("outage"), 1);
    let sound = simulate(&plan, USUAL_START).unwrap();
    let judge = |plant: &dyn Fn(&mut Record)| {
        let mut record = sound.weirgate.record.clone();
        plant(&mut record);
        Evaluation::judge(&plan, Engine::Simulator, USUAL_START, record, sound.twin.record.clone()).unwrap()
    };
    let calls = &sound.weirgate.record.calls;
    let critical = calls.iter().position(|(call, _)| call.caller.class == "critical").unwrap();
    let rerouted = calls.iter().position(|(_, seen)| seen.last().actions.contains(&"rerouted".into())).unwrap();

    let result = judge(&|record| {
        let attempt = record.attempts.iter_mut().find(|attempt| attempt.call_id == critical as u64).unwrap();
        (attempt.pool, attempt.model) = (1, "small".into());
    });
    assert_finds(&result, Fallback, Finding::Failed, "1 from `critical` to `spare`");
    let result = judge(&|record| record.calls[rerouted].1.tries.last_mut().unwrap().actions.clear());
    assert_finds(&result, Signals, Finding::Failed, "1 rerouted without a word");
    let result = judge(&|record| record.calls[critical].1.tries[0].ending = Ending::Truncated);
    assert_finds(&result, Signals, Finding::Failed, "1 cut but looking whole");
}

#[test]
fn the_cache_is_judged_by_whose_answer_each_call_got() {
    let plan = plan(&[("pools.main.trusted_for", "secret")], built_in("cache-eligibility"), 1);
    let sound = simulate(&plan, USUAL_START).unwrap();
    assert_finds(&sound, Cache, Finding::Passed, "Rightly none: `hosted-tools`, `no-store`, `sensitive`.");
    let calls = &sound.weirgate.record.calls;
    let find = |name: &str, is_cached: bool, question: Option<u64>| {
        let fits = |(call, seen): &(Call, Outcome)| {
            let is_own = seen.last().answers == Some(call.id);
            call.caller.name == name
                && (seen.ending(), is_own) == (&Ending::Whole, !is_cached)
                && question.is_none_or(|_| call.question == question)
        };
        calls.iter().position(fits)
    };
    let place = |name, is_cached, question| find(name, is_cached, question).unwrap();
    let mut questions = calls.iter().map(|(call, _)| call.question);
    let hit = questions.find_map(|it| find("other-tenant", false, it).and(find("regular", true, it))).unwrap();
    let (origin, question) = (calls[hit].1.last().answers.unwrap() as usize, calls[hit].0.question);
    let finds = |plant: &dyn Fn(&mut Record), words: &str| {
        let mut record = sound.weirgate.record.clone();
        plant(&mut record);
        let result = Evaluation::judge(&plan, Engine::Simulator, USUAL_START, record, sound.twin.record.clone());
        assert_finds(&result.unwrap(), Cache, Finding::Failed, words);
    };
    let give = |to: usize, from: usize| {
        move |record: &mut Record| record.calls[to].1.tries.last_mut().unwrap().answers = Some(from as u64)
    };
    finds(&give(place("sensitive", false, None), origin), "`sensitive` though it may not be cached");
    finds(&give(hit, place("no-store", false, None)), "from a call that may not be cached");
    finds(&give(hit, place("other-tenant", false, question)), "from another tenant or key");
    finds(&|record| record.calls[origin].0.question = Some(99), "for another question");
    finds(&|record| record.attempts.iter_mut().for_each(|attempt| attempt.pool = 1), "from a cut, reduced or rerouted");
    finds(&|record| record.calls[hit].1.tries.last_mut().unwrap().sent += plan.length * 2, "after their `ttl`");
    finds(&|record| record.calls[hit].1.tries.last_mut().unwrap().actions.clear(), "without a word");

    let without = play(&[("classes.interactive.cache", "null")], built_in("cache-eligibility"));
    assert_finds(&without, Cache, Finding::NotExercised, "No class has a `cache`");
}

#[test]
fn an_escalation_acts_in_time_and_what_it_approves_is_allowed() {
    let escalation = "[{when: {pool: main, stage: open, for: 1m}, approve: {class: critical, from: '*', to: small}}]";
    let result = play(&[("escalations", escalation), ("mode", "observe")], built_in("outage"));
    assert_finds(&result, Fallback, Finding::Passed, "from `critical` to `spare`");
    assert!(result.notes.iter().any(|note| note.contains("enforced")), "{:?}", result.notes);
}
