use std::process::Command;

use crate::support::{assert_fails, stdout_of, weirgate};

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = stdout_of(weirgate().args(["completions", "bash"]));
    let complete = |words: &str| {
        let ask = format!(
            r#"COMP_WORDS=(weirgate {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _weirgate weirgate "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo "${{COMPREPLY[@]}}""#
        );
        stdout_of(Command::new("bash").args(["-c", &format!("{script}\n{ask}")]))
    };
    assert_eq!(complete("sch"), "schema\n");
    assert_eq!(complete("serve --wor"), "--workers\n");
    assert_eq!(complete("envoy --for is"), "istio\n");
    assert_fails(weirgate().args(["completions", "csh"]), 2, &["zsh"]);
}
