use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::Signal;
use weirgate_cli::traffic::Ending;

use crate::support::{
    FULL_TENANT, Folder, SMALLEST, Server, assert_fails, call, driver, envoys, far_off, get, provider, until,
    with_tenants,
};

#[tokio::test]
async fn it_serves_calls_and_labelled_metrics_at_the_urls_that_it_prints_until_it_is_stopped() {
    let provider = provider(1);
    let folder = Folder::with(SMALLEST.replace("http://127.0.0.1:8000", &provider.url()));
    let servers = envoys().map(|envoy| Server::start(folder.serve(0, 0).env("ENVOY", envoy).stderr(Stdio::piped())));
    for (server, signal) in servers.into_iter().zip([Signal::INT, Signal::TERM]) {
        let seen = driver(([127, 0, 0, 1], server.port).into()).call(&call(20), far_off()).await;
        assert_eq!(seen.ending(), &Ending::Whole);
        let is_the_count =
            |line: &str| line.starts_with("weirgate_requests_total{") && line.contains(r#"class="interactive""#);
        until(|| get(server.admin_port, "/stats/prometheus").lines().any(is_the_count)).await;
        assert_eq!(stop_with_its_envoy(server, signal).await, Some(0));
    }
}

/// Returns its status. Envoy inherited the pipe for errors, so that closes only once Envoy has gone.
async fn stop_with_its_envoy(mut server: Server, signal: Signal) -> Option<i32> {
    server.signal(signal);
    let mut stderr = server.process.stderr.take().unwrap();
    let reader = std::thread::spawn(move || stderr.read_to_end(&mut Vec::new()));
    until(|| reader.is_finished()).await;
    server.process.wait().unwrap().code()
}

#[tokio::test]
async fn its_ports_are_reported_as_taken_and_not_even_a_kill_leaves_envoy_on_them() {
    let folder = Folder::with(SMALLEST);
    let first = Server::start(folder.serve(0, 0).stderr(Stdio::piped()));
    assert_fails(&mut folder.serve(first.port, 0), 1, &[&first.port.to_string(), "--port", "in use"]);
    assert_fails(&mut folder.serve(0, first.admin_port), 1, &["--admin-port", "in use"]);
    if cfg!(target_os = "linux") {
        assert_eq!(stop_with_its_envoy(first, Signal::KILL).await, None);
    }
}

#[test]
fn records_reach_stdout_also_if_it_is_a_socket_and_serve_stops_at_once() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let folder = Folder::with(SMALLEST);
    let process = folder.serve(0, 0).stdout(OwnedFd::from(theirs)).spawn().unwrap();
    let mut lines = BufReader::new(ours).lines().map(Result::unwrap);
    let port = lines.next().unwrap().rsplit(':').next().unwrap().parse().unwrap();
    let server = Server { process, port, admin_port: 0 };

    assert!(get(server.port, "/weirgate/v1/wait?model=big").starts_with("HTTP/1.1 200"));
    drop(server);
    let records: Vec<serde_json::Value> = lines.skip(1).map(|line| serde_json::from_str(&line).unwrap()).collect();
    assert_eq!(records.iter().map(|record| &record["action"]).collect::<Vec<_>>(), ["answered"]);
}

#[test]
fn a_missing_part_is_named() {
    let with_key = Folder::with(SMALLEST.replace("16", "16, credential: {env: MAIN_KEY}"));
    assert_fails(with_key.serve(0, 0).env_remove("MAIN_KEY"), 1, &["pools.main.credential", "MAIN_KEY"]);
    assert_fails(with_key.serve(0, 0).env("MAIN_KEY", ""), 1, &["MAIN_KEY", "empty"]);

    let folder = Folder::with(SMALLEST);
    assert_fails(folder.command("serve").args(["--module", "none.wasm"]), 1, &["none.wasm", "--module"]);
    assert_fails(folder.serve(0, 0).env("ENVOY", "/no/envoy"), 1, &["$ENVOY", "/no/envoy"]);
    assert_fails(folder.serve(0, 0).env_remove("ENVOY").env("PATH", folder.0.path()), 1, &["func-e"]);
}

#[test]
fn envoys_own_failure_is_passed_on() {
    let folder = Folder::with(SMALLEST);
    let mut serve = folder.command("serve");
    serve.args(["--module", "policy.yaml", "--port", "0", "--admin-port", "0"]);
    assert_fails(&mut serve, 1, &["Unable to create Wasm plugin", "Envoy did not start"]);
}

#[test]
fn envoy_comes_from_the_path_and_else_from_func_e() -> io::Result<()> {
    let folder = Folder::with(SMALLEST);
    let bin = folder.0.path();
    let install = |name: &str, script: &str| {
        fs::write(bin.join(name), format!("#!/bin/sh\n{script}\n"))?;
        fs::set_permissions(bin.join(name), PermissionsExt::from_mode(0o755))
    };
    let fails_with = |words| assert_fails(folder.serve(0, 0).env_remove("ENVOY").env("PATH", bin), 1, &[words]);

    install("func-e", "exit 1")?;
    fails_with("func-e could not get Envoy");
    install("downloaded", "echo 'this is the download' >&2; exit 1")?;
    install("func-e", "[ \"$1\" = which ] && echo \"$PATH/downloaded\"")?;
    fails_with("this is the download");
    install("envoy", "echo 'this is on the path' >&2; exit 1")?;
    fails_with("this is on the path");
    Ok(())
}

#[tokio::test]
async fn it_serves_a_policy_of_twenty_thousand_tenants() {
    let provider = provider(1);
    let folder = Folder::with(with_tenants(20_000, FULL_TENANT).replace("http://127.0.0.1:8000", &provider.url()));
    let server = Server::start(&mut folder.serve(0, 0));
    let seen = driver(([127, 0, 0, 1], server.port).into()).call(&call(20), far_off()).await;
    assert_eq!(seen.ending(), &Ending::Whole);
}
