//! What the commands make of deferred jobs.

use std::net::TcpListener;
use std::{fs, io};

use serde_json::Value;
use weirgate_cli::evaluation::{Engine, Evaluation, Finding, Verdict};
use weirgate_cli::plan::{Plan, Staging};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::scenario::{Question, Scenario};
use weirgate_cli::simulate::{USUAL_START, simulate};
use weirgate_cli::traffic::Record;

use crate::support::{EXAMPLE, Folder, MODULE, as_drilled, assert_fails, stdout_of};

const SCENARIO: &str = include_str!("../../scenarios/deferred-recovery.yaml");
const POLICY: &str = "version: 1
pools:
  main: {url: 'http://127.0.0.1:8000', max_active: 16, credential: {env: NEVER_SET}, slowdown: {first_output: 1m}}
classes:
  interactive: {reserve: 50%, max_wait: 1s, retry: {}, reduce: {max_output_tokens: 50}}
  background: {max_wait: 1s, retry: {}, defer: {max_age: 1h, workloads: [etl]}}
store: {s3: {url: 'http://127.0.0.1:8333', bucket: real, credential: {id_env: NO_ID, secret_env: NO_SECRET}}}
";

fn plan(policy: &str, staging: &Staging) -> Plan {
    let scenario = Scenario::parse("test", SCENARIO.as_bytes()).unwrap();
    Plan::new(&PolicyFile::parse(policy.as_bytes()).unwrap(), &scenario, staging).unwrap()
}

fn on_jobs(result: &Evaluation) -> &Verdict {
    result.verdicts.iter().find(|verdict| verdict.question == Question::Jobs).unwrap()
}

#[test]
fn a_simulated_backlog_drains_unless_it_expires_or_nothing_defers() {
    for staging in [as_drilled(1), as_drilled(2), Staging::default()] {
        let result = simulate(&plan(POLICY, &staging), USUAL_START).unwrap();
        let verdict = on_jobs(&result);
        assert!(result.passed && verdict.finding == Finding::Passed, "{result}");
        assert!(verdict.figures["jobs"] >= 5.0 && verdict.figures["done"] == verdict.figures["jobs"], "{result}");
    }
    for (policy, finding, words) in [
        (POLICY.replace("max_age: 1h", "max_age: 5s"), Finding::Failed, "expired"),
        (EXAMPLE.into(), Finding::NotExercised, "No class has `defer`"),
    ] {
        let result = simulate(&plan(&policy, &as_drilled(1)), USUAL_START).unwrap();
        assert!(on_jobs(&result).finding == finding && on_jobs(&result).answer.contains(words), "{result}");
    }
}

#[test]
fn one_job_that_is_lost_stuck_or_run_twice_at_once_fails_the_verdict() {
    let plan = plan(POLICY, &as_drilled(1));
    let result = simulate(&plan, USUAL_START).unwrap();
    let job = result.weirgate.record.calls.iter().position(|(_, seen)| seen.job.is_some()).unwrap();
    let repeat = |record: &mut Record| {
        let at = record.attempts.iter().rposition(|attempt| attempt.call_id == job as u64).unwrap();
        record.attempts.insert(at, record.attempts[at].clone());
    };
    type Plant<'a> = &'a dyn Fn(&mut Record);
    let faults: [(Plant, _); 4] = [
        (&|record| record.calls[job].1.job = None, "1 lost"),
        (&|record| record.attempts.retain(|attempt| attempt.call_id != job as u64), "1 lost"),
        (&|record| record.calls[job].1.job = Some("queued".into()), "1 unfinished"),
        (&repeat, "1 run twice at once"),
    ];
    for (plant, words) in faults {
        let mut record = result.weirgate.record.clone();
        plant(&mut record);
        let judged =
            Evaluation::judge(&plan, Engine::Simulator, USUAL_START, record, result.twin.record.clone()).unwrap();
        assert!(on_jobs(&judged).finding == Finding::Failed && on_jobs(&judged).answer.contains(words), "{judged}");
    }
}

#[test]
fn a_drill_runs_jobs_in_envoy_without_the_real_store_or_its_keys() {
    let real_store = TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = Folder::with(POLICY.replace("127.0.0.1:8333", &real_store.local_addr().unwrap().to_string()));
    // Far enough from its limits that a busy machine does not decide the verdict.
    let scenario = "length: 110s
traffic:
  - {load: 0.2}
  - {name: jobs, class: $deferring, respond_async: true, load: 0.05, output_tokens: 10, from: 5s, until: 40s}
faults: [{kind: error, until: 40s}]";
    fs::write(folder.0.path().join("scenario.yaml"), scenario).unwrap();
    let flags = ["scenario.yaml", "--module", MODULE, "--workers", "2", "--speed", "10", "--json"];
    let output = folder.command("drill").args(flags).output().unwrap();
    let result: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));

    let verdict = &result["verdicts"][7];
    assert!(verdict["figures"]["done"].as_f64() > Some(0.0), "{verdict}");
    assert_eq!([&verdict["figures"]["lost"], &verdict["figures"]["overlapping"]], [0.0, 0.0], "{verdict}");
    real_store.set_nonblocking(true).unwrap();
    assert_eq!(real_store.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_traces_requests_are_deferred_only_if_they_ask() {
    let folder = Folder::with(POLICY.replace("max_active: 16", "max_active: 1"));
    let rows: String = (0..10).map(|at| format!("0,100,200,5,{}\n", at >= 4)).collect();
    let trace = format!("time_s,input_tokens,output_tokens,duration_s,respond_async\n{rows}");
    fs::write(folder.0.path().join("trace.csv"), trace).unwrap();
    let flags = ["--trace", "trace.csv,class=background,workload=etl", "--json"];
    let result: Value =
        serde_json::from_slice(&folder.command("simulate").args(flags).output().unwrap().stdout).unwrap();
    assert_eq!(result["weirgate"]["figures"]["total"]["deferred"], 6);
    assert_eq!(result["verdicts"][7]["figures"]["done"], 6.0);
    let table = String::from_utf8(folder.command("simulate").args(&flags[..2]).output().unwrap().stdout).unwrap();
    assert!(table.lines().any(|line| line.contains("first come") && line.trim_end().ends_with("deferred")), "{table}");
}

#[test]
fn explain_says_whether_a_request_becomes_a_job() {
    let policy = POLICY.replace("max_active: 16", "max_active: 16, breaker: {last_resort: false}");
    let (folder, asks) = (Folder::with(policy), "--class=background --header=prefer:respond-async");
    for (flags, words) in [
        (format!("{asks} --workload=etl --state=main=open"), "(route_unavailable), so it is stored as a job"),
        (format!("{asks} --workload=etl --state=main=full"), "it becomes a job."),
        (format!("{asks} --workload=etl --state=main=open --tokens=2000000"), "cannot be deferred"),
        (format!("{asks} --state=main=open"), "refused with the status 503"),
        ("--class=background".into(), "a request for etl that cannot start becomes a job for up to 1h"),
        ("--workload=etl --header=x-weirgate-full:later --state=main=reduce".into(), "job of the class background"),
    ] {
        let text = stdout_of(folder.command("explain").args(flags.split(' ')));
        assert!(text.split_whitespace().collect::<Vec<_>>().join(" ").contains(words), "{flags}: {text}");
    }
}

#[test]
fn the_store_gets_a_cluster_and_its_variables_but_no_route() {
    let folder = Folder::with(POLICY);
    let config = stdout_of(folder.command("envoy").args(["--module", MODULE]));
    assert!(!config.contains("exact: \"weirgate-store\"") && config.contains("exact: \"main\""), "{config}");
    for (text, missing, words) in [("\"NO_SECRET\"]", "\"X\"]", "secret_env"), ("\"weirgate-store\"", "x", "store.s3")]
    {
        assert!(config.contains(text), "{config}");
        assert_fails(&mut Folder::with(config.replace(text, missing)).command("check"), 1, &[words]);
    }
    assert_fails(folder.serve(0, 0).env("NEVER_SET", "set"), 1, &["store.s3.credential.id_env", "NO_ID"]);
}
