//! `weirgate drill` and `weirgate demo`, in real Envoy. Nothing here depends on the machine keeping time well.

use std::net::TcpListener;
use std::process::Command;
use std::{fs, io};

use serde_json::Value;

use crate::support::{Folder, MODULE, SMALLEST, assert_fails, stdout_of, weirgate};

fn drill(folder: &Folder, scenario: &str) -> Command {
    fs::write(folder.0.path().join("scenario.yaml"), scenario).unwrap();
    let mut command = folder.command("drill");
    command.args(["scenario.yaml", "--module", MODULE, "--workers", "2"]);
    command
}

fn result(command: &mut Command) -> (Option<i32>, Value) {
    let output = command.arg("--json").output().unwrap();
    let result = serde_json::from_slice(&output.stdout);
    (output.status.code(), result.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))))
}

fn findings(result: &Value) -> Vec<&str> {
    result["verdicts"].as_array().unwrap().iter().map(|verdict| verdict["finding"].as_str().unwrap()).collect()
}

#[test]
fn the_demo_ends_with_the_figures_that_it_measured_and_its_report_has_them_too() {
    let folder = tempfile::tempdir().unwrap();
    let output = weirgate().args(["demo", "--module", MODULE, "--report", "demo.html"]).current_dir(&folder).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    let [.., header, chat, tasks] = &lines[..] else { panic!("{text}") };
    assert_eq!(header.join(" "), "With Weirgate No gate");
    let (&["Chat", "on", "time", ours, twin], &["Agents'", "tasks", "finished", done, done_by_twin]) =
        (&chat[..], &tasks[..])
    else {
        panic!("{text}")
    };

    assert!(lines.iter().any(|row| row.starts_with(&["chat"]) && row.ends_with(&[ours, twin])), "{text}");
    let prose = lines.concat().join(" ");
    assert!(prose.contains(&format!("Tasks: {done} finished")), "{text}");
    assert!(prose.contains(&format!("first served: {done_by_twin} finished")), "{text}");
    let page = fs::read_to_string(folder.path().join("demo.html")).unwrap();
    for (figure, side) in [(ours, "With"), (twin, "No"), (done, "With"), (done_by_twin, "No")] {
        assert!(page.contains(&format!("<strong>{figure}</strong>{side}")), "{figure}");
    }
}

#[test]
fn a_production_policy_is_drilled_without_its_providers_keys_or_callers() {
    let real_provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = Folder::with(format!(
        "version: 1
identity: {{tenant: {{jwt_claim: sub}}}}
pools:
  main: {{url: 'https://{}/v1', credential: {{env: NEVER_SET}}, max_active: 400}}
  spare: {{cluster: 'outbound|443||llm', credential: {{env: NEVER_SET}}, max_active: 800}}
models: {{'gpt-*': {{pool: main}}, small: {{pool: spare, upstream_name: llama}}}}
classes:
  interactive: {{max_wait: 2m, retry: {{budget: 100%}}, fallback: [{{from: 'gpt-*', to: small}}]}}",
        real_provider.local_addr().unwrap()
    ));
    let scenario = "length: 50s
traffic: [{load: 0.5, on_time: 2m, patience: 2m}]
faults: [{kind: error, from: 10s}]
expect: {max_delay: 2m, max_retries: 100%, exercised: [protection, fallback, signals]}";
    let (status, result) = result(drill(&folder, scenario).args(["--speed", "10"]));

    assert_eq!(status, Some(0), "{:#}", result["verdicts"]);
    assert_eq!(result["weirgate"]["record"]["slots"], serde_json::json!([32, 64]));
    assert_eq!(result["twin"]["figures"]["total"]["useful"], 0);
    let notes = result["notes"].to_string();
    assert!(["10.0 times as fast", "divided by 12.5", "`identity`"].iter().all(|it| notes.contains(it)), "{notes}");
    real_provider.set_nonblocking(true).unwrap();
    assert_eq!(real_provider.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_fleet_is_drilled_on_an_etcd_of_its_own() {
    let folder = Folder::with(
        "version: 1
fleet: {etcd: {url: 'https://etcd.invalid', user: me, password: {env: NEVER_SET}}, lease: 1m}
pools: {main: {max_active: 4}}
classes: {interactive: {max_wait: 1m}}",
    );
    let scenario = "length: 4s\ntraffic: [{load: 2}]";
    let (_, result) = result(drill(&folder, scenario).args(["--envoys", "2", "--speed", "1"]));

    let attempts = result["weirgate"]["record"]["attempts"].as_array().unwrap();
    assert!(attempts.len() > 10 && attempts.iter().all(|attempt| attempt["status"] == 200), "{attempts:?}");
    assert_fails(
        drill(&folder, scenario).args(["--envoys", "2"]).env("ETCD", "/no/such/etcd"),
        1,
        &["cannot find etcd"],
    );
}

#[test]
fn the_cache_is_drilled_without_its_embedder() {
    let folder = Folder::with(
        "version: 1
pools: {main: {max_active: 16, trusted_for: secret}}
classes: {interactive: {cache: {ttl: 1h, semantic: {model: embedder}}}}",
    );
    let scenario = include_str!("../../scenarios/cache-eligibility.yaml");
    let (_, result) = result(drill(&folder, scenario).args(["--speed", "60"]));

    let verdict = &result["verdicts"][7];
    assert_eq!((&verdict["question"], &verdict["finding"]), (&"cache".into(), &"passed".into()), "{verdict}");
    assert!(verdict["answer"].as_str().unwrap().ends_with("`hosted-tools`, `no-store`, `sensitive`."), "{verdict}");
    assert!(result["notes"].to_string().contains("only exact repeats"));
}

#[test]
fn a_bad_policy_in_a_bad_incident_fails_all_seven_questions() {
    let folder = Folder::with(
        "version: 1
identity: {tenant: {header: x-team}}
pools:
  main: {max_active: 8, breaker: {min_samples: 60, failure_rate: 20%, window: 1m, cooldown: 1h}}
  spare: {max_active: 1}
models: {big: {pool: main, price: {input: 3, output: 15}}, small: {pool: spare, price: {input: 3, output: 15}}}
classes:
  interactive: {max_wait: 1m, fallback: [{from: big, to: small}]}
  background: {}",
    );
    let scenario = "length: 8s
traffic:
  - {name: chat, load: 0.8, retries: 5, patience: 1500ms, output_tokens: 20}
  - {name: batch, class: background, load: 0.4, output_tokens: 20, retries: 0}
faults:
  - {kind: error, share: 50%, retry_after: 10ms, until: 3s}
  - {kind: silence, share: 10%, until: 3s}
  - {kind: stall, pool: spare, share: 20%, until: 3s}
expect: {never_rerouted: chat, max_delay: 5ms, max_retries: 0%, recovery: 2s, max_cost: 0.01}";
    let (status, result) = result(&mut drill(&folder, scenario));
    assert_eq!((status, findings(&result)), (Some(1), vec!["failed"; 7]), "{:#}", result["verdicts"]);
}

#[test]
fn the_built_in_scenarios_can_be_listed_and_copied() {
    let list = stdout_of(weirgate().args(["drill", "--list"]));
    assert_eq!(list.lines().count(), 14);
    assert!(list.lines().any(|line| line.starts_with("outage ") && line.contains("503")), "{list}");
    assert_eq!(stdout_of(weirgate().args(["drill", "--print", "outage"])), include_str!("../../scenarios/outage.yaml"));
}

#[test]
fn mistakes_are_named_before_anything_starts() {
    let folder = Folder::with(SMALLEST);
    assert_fails(weirgate().arg("drill"), 2, &["<POLICY>"]);
    assert_fails(folder.command("drill").arg("outrage"), 2, &["outrage", "outage"]);
    assert_fails(folder.command("drill").args(["--speed", "0"]), 2, &["from 1 to"]);
    assert_fails(folder.command("drill").args(["--report", "nowhere/r.html"]), 1, &["nowhere/r.html"]);
    assert_fails(folder.command("drill").arg("policy.yaml"), 1, &["policy.yaml: this is a policy"]);
    assert_fails(&mut drill(&folder, "length: 5"), 1, &["scenario.yaml: length: expected a duration"]);
    assert_fails(&mut drill(&folder, "length: 9s\nexpect: {protected: chat}"), 1, &["expect.protected", "`chat`"]);
    assert_fails(&mut drill(&folder, "length: 9s\ntraffic: [{load: 90}]"), 1, &["at most 1000"]);
    assert_fails(drill(&folder, "length: 2h").args(["--speed", "1"]), 1, &["at most an hour"]);
}
