use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use weirgate_cli::traffic::{Behaviour, CHAT_PATH, Effect, Fault, Pace, Provider};

use crate::support::{Folder, LIMIT, SMALLEST, Server, assert_fails, call, get, provider, stdout_of, until};

const POLICY: &str = "
version: 1
identity: {tenant: {header: x-team}}
pools:
  main:
    url: http://127.0.0.1:8000
    max_active: 1
    requests_per_minute: 60000
    trusted_for: [restricted]
    breaker: {min_samples: 2, cooldown: 10m}
    slowdown: {first_output: 1m}
  spare: {url: 'http://127.0.0.1:8001', max_active: 8}
models:
  'big-*': {pool: main, price: {input: 1, output: 1}}
  small: {pool: spare, context: 1000, protocols: [chat], price: {input: 1, output: 1}}
  able: {pool: spare, supports: [tools], price: {input: 1000, output: 1}}
classes:
  critical: {max_wait: 0s}
  interactive:
    max_wait: 0s
    max_output_tokens: 600
    reduce: {duplicates: true, max_output_tokens: 100}
    fallback:
    - {from: 'big-*', to: small, workloads: [classify], spill_after: 1ms}
    - {from: 'big-*', to: able, workloads: [classify, agent]}
  background: {max_wait: 5m}
rules:
- {match: {app: billing}, sensitivity: restricted}
- {match: {app: etl}, class: background, workload: enrich}
tenants:
  oncall: {classes: [critical]}
  thrifty: {budget: {amount: 0.01, per: day}}
";

const ANYONE: [&str; 2] = ["x-team: acme", "x-weirgate-workload: chat"];

fn explain(folder: &Folder, flags: &str) -> Command {
    let mut command = folder.command("explain");
    command.args(flags.split_whitespace());
    command
}

fn answer(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command.arg("--json"))).unwrap()
}

/// The page with its line breaks and columns undone.
fn prose(command: &mut Command) -> String {
    stdout_of(command).split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(page: &str, sentences: &[&str]) {
    for sentence in sentences {
        assert!(page.contains(sentence), "expected {sentence:?} in: {page}");
    }
}

#[test]
fn it_says_whether_an_embedding_is_batched() {
    let class = "classes: {bulk: {batch: {max_wait: 20ms, workloads: index}}}";
    let folder = Folder::with(format!("version: 1\npools: {{main: {{max_active: 1}}}}\n{class}"));
    let says = |flags: &str, sentence| assert_says(&prose(&mut explain(&folder, flags)), &[sentence]);
    says("", "Embeddings for index that arrive within 20ms share a call of up to 256 inputs.");
    says("--path /v1/embeddings --workload index", "It first waits up to 20ms for others like it");
    says("--path /v1/embeddings", "It is not batched, because its workload is not listed under `batch`.");
    assert_eq!(answer(&mut explain(&folder, "--workload index"))["request"]["batching"], Value::Null);
}

#[test]
fn with_no_request_it_prints_the_whole_matrix() {
    let folder = Folder::with(POLICY);
    assert_says(
        &prose(&mut explain(&folder, "")),
        &[
            "critical big-* any refused served served served refused",
            "interactive big-* agent refused served reduced goes to able goes to able",
            "interactive big-* classify goes to small served reduced goes to small goes to small",
            "interactive big-* any other refused served reduced reduced refused",
            "background big-* any waits paused paused paused refused",
            "background able any waits - - - tried small",
            "This class is open to the tenant oncall. It never waits for a slot.",
            "It may go to able in place of big-*, for the workload classify or agent.",
            "big-*: in the pool main, which may take restricted data.",
            "As a fallback it takes text, up to 1000 tokens, through chat.",
        ],
    );
    let json = answer(&mut explain(&folder, ""));
    assert_eq!(json["matrix"][0]["actions"]["open"], "refused");
    assert_eq!(json["classes"][1]["fallbacks"][0]["spill_after_ms"], 1);

    let huge = Folder::with(SMALLEST.replace("16", "1000000, credential: {env: UNSET_KEY}"));
    assert_says(&prose(&mut explain(&huge, "")), &["interactive any model any waits - - - tried"]);
}

#[test]
fn it_says_why_a_request_has_its_class_and_what_its_limits_are() {
    let folder = Folder::with(POLICY);
    for (flags, sentence) in [
        ("", "Its class is interactive: it is the default class."),
        ("--class background", "Its class is background: the caller asked for it"),
        ("--app etl", "Its class is background: rule 2 is the first that matches. Its workload is enrich"),
        ("--tenant oncall", "Its class is critical: it is the first on the tenant's list."),
        ("--tenant oncall --app etl", "rule 2's `background` is not on its list"),
        ("--class critical", "status 403"),
        ("--app billing --sensitivity Restricted", "Its data is restricted."),
        ("--header X-Team:thrifty", "The tenant thrifty is allowed a budget of 0.01 each day."),
        ("--header x-weirgate-timeout:2s", "It must be done within 2s."),
        ("--tokens 700 --uses images,hosted_tools", "about 700 tokens, and it uses tools, hosted_tools and images."),
        ("--path /v1/files", "It is no inference call"),
    ] {
        assert_says(&prose(&mut explain(&folder, &format!("--model big-1 {flags}"))), &[sentence]);
    }
}

#[test]
fn with_no_body_it_still_judges_a_translation_and_a_star_approves_every_workload() {
    let folder = Folder::with(
        "version: 1
pools: {main: {cluster: a, max_active: 1}, other: {cluster: b, max_active: 1, protocols: [gemini]}}
models: {big: {pool: main}, small: {pool: other}}
classes: {only: {fallback: [{from: big, to: small, workloads: '*'}]}}",
    );
    for path in ["/v1/chat/completions", "/v1/messages", "/v1/responses"] {
        let json = answer(&mut explain(&folder, &format!("--model big --path {path}")));
        assert_eq!(json["fallbacks"][0]["allowed"], true, "{path}: {}", json["fallbacks"][0]);
    }
    let with_betas = prose(&mut explain(&folder, "--model big --path /v1/messages --header anthropic-beta:any"));
    assert_says(&with_betas, &["without `anthropic-beta`"]);
}

#[test]
fn it_says_why_each_fallback_is_or_is_not_allowed() {
    let folder = Folder::with(POLICY);
    for (flags, small, able) in [
        ("--workload classify", "is approved", "is approved"),
        ("--workload agent", "is not approved", "is approved"),
        ("--workload classify --uses tools", "does not support `tools`", "is approved"),
        ("--workload classify --tokens 500", "has a context of 1000", "is approved"),
        ("--workload classify --tokens 500 --max-tokens 400", "is approved", "is approved"),
        ("--workload classify --path /v1/messages", "does not speak", "is approved"),
        ("--workload classify --tenant thrifty", "is approved", "would refuse it as `budget_exhausted`"),
        ("--workload classify --app billing", "is not trusted", "is not trusted"),
        ("--workload classify --uses server_state", "lacks the server-side", "lacks the server-side"),
    ] {
        let json = answer(&mut explain(&folder, &format!("--model big-1 {flags}")));
        for (at, why) in [small, able].into_iter().enumerate() {
            let fallback = &json["fallbacks"][at];
            assert!(fallback["why"].as_str().unwrap().starts_with(why), "{flags}: {fallback}");
            assert_eq!(fallback["allowed"], why == "is approved", "{flags}");
        }
    }
}

#[test]
fn every_state_is_reached() {
    let folder = Folder::with(POLICY);
    for stage in ["normal", "contain", "reduce", "reroute", "open", "probing", "ramping"] {
        let json = answer(&mut explain(&folder, &format!("--model big-1 --state main={stage} --state spare=open")));
        assert_eq!([&json["request"]["stage"], &json["fallbacks"][0]["stage"]], [stage, "open"]);
        assert_eq!(json["outcome"]["fate"] == "refused", stage == "open", "{stage}");
    }
    for (flags, sentence) in [
        ("--class background --state main=full", "It waits up to 5m for big-1"),
        ("--class background --state main=contain", "Its class is paused."),
        ("--workload agent --state main=probing --state main=full", "It goes at once to able in the pool spare."),
    ] {
        assert_says(&prose(&mut explain(&folder, &format!("--model big-1 {flags}"))), &[sentence]);
    }
}

#[test]
fn a_policy_that_only_observes_is_explained_as_if_enforced_and_says_so() {
    let folder = Folder::with(format!("{POLICY}mode: observe"));
    let page = prose(&mut explain(&folder, "--model big-1 --state main=open"));
    assert_says(&page, &["status 503", "The policy only observes interactive:"]);
    assert_says(&prose(&mut explain(&folder, "")), &["goes to small", "observes critical, interactive and background"]);
}

#[test]
fn a_real_body_is_read_as_the_filter_reads_it() {
    let (folder, turn) = (Folder::with(POLICY), json!({"role": "user", "content": "word ".repeat(100)}));
    let body = json!({"model": "big-1", "messages": [turn, turn, turn]});
    fs::write(folder.0.path().join("body.json"), format!("\u{feff}{body:#}").replace('\n', "\r\n")).unwrap();
    let json = answer(&mut explain(&folder, "--body body.json --state main=reduce"));
    assert_eq!([&json["outcome"]["reduced"], &json["outcome"]["cap"]], [&json!("duplicates,output"), &json!(100)]);
    assert_eq!(answer(&mut explain(&folder, "--body body.json --model able"))["outcome"]["pool"], "spare");
    assert_says(&prose(&mut explain(&folder, "--body policy.yaml")), &["status 400", "must be a JSON object"]);
}

#[test]
fn a_question_that_makes_no_sense_names_its_cause() {
    let folder = Folder::with(POLICY);
    for (flags, status, words) in [
        ("--state mian=open", 1, &["`mian`", "main, spare"][..]),
        ("--state spare=reduce", 1, &["no `slowdown`"]),
        ("--state main=open --state main=reduce", 1, &["one stage"]),
        ("--state main=down", 2, &["open, probing"]),
        ("--state open", 2, &["POOL=STATE"]),
        ("--header x-team", 2, &["NAME: VALUE"]),
        ("--uses tool", 2, &["tools"]),
        ("--body none.json", 1, &["none.json"]),
        ("--body policy.yaml --tokens 5", 2, &["--tokens"]),
        ("--model big-1 --path /v1/models/big-2:generateContent", 1, &["`big-2`"]),
    ] {
        assert_fails(&mut explain(&folder, flags), status, words);
    }
    assert_fails(&mut explain(&Folder::with(SMALLEST), "--tenant acme"), 1, &["no `identity`"]);

    let keyed = Folder::with(format!("{SMALLEST}identity: {{tenant: {{api_keys: {{acme: [{}]}}}}}}", "a".repeat(64)));
    assert_fails(&mut explain(&keyed, "--tenant other"), 1, &["no API key"]);
    assert_eq!(answer(&mut explain(&keyed, "--tenant acme"))["request"]["tenant"], "acme");
}

fn post(port: u16, headers: [&str; 2], body: &str) -> TcpStream {
    let (mut connection, call) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), call(1));
    connection.set_read_timeout(Some(LIMIT)).unwrap();
    let for_provider = call.headers(0).filter(|(name, _)| name.starts_with("x-request-id-"));
    let mut lines =
        vec![format!("POST {CHAT_PATH} HTTP/1.1\r\nhost: gateway\r\nconnection: close"), headers.join("\r\n")];
    lines.extend(for_provider.map(|(name, value)| format!("{name}: {value}")));
    write!(connection, "{}\r\ncontent-length: {}\r\n\r\n{body}", lines.join("\r\n"), body.len()).unwrap();
    connection
}

/// The status, reason, action and model of Envoy's reply.
fn through_envoy(port: u16, headers: [&str; 2], body: &str) -> [String; 4] {
    let mut reply = String::new();
    post(port, headers, body).read_to_string(&mut reply).unwrap();
    let value = |name| reply.lines().find_map(|line| line.strip_prefix(&format!("x-weirgate-{name}: ")));
    [reply.split(' ').nth(1), value("reason"), value("action"), value("model")].map(|it| it.unwrap_or("").to_owned())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_foretells_what_envoy_does() {
    let always = |effect| {
        let faults = vec![Fault { during: Duration::ZERO..Duration::MAX, share: 1.0, effect }];
        Provider::start(Behaviour { faults, ..Behaviour::healthy(8, Pace::TYPICAL) }).unwrap()
    };
    let failing = Effect::Error { status: StatusCode::BAD_GATEWAY, retry_after: None };
    let (spare, mut seen) = (provider(8), Vec::new());
    let plain = json!({"model": "big-1", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1});
    let with = |key: &str, value: Value| {
        let mut body = plain.clone();
        body[key] = value;
        body.to_string()
    };
    let bodies =
        [plain.to_string(), with("tools", json!([{"type": "function"}])), with("user", "u".repeat(5000).into())];

    for (state, main) in [("normal", provider(8)), ("full", always(Effect::Silence)), ("open", always(failing))] {
        let policy =
            POLICY.replace("http://127.0.0.1:8000", &main.url()).replace("http://127.0.0.1:8001", &spare.url());
        let folder =
            Folder::with(if state == "full" { policy } else { policy.replace("max_active: 1\n", "max_active: 8\n") });
        let server = Server::start(folder.serve(0, 0).arg("--no-access-log"));
        let shows =
            |gauge: &str, value| get(server.admin_port, "/stats/prometheus").contains(&format!("{gauge} {value}"));
        let mut stream = None;
        if state == "full" {
            stream = Some(post(server.port, ANYONE, &with("stream", true.into())));
            until(|| shows(r#"weirgate_active{pool="main"}"#, 1)).await;
        } else if state == "open" {
            for team in ["x-team: acme", "x-team: acme", "x-team: oncall", "x-team: oncall"] {
                through_envoy(server.port, [team, ANYONE[1]], &bodies[0]);
            }
            until(|| shows(r#"weirgate_pool_stage{pool="main"}"#, 4)).await;
        }

        for body in &bodies {
            fs::write(folder.0.path().join("body.json"), body).unwrap();
            for header in ["x-team: acme", "x-team: oncall", "x-team: thrifty", "x-weirgate-app: billing"] {
                for workload in ["classify", "agent", "chat"].map(|name| format!("x-weirgate-workload: {name}")) {
                    let mut command = explain(&folder, &format!("--body body.json --state main={state}"));
                    let outcome = &answer(command.args(["--header", header, "--header", &workload]))["outcome"];
                    let text = |key| outcome[key].as_str().unwrap().to_owned();
                    let foretold = match outcome["status"].as_u64() {
                        Some(status) => [status.to_string(), text("reason"), "refused".into(), String::new()],
                        None => ["200".into(), String::new(), text("action"), text("model")],
                    };
                    assert_eq!(
                        through_envoy(server.port, [header, &workload], body),
                        foretold,
                        "{command:?} {body:.80}"
                    );
                    seen.push(foretold);
                }
            }
        }
        drop(stream);
    }
    for word in ["big-1", "small", "able", "queue_timeout", "route_unavailable", "fallback_unsupported"] {
        assert!(seen.iter().flatten().any(|other| other == word), "no request ended in {word}");
    }
}

#[test]
fn it_says_whether_a_request_may_use_the_cache_and_why_not() {
    let cache = "cache: {ttl: 90s, only_when_scarce: true, workloads: faq, semantic: {model: able}}";
    let folder = Folder::with(POLICY.replace("max_output_tokens: 600", cache));
    let text = |flags: &str| prose(&mut explain(&folder, flags));
    assert!(
        text("").contains("For the workload faq, a reply is kept for 1m 30s, and given to a repeat that could not")
    );
    for (flags, words) in [
        ("--workload faq --state main=full", "it gets that, and takes no slot. A short last question may be reworded"),
        ("--workload faq", "`only_when_scarce`. Its own reply is kept for 1m 30s"),
        ("--workload faq --header cache-control:no-store", "`Cache-Control` says so. Its own reply is not kept"),
        ("--workload faq --header cache-control:only-if-cached", "not_cached"),
        ("--workload faq --app billing", "it is sensitive. Its own reply is not kept"),
        ("--workload faq --uses hosted_tools", "tools that the provider runs"),
        ("--workload chat", "its workload is not approved"),
    ] {
        let text = text(&format!("--model big-1 {flags}"));
        assert!(text.contains(words), "{flags}: {text}");
    }
}
