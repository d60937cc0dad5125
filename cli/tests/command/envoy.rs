use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Folder, MODULE, SMALLEST, Server, assert_fails, envoys, get, send, stdout_of};

const AWKWARD: &str = "no: \"x\" #'{{ y }}' \\ é";

fn awkward_policy() -> Value {
    json!({
        "version": 1,
        "pools": {
            "dns": {"url": "https://localhost/api/v1", "cluster": AWKWARD.replace('é', "e"), "max_active": 1},
            "no": {"url": "https://[::1]:8443", "max_active": 1, "credential": {"env": "NO"}},
            "010": {"url": "http://127.0.0.1:8000/", "max_active": 1},
        },
        "models": {AWKWARD: {"pool": "dns"}, "1e6": {"pool": "no"}, "*": {"pool": "010"}},
    })
}

#[test]
fn both_envoys_accept_every_kind_of_pool() {
    let folder = Folder::with(awkward_policy().to_string());
    let config = stdout_of(folder.command("envoy").args(["--module", MODULE]));
    for envoy in envoys() {
        let mut validate = Command::new(envoy);
        validate.args(["--mode", "validate", "--config-yaml", &config]).env("NO", "key");
        assert!(stdout_of(&mut validate).contains("OK"));
    }
}

#[test]
fn the_policy_reaches_the_filter_unchanged() {
    let folder = Folder::with(awkward_policy().to_string());
    let config: Value = serde_saphyr::from_str(&stdout_of(&mut folder.command("envoy"))).unwrap();
    let manager = &config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"];
    let policy = manager["http_filters"][0]["typed_config"]["config"]["configuration"]["value"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(policy).unwrap(), awkward_policy());
}

#[test]
fn the_access_log_goes_to_stdout_a_file_or_nowhere() {
    let folder = Folder::with(SMALLEST);
    let log = |flags: &[&str]| {
        let config: Value = serde_saphyr::from_str(&stdout_of(folder.command("envoy").args(flags))).unwrap();
        let manager = &config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"];
        manager["access_log"][0]["typed_config"].clone()
    };
    assert!(log(&[])["@type"].as_str().unwrap().ends_with("StdoutAccessLog"));
    assert_eq!(log(&["--access-log", AWKWARD])["path"], json!(folder.0.path().canonicalize().unwrap().join(AWKWARD)));
    assert_eq!(log(&["--no-access-log"]), Value::Null);
    assert_fails(folder.command("envoy").args(["--no-access-log", "--access-log", "x"]), 2, &["--no-access-log"]);
}

#[test]
fn the_admin_port_stays_on_loopback() {
    let config = stdout_of(Folder::with(SMALLEST).command("envoy").args(["--address", "::"]));
    let config: Value = serde_saphyr::from_str(&config).unwrap();
    assert_eq!(config["static_resources"]["listeners"][0]["address"]["socket_address"]["address"], "::");
    assert_eq!(config["admin"]["address"]["socket_address"]["address"], "127.0.0.1");
}

#[test]
fn a_pool_that_envoy_cannot_reach_is_an_error() {
    let no_url = Folder::with("version: 1\npools: {main: {cluster: llm, max_active: 16}}");
    assert_fails(&mut no_url.command("envoy"), 1, &["pools.main", "url:"]);

    let second = "  other: {url: 'http://127.0.0.1:8001', cluster: main, max_active: 1}\nmodels: {a: {pool: other}}";
    assert_fails(&mut Folder::with(format!("{SMALLEST}{second}")).command("envoy"), 1, &["different `url`"]);

    let tls = Folder::with(SMALLEST.replace("http:", "https:"));
    assert_fails(tls.command("envoy").env("SSL_CERT_FILE", "typo.pem"), 1, &["SSL_CERT_FILE", "typo.pem"]);
}

#[test]
fn a_route_joins_the_path_sets_the_host_and_adds_no_noise() {
    let provider = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = format!("localhost:{}", provider.local_addr().unwrap().port());
    let pools = json!({
        "a": {"url": format!("http://{host}/api/v1"), "max_active": 9},
        "b": {"url": format!("http://{host}/api/"), "max_active": 9},
    });
    let models = json!({"a": {"pool": "a"}, "b": {"pool": "b"}});
    let folder = Folder::with(json!({"version": 1, "pools": pools, "models": models}).to_string());

    for envoy in envoys() {
        let server = Server::start(folder.serve(0, 0).env("ENVOY", envoy));
        for (model, sent, received) in [
            ("a", "/v1/chat/completions?x=1", "/api/v1/chat/completions?x=1"),
            ("b", "/v1/chat/completions", "/api/v1/chat/completions"),
            ("a", "/v1beta/models/a:generateContent", "/api/v1/v1beta/models/a:generateContent"),
            ("b", "/../x/..//v1/embeddings", "/api/v1/embeddings"),
        ] {
            let _caller = send(server.port, &format!("POST {sent}"), &json!({"model": model}).to_string());
            let lines = BufReader::new(provider.accept().unwrap().0).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            assert_eq!(head[0], format!("POST {received} HTTP/1.1"));
            assert!(head.contains(&format!("host: {host}")), "{head:?}");
            assert!(
                !head.iter().any(|line| line.contains("x-envoy") || line.contains("x-weirgate-cluster")),
                "{head:?}"
            );
        }

        let reply = get(server.port, "/v1/files");
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with("HTTP/1.1 404") && head.contains("content-type: application/json"), "{head}");
        let body: Value = serde_json::from_str(body).unwrap();
        assert!(body["error"]["message"].as_str().unwrap().contains("default_pool"));
    }
}
