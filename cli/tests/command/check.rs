use crate::support::{Folder, ROOT, SMALLEST, assert_fails, stdout_of, weirgate};

#[test]
fn the_example_policy_is_valid_and_earns_no_warning() {
    let output = weirgate().args(["check", "envoy/policy.yaml"]).current_dir(ROOT).output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8_lossy(&output.stdout), "envoy/policy.yaml is valid\n");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

#[test]
fn a_warning_does_not_fail_the_check() {
    let folder = Folder::with(SMALLEST.replace("16", "16, credential: {env: KEY}"));
    let output = folder.command("check").output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("warning: other_requests"));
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
