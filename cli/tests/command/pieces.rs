//! What `weirgate envoy --for` says. The integration tests run what it prints.

use std::process::Command;

use serde_json::Value;

use crate::support::{Folder, SMALLEST, assert_fails, stdout_of};

const ISTIO: &str = "--for istio --host llm.test --image r.test/w:1 --gateway edge --listener 8080";
const ENVOY_GATEWAY: &str = "--for envoy-gateway --host llm.test --image r.test/w:1 --gateway edge --listener http";

fn pieces(folder: &Folder, flags: &str) -> Command {
    let mut command = folder.command("envoy");
    command.args(flags.split(' '));
    command
}

#[test]
fn a_missing_or_misplaced_flag_is_named() {
    let folder = Folder::with(SMALLEST);
    for (flags, named) in [
        ("--for listener".to_owned(), "--host"),
        ("--host llm.test".to_owned(), "--for"),
        ("--for listener --host https://llm.test".to_owned(), "no scheme"),
        ("--for listener --host llm.test --gateway edge".to_owned(), "--gateway"),
        ("--for listener --host llm.test --port 80".to_owned(), "--port"),
        ("--for istio --host llm.test".to_owned(), "--image"),
        (format!("{ISTIO} --module x.wasm"), "--module"),
        (ISTIO.replace("8080", "http"), "the port"),
        (ENVOY_GATEWAY.replace("edge", "a=b"), "--gateway"),
    ] {
        assert_fails(&mut pieces(&folder, &flags), 2, &[named]);
    }
    let named_oddly = Folder::with(format!("{SMALLEST}name: My Policy\n"));
    assert_fails(&mut pieces(&named_oddly, ISTIO), 1, &["name:", "lower-case"]);
}

#[test]
fn an_istio_gateway_can_be_chosen_by_a_label() {
    let manifests = stdout_of(&mut pieces(&Folder::with(SMALLEST), &ISTIO.replace("edge", "istio=ingressgateway")));
    let manifests: Vec<Value> = serde_saphyr::from_multiple(&manifests).unwrap();
    assert_eq!(manifests[0]["spec"]["workloadSelector"]["labels"], serde_json::json!({"istio": "ingressgateway"}));
}

#[test]
fn it_warns_of_what_the_pieces_cannot_see_to() {
    let warnings = |policy: &str, flags| {
        let output = pieces(&Folder::with(policy), flags).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!(warnings(SMALLEST, ISTIO) + &warnings(SMALLEST, ENVOY_GATEWAY), "");

    let policy = "version: 1\npools: {main: {max_active: 2000}}\nidentity: {tenant: {jwt_claim: sub}}";
    let (istio, gateway) = (warnings(policy, ISTIO), warnings(policy, ENVOY_GATEWAY));
    assert!(istio.contains("outbound|") && istio.contains("`jwt_payload` to `payload`"), "{istio}");
    assert!(gateway.contains("httproute/") && gateway.contains("circuit breakers"), "{gateway}");
}

/// Each object that has a `load_assignment`, at any depth.
fn clusters(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(fields) if fields.contains_key("load_assignment") => vec![value],
        Value::Object(fields) => fields.values().flat_map(clusters).collect(),
        Value::Array(items) => items.iter().flat_map(clusters).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn every_cluster_that_leaves_envoy_has_keepalive_and_an_idle_timeout() {
    let services = "store: {s3: {url: 'http://127.0.0.1:8333', bucket: jobs}}\n\
                    fleet: {name: prod, etcd: {url: 'http://127.0.0.1:2379'}}";
    let folder = Folder::with(format!("{SMALLEST}{services}"));
    for flags in ["--port 1", "--for listener --host llm.test", ISTIO, ENVOY_GATEWAY] {
        let documents = Value::Array(serde_saphyr::from_multiple(&stdout_of(&mut pieces(&folder, flags))).unwrap());
        let mut clusters = clusters(&documents);
        clusters.retain(|cluster| !cluster.to_string().contains("envoy_internal_address"));
        assert_eq!(clusters.len(), 3, "{flags}");
        for cluster in clusters {
            let http = &cluster["typed_extension_protocol_options"];
            let http = &http["envoy.extensions.upstreams.http.v3.HttpProtocolOptions"];
            assert_eq!(http["common_http_protocol_options"]["idle_timeout"], "50s", "{cluster}");
            assert_eq!(cluster["upstream_connection_options"]["tcp_keepalive"]["keepalive_time"], 30, "{cluster}");
        }
    }
}
