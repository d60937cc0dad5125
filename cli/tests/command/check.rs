use crate::support::{FULL_TENANT, Folder, ROOT, SMALLEST, assert_fails, stdout_of, weirgate, with_tenants};

const EXAMPLE_ENVOY: &str = include_str!("../../../envoy/envoy.yaml");

#[test]
fn the_example_policy_is_valid_and_earns_no_warning() {
    let output = weirgate().args(["check", "envoy/policy.yaml"]).current_dir(ROOT).output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8_lossy(&output.stdout), "envoy/policy.yaml is valid\n");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
fn a_warning_does_not_fail_the_check() {
    let folder = Folder::with(format!("{SMALLEST}\ntenants: {{acme: {{weight: 2}}}}"));
    let output = folder.command("check").output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("warning: tenants"));
}

#[test]
fn a_bad_policy_exits_1_and_names_the_cause() {
    for (policy, words) in [
        (SMALLEST.replace("max_active", "max_activ"), &["policy.yaml", "pools.main", "max_active"][..]),
        (SMALLEST.replace('}', ""), &["policy.yaml", "line 3"]),
        (format!("{SMALLEST}version: 1\n"), &["duplicate", "version", "line 4"]),
        (format!("{SMALLEST}---\n{SMALLEST}"), &["document", "line 5"]),
        (SMALLEST.replacen(' ', "\u{a0}", 1), &["line 1 has a no-break space"]),
        ("# nothing yet\n".to_owned(), &["empty"]),
    ] {
        assert_fails(&mut Folder::with(policy).command("check"), 1, words);
    }
    assert_fails(weirgate().args(["check", "missing.yaml"]), 1, &["cannot read missing.yaml"]);
}

#[test]
fn bad_usage_exits_2() {
    let folder = Folder::with(SMALLEST);
    assert_fails(&mut weirgate(), 2, &["Usage"]);
    assert_fails(weirgate().arg("check"), 2, &["POLICY"]);
    assert_fails(folder.command("serve").args(["--workers", "0"]), 2, &["--workers"]);
    assert_fails(folder.command("envoy").args(["--port", "65536"]), 2, &["--port"]);
}

#[test]
fn a_policy_means_the_same_however_it_was_saved() {
    let rendered = |policy: &[u8]| stdout_of(&mut Folder::with(policy).command("envoy"));
    let with_bom = format!("\u{feff}{SMALLEST}");
    let json = r#"{"version": 1, "pools": {"main": {"url": "http://127.0.0.1:8000", "max_active": 16}}}"#;
    for saved in [
        SMALLEST.replace('\n', "\r\n").into_bytes(),
        with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_bom.into_bytes(),
        json.into(),
    ] {
        assert_eq!(rendered(&saved), rendered(SMALLEST.as_bytes()));
    }
}

#[test]
fn a_file_in_another_encoding_is_refused_with_that_cause_whatever_it_holds() {
    let windows = |text: &str| text.chars().map(|letter| letter as u8).collect::<Vec<_>>();
    let policy = Folder::with(windows(&format!("{SMALLEST}# café\n")));
    for command in ["check", "envoy", "serve", "explain", "simulate", "drill"] {
        assert_fails(&mut policy.command(command), 1, &["policy.yaml: line 4: it is not UTF-8", "save the file as"]);
    }
    let unmarked: Vec<_> = SMALLEST.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_fails(&mut Folder::with(unmarked).command("check"), 1, &["policy.yaml: line 1", "UTF-16"]);
    let envoy = Folder::with(windows(&format!("# café\n{EXAMPLE_ENVOY}")));
    assert_fails(&mut envoy.command("check"), 1, &["line 1: it is not UTF-8"]);

    let folder = Folder::with(SMALLEST);
    let body = r#"{"model": "m", "messages": [{"role": "user", "content": "café"}]}"#;
    let marked = format!("\u{feff}{body}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (command, bytes, words) in [
        (&["simulate", "other"][..], windows("length: 1m\ndescription: café"), "other: line 2: it is not UTF-8"),
        (&["explain", "--body", "other"], windows(body), "other: line 1: it is not UTF-8"),
        (&["explain", "--body", "other"], marked, "other: it is UTF-16"),
    ] {
        std::fs::write(folder.0.path().join("other"), bytes).unwrap();
        assert_fails(folder.command(command[0]).args(&command[1..]), 1, &[words]);
    }
}

#[test]
fn a_policy_of_twenty_thousand_tenants_loads_however_it_is_written() {
    let merged = with_tenants(20_000, "{<<: *usual, weight: 2}").replacen("{<<: *usual, weight: 2}", "&usual {}", 1);
    for policy in [with_tenants(20_000, FULL_TENANT), merged] {
        let folder = Folder::with(policy);
        assert_eq!(stdout_of(&mut folder.command("check")), "policy.yaml is valid\n");
        let config = stdout_of(&mut folder.command("envoy"));
        assert!(config.contains("\"tenant-19999\""));
        assert_eq!(stdout_of(&mut Folder::with(config).command("check")), "policy.yaml is valid\n");
    }
}

#[test]
fn a_file_beyond_the_limits_is_told_which() {
    let levels = (1..9).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(10)));
    let swelling = format!("l0: &l0 x\n{}", levels.collect::<String>());
    assert_fails(&mut Folder::with(swelling).command("envoy"), 1, &["too large", "2000000 keys and values"]);
    let deep = format!("version: {}{}", "[".repeat(70), "]".repeat(70));
    assert_fails(&mut Folder::with(deep).command("envoy"), 1, &["line 1: it is nested over 64 levels"]);
}

#[test]
fn a_pools_cluster_that_a_nat_could_cut_earns_a_warning() {
    let warnings = |config: &str| String::from_utf8(Folder::with(config).command("check").output().unwrap().stderr);
    let remote = EXAMPLE_ENVOY.replace("127.0.0.1, port_value: 8000", "llm.test, port_value: 8000");
    assert_eq!(warnings(&remote).unwrap(), "");
    let bare = |config: &str| config.replace("upstream_connection_options", "x").replace("{idle_timeout: 50s}", "{}");
    let found = warnings(&bare(&remote)).unwrap();
    assert!(found.contains("tcp_keepalive.keepalive_time: ") && found.contains(".idle_timeout: "), "{found}");
    assert_eq!(warnings(&bare(EXAMPLE_ENVOY)).unwrap(), "", "nothing stands between two ends on loopback");
}

#[test]
fn a_configuration_that_could_not_get_or_use_a_pools_credential_is_an_error() {
    let policy = "version: 1
other_requests: deny
pools:
  aws: {url: 'https://bedrock-runtime.eu-west-3.amazonaws.com', credential: {aws: {}}, max_active: 1}
  google: {url: 'https://aiplatform.googleapis.com', credential: {google: {key_file: absent.json}}, max_active: 1}
models: {a: {pool: aws}, g: {pool: google}}";
    let config = stdout_of(&mut Folder::with(policy).command("envoy"));
    assert_eq!(stdout_of(&mut Folder::with(&config).command("check")), "policy.yaml is valid\n");
    for (right, wrong, words) in [
        ("v3.AwsRequestSigning", "v3.Other", "nothing signs"),
        ("x-weirgate-unsigned", "x-other", "requests go unsigned"),
        ("region: \"eu-west-3\"", "region: us-east-1", "set it to eu-west-3"),
        ("weirgate-token-", "other-", "https://oauth2.googleapis.com/token for pools.google"),
    ] {
        assert_fails(&mut Folder::with(config.replace(right, wrong)).command("check"), 1, &[words]);
    }
}
