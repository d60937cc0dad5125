//! What `weirgate envoy --for` says. The integration tests run what it prints.

use std::process::Command;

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
    let manifests: Vec<serde_json::Value> = serde_saphyr::from_multiple(&manifests).unwrap();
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
