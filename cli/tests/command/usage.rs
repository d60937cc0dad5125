use std::fs;
use std::io::Write;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::{Folder, assert_fails, stdout_of};

/// As the first release wrote them: served, refused, and for one of the gate's own routes.
const RECORDS: [&str; 3] = [
    r#"{"start_time":"2026-11-30T23:59:59.900Z","class":"interactive","tenant":"acme","workload":null,"action":"rerouted","reason":null,"model":"big","streams":true,"pool":"spare","served_by":"small","stage":"open","attempts":1,"outcome":"success","queue_ms":0,"dispatch_ms":1,"first_output_ms":80,"duration_ms":900,"input_tokens":100,"cache_read_tokens":1000,"cache_write_tokens":10,"output_tokens":20,"tokens_estimated":false,"cost":0.25}"#,
    r#"{"start_time":"2026-12-01T00:00:00.000Z","class":"background","tenant":"Zoë","workload":null,"action":"refused","reason":"queue_full","model":"big","streams":false,"pool":"main","served_by":null,"stage":"normal","attempts":0,"outcome":null,"queue_ms":0,"dispatch_ms":null,"first_output_ms":null,"duration_ms":0,"input_tokens":5000,"cache_read_tokens":0,"cache_write_tokens":0,"output_tokens":0,"tokens_estimated":true,"cost":0.0}"#,
    r#"{"start_time":"2026-12-01T00:00:01.000Z","class":null,"tenant":"none","workload":null,"action":"answered","reason":null}"#,
];
const HEADER: &str = "requests,refused,estimated,input_tokens,cache_read_tokens,cache_write_tokens,output_tokens,cost";
const ROWS: [&str; 2] = ["1,0,0,100,1000,10,20,0.250000", "1,1,0,0,0,0,0,0.000000"];

fn usage(folder: &Folder, flags: &str) -> Command {
    let mut command = folder.command("usage");
    command.args(["--format", "csv"]).args(flags.split_whitespace());
    command
}

fn each(wrap: impl Fn(&str) -> String) -> Vec<u8> {
    RECORDS.map(wrap).join("\n").into()
}

#[test]
fn it_sums_by_any_fields_for_a_period() {
    let (folder, [served, refused]) = (Folder::with(each(str::to_owned)), ROWS);
    for (flags, expected) in [
        ("--by day,model", format!("day,model,{HEADER}\n2026-11-30,small,{served}\n2026-12-01,big,{refused}\n")),
        ("--by key,class --month 2026-11", format!("key,class,{HEADER}\n,interactive,{served}\n")),
        ("--since 2026-12-01", format!("tenant,{HEADER}\nZoë,{refused}\n")),
        ("--until 2026-12-01T01:00+01:00 ./policy.yaml", format!("tenant,{HEADER}\nacme,{served}\n")),
    ] {
        assert_eq!(stdout_of(&mut usage(&folder, flags)), expected);
    }
}

#[test]
fn it_reads_logs_as_they_come() {
    let gzipped = |line: &str| {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        writeln!(packer, "{line}").unwrap();
        packer.finish().unwrap()
    };
    let forged = json!({"start_time": "2026-11-30T10:00:00Z", "user_agent": RECORDS[0]});
    let logs = [
        RECORDS.map(gzipped).concat(),
        each(|line| format!("\u{feff}{line}\r\n\r\n-\r")),
        each(|line| {
            format!("[2026-11-30 10:00:00][warning] {{\"weirgate\":\"audit\"}}\n{forged}\n10:00Z stdout F {line}")
        }),
        each(|line| json!({"log": format!("{line}\n"), "stream": "stdout"}).to_string()),
        each(|line| format!(r#"{{"start_time":"2026-01-01T00:00:00Z","weirgate":{line}}}"#)),
        format!("[{}]", RECORDS.join(",")).into(),
        format!("\u{feff}{}", RECORDS.join("\n")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for log in logs {
        let printed = stdout_of(&mut usage(&Folder::with(log), ""));
        assert_eq!(printed, format!("tenant,{HEADER}\nZoë,{}\nacme,{}\n", ROWS[1], ROWS[0]));
    }
}

#[test]
fn a_damaged_record_is_named_and_the_rest_is_summed() {
    for damaged in [&RECORDS[0][..200], &RECORDS[0][200..], &RECORDS[0].replace("0.25", "\"a lot\"")] {
        let output = usage(&Folder::with(format!("{}\n{damaged}", RECORDS[0])), "").output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("policy.yaml: line 2: a record"));
        assert!(String::from_utf8_lossy(&output.stdout).ends_with(&format!("acme,{}\n", ROWS[0])));
    }
    let folder = Folder::with("tenant,cost\nacme,5\n");
    assert_fails(&mut usage(&folder, ""), 1, &["no line holds a decision record"]);
    fs::write(folder.0.path().join("cut.gz"), [0x1f, 0x8b, 8]).unwrap();
    assert_fails(&mut usage(&folder, "cut.gz"), 1, &["cannot read cut.gz"]);
}

#[test]
fn names_stay_text_in_a_spreadsheet() {
    for (name, cell) in [
        ("=1+1", "'=1+1"),
        ("@x", "'@x"),
        ("007", "'007"),
        ("MAR1", "'MAR1"),
        ("a;=b", "a;'=b"),
        ("marketing", "marketing"),
    ] {
        let folder = Folder::with(RECORDS[0].replace(r#""acme""#, &Value::from(name).to_string()));
        assert_eq!(stdout_of(&mut usage(&folder, "")).lines().nth(1), Some(&*format!("{cell},{}", ROWS[0])));
    }
}
