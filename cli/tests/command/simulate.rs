use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Folder, assert_fails};

const TWO_SLOTS: &str = "version: 1
identity: {tenant: {header: x-team}}
pools: {main: {max_active: 2}}
classes: {interactive: {max_wait: 20s}, background: {}}
";
const RETRYING: &str = "version: 1
pools: {main: {max_active: 8}, spare: {max_active: 8}}
models: {big: {pool: main}, small: {pool: spare}}
classes:
  interactive:
    {first_output_timeout: 2s, stall_timeout: 300ms, retry: {budget: 100%}, fallback: [{from: big, to: small}]}
";
const HEADER: &str = "time_s,input_tokens,output_tokens,duration_s";

impl Folder {
    fn and(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn simulate(&self, flags: &str) -> Command {
        let mut command = self.command("simulate");
        command.args(flags.split_whitespace());
        command
    }

    #[track_caller]
    fn simulated(&self, flags: &str, status: i32) -> Value {
        let output = self.simulate(flags).arg("--json").output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

/// `count` requests, `gap` seconds apart, that each take `seconds`.
fn steady(count: u32, gap: f64, seconds: f64) -> String {
    let rows = (0..count).map(|at| format!("\n{},100,200,{seconds}", f64::from(at) * gap));
    HEADER.to_owned() + &rows.collect::<String>()
}

fn each<'a>(list: &'a Value, pointer: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap_or(&Value::Null)).collect()
}

#[test]
fn urgent_work_passes_a_queue_in_which_the_twin_leaves_it() {
    let (batch, chat) = ("2026-03-10T12:00:00Z,100,201,10\n".repeat(6), "2026-03-10T12:00:01Z,7,20,1");
    let header = HEADER.replace("time_s", "time");
    let folder = Folder::with(TWO_SLOTS).and("batch.csv", format!("{header}\n{batch}2026-03-10T12:00:50Z,1,1,1"));
    let folder = folder.and("chat.csv", format!("{header}\n{chat}"));
    let result = folder.simulated("--trace batch.csv,class=Background --trace chat.csv --target 100%", 1);

    let starts = |side: &str| {
        let starts = each(&result[side]["record"]["attempts"], "/from");
        let is_chat = each(&result[side]["record"]["attempts"], "/input_tokens");
        let chat = starts.iter().zip(is_chat).find(|(_, tokens)| *tokens == 7).unwrap().0;
        (chat.as_f64().unwrap().round(), starts.len())
    };
    assert_eq!([starts("weirgate"), starts("twin")], [(10.0, 8), (30.0, 8)]);
    let callers = &result["weirgate"]["figures"]["callers"];
    assert_eq!([each(callers, "/class"), each(callers, "/tenant")], [["interactive", "background"], ["chat", "batch"]]);
    // It came at 1 s, and its first output was due within 5.
    assert_eq!((&callers[0]["late"], &result["verdicts"][0]["finding"]), (&json!(1), &json!("failed")));
}

#[test]
fn batched_embeddings_fit_a_pool_that_they_would_swamp_alone() {
    let policy = |batch| format!("version: 1\npools: {{main: {{max_active: 2}}}}\nclasses: {{bulk: {{{batch}}}}}");
    let folder = Folder::with(policy("batch: {max_wait: 200ms}")).and("alone.yaml", policy(""));
    let folder = folder.and("index.csv", steady(1000, 0.01, 0.3));
    let result = folder.simulated("--trace index.csv,embeds=yes --retries 0 --compare alone.yaml", 0);

    let [batched, alone] = [0, 1].map(|at| &result["results"][at]["weirgate"]);
    let billed = each(&batched["record"]["attempts"], "/input_tokens");
    assert!((45..=50).contains(&billed.len()), "{}", billed.len());
    assert_eq!(billed.iter().map(|tokens| tokens.as_u64().unwrap()).sum::<u64>(), 1000 * 100);
    assert_eq!(batched["figures"]["total"]["useful"], 1000);
    assert!(alone["figures"]["total"]["useful"].as_u64().unwrap() < 200);

    let folder =
        folder.and("outage.yaml", "{description: Down, length: 11s, faults: [{kind: reset, from: 1s, until: 2s}]}");
    let output = folder.simulate("outage.yaml --trace index.csv,embeds=yes --retries 0 --json").output().unwrap();
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    let refused = result["weirgate"]["figures"]["total"]["reasons"]["route_unavailable"].as_u64().unwrap();
    assert!((60..=110).contains(&refused), "{refused}");
}

#[test]
fn rules_classify_the_rows_that_name_no_class() {
    let rules = "rules: [{match: {header: {x-team: etl}}, class: background}]";
    let trace = "time_s,input,output,tenant,streams\n0,1,50,etl,true\n1,1,50,web,true\n2,1,50,web,false";
    let result = Folder::with([TWO_SLOTS, rules].concat()).and("t.csv", trace).simulated("--trace t.csv", 0);
    let callers = &result["weirgate"]["figures"]["callers"];
    assert_eq!(each(callers, "/name"), ["interactive", "interactive/plain", "background"]);
    assert_eq!(each(callers, "/useful"), [1, 1, 1]);

    let policy = [TWO_SLOTS, "rules: [{match: {model: big}, class: background}]"].concat();
    let folder = Folder::with(policy).and("t.csv", "time_s,input,output,model\n0,1,50,BIG");
    assert_eq!(each(&folder.simulated("--trace t.csv", 0)["weirgate"]["figures"]["callers"], "/class"), ["background"]);
}

#[test]
fn the_front_hop_repeats_what_fails_before_any_output_and_nothing_else() {
    let kinds = ["error", "reset", "silence", "error_event", "stall", "cut"];
    let faults = kinds
        .iter()
        .zip(0..)
        .map(|(kind, at)| json!({"kind": kind, "from": format!("{}s", at * 20), "until": format!("{}s", at * 20 + 1)}));
    let scenario = json!({"length": "2m", "faults": faults.collect::<Vec<_>>(), "expect": {"protected": []}});
    let folder = Folder::with(RETRYING).and("t.csv", steady(6, 20.0, 3.0)).and("faults.json", scenario.to_string());
    let result = folder.simulated("faults.json --trace t.csv --retries 0", 0);

    let (ours, twin) = (&result["weirgate"]["record"], &result["twin"]["record"]);
    assert_eq!(each(&ours["calls"], "/1/tries/0/ending"), ["whole", "whole", "whole", "whole", "cut", "cut"]);
    assert_eq!(each(&ours["calls"], "/1/tries/0/actions/0")[..4], ["rerouted"; 4]);
    assert_eq!(each(&ours["attempts"], "/pool"), [0, 1, 0, 1, 0, 1, 0, 1, 0, 0]);
    assert_eq!(each(&ours["attempts"], "/from")[5], 42.0, "a silence ends at first_output_timeout");
    let stalled_for = ours["attempts"][8]["until"].as_f64().unwrap() - 81.5;
    assert!((0.25..0.35).contains(&stalled_for), "{stalled_for}");
    let in_twin = json!([{"failed": 503}, "cut", "hung_up", "cut", "hung_up", "cut"]);
    assert_eq!(json!(each(&twin["calls"], "/1/tries/0/ending")), in_twin);
}

#[test]
fn one_seed_gives_the_same_bytes_and_another_does_not() {
    let folder = Folder::with(RETRYING).and("t.csv", steady(200, 0.5, 2.0));
    let run = |seed: u32| {
        let flags = format!("partial-failure --trace t.csv --load 1.5 --json --report r.html --seed {seed}");
        (folder.simulate(&flags).output().unwrap().stdout, fs::read(folder.0.path().join("r.html")).unwrap())
    };
    let (first, again, other) = (run(7), run(7), run(8));
    assert!(first == again);
    let calls = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap()["weirgate"]["record"]["calls"].take();
    assert!(calls(&first.0) != calls(&other.0));
}

#[test]
fn load_skip_and_length_choose_the_calls() {
    let folder = Folder::with(TWO_SLOTS).and("t.csv", steady(400, 1.0, 0.1));
    let arrivals = |flags: &str| -> Vec<f64> {
        let result = folder.simulated(&format!("--trace t.csv {flags}"), 0);
        each(&result["twin"]["record"]["calls"], "/0/at").iter().map(|at| at.as_f64().unwrap()).collect()
    };
    let tripled = arrivals("--load 3");
    assert!(tripled.len() == 1200 && tripled.iter().zip(0..).all(|(at, call)| *at as u32 == call / 3));
    assert!((70..130).contains(&arrivals("--load 0.25").len()));
    assert_eq!(arrivals("--skip 6m30s --length 3s"), [0.0, 1.0, 2.0]);
}

#[test]
fn a_year_of_idleness_takes_no_time() {
    // Were the filter's ticks played throughout, there would be 300 million.
    let folder = Folder::with(TWO_SLOTS).and("t.csv", steady(2, 365.0 * 86_400.0, 1.0));
    assert_eq!(folder.simulated("--trace t.csv --report r.html", 0)["weirgate"]["figures"]["total"]["useful"], 2);
}

#[test]
fn a_budget_turns_with_the_traces_own_clock() {
    let policy = "version: 1\npools: {main: {max_active: 2}}\nmodels: {big: {price: {input: 0, output: 1000}}}
classes: {interactive: {max_output_tokens: 1000, budget: {amount: 1, per: day}}}";
    let rows = ["10T23:58", "10T23:59", "11T00:01"].map(|time| format!("\n2026-03-{time}:00Z,10,1000")).concat();
    let result = Folder::with(policy).and("t.csv", format!("time,input,output{rows}")).simulated("--trace t.csv", 0);
    let endings = each(&result["weirgate"]["record"]["calls"], "/1/tries/0/ending");
    assert_eq!(json!(endings), json!(["whole", {"refused": "budget_exhausted"}, "whole"]));
}

#[test]
fn the_least_capacity_is_what_the_traffic_keeps_busy() {
    // One call each second for 6.5 seconds keeps seven slots busy.
    let policy = TWO_SLOTS.replace("max_active: 2", "max_active: 2, requests_per_minute: 600");
    let folder = Folder::with(policy).and("t.csv", steady(200, 1.0, 6.5));
    let result = folder.simulated("--trace t.csv --least-capacity --target 100% --on-time 200ms", 0);
    let found = &result["least_capacity"];
    assert_eq!([&found["max_active"], &found["twin_max_active"], &found["written_max_active"]], [7, 7, 2]);
    assert_eq!(result["policy_as_played"]["pools"]["main"], json!({"max_active": 7, "requests_per_minute": 2100}));

    let hopeless = "--trace t.csv --least-capacity --on-time 10ms";
    assert_fails(&mut folder.simulate(hopeless), 1, &["even with 2048 slots", "`interactive` 0% useful"]);
    assert_fails(&mut folder.simulate("--trace t.csv,class=background --least-capacity"), 1, &["--protect"]);
    assert_fails(&mut folder.simulate("--trace t.csv --least-capacity=spare"), 1, &["no pool `spare`"]);
}

#[test]
fn a_search_keeps_the_scenarios_calls_however_large_the_pool_grows() {
    let scenario = "length: 1m\ntraffic: [{class: interactive, load: 2}]\nfaults: [{kind: error}]";
    let folder = Folder::with(TWO_SLOTS.replace("active: 2", "active: 16, adaptive: [8]")).and("down.yaml", scenario);
    assert_fails(&mut folder.simulate("down.yaml --least-capacity --retries 0"), 1, &["even with 16384 slots"]);
}

#[test]
fn two_policies_get_the_same_calls_and_the_first_decides_the_status() {
    let scenario = "length: 1m\ntraffic: [{class: interactive, load: 0.5}]";
    let folder = Folder::with(TWO_SLOTS.replace("active: 2", "active: 16")).and("small.yaml", TWO_SLOTS);
    let folder = folder.and("calm.yaml", scenario);
    let results = &folder.simulated("calm.yaml --compare small.yaml", 0)["results"];
    assert_eq!(each(results, "/passed"), [true, false]);
    let [ours, theirs] = [0, 1].map(|at| each(&results[at]["weirgate"]["record"]["calls"], "/0"));
    assert!(ours == theirs && ours.len() > 500);
}

#[test]
fn the_page_does_not_grow_with_the_trace() {
    let size = |rows: u32| {
        let lines = (0..rows).map(|at| format!("\n{},5,{},tenant-{at}", at * 20, 1 + at % 90));
        let folder =
            Folder::with(TWO_SLOTS).and("t.csv", "time_ms,input,output,tenant".to_owned() + &lines.collect::<String>());
        let output = folder.simulate("--trace t.csv --retries 0 --report r.html").output().unwrap();
        assert!(output.stdout.ends_with(b"The report is in r.html\n") && output.stdout.len() < 6000);
        fs::metadata(folder.0.path().join("r.html")).unwrap().len()
    };
    let (small, large) = (size(100), size(5000));
    assert!(large < small * 5 / 4, "{small} and {large} bytes");
}

#[test]
fn mistakes_are_named() {
    let trace =
        "time_s,input,output,class,model,action\n0,1,1,interactive,big,\n1,1,,odd,big,refused\n2,1,1,urgent,huge,";
    let folder = Folder::with(RETRYING).and("t.csv", trace).and("bad.csv", "time_s,input,output\n0,1,x");
    for (flags, status, words) in [
        ("--trace t.csv", 1, &["t.csv: line 4", "no class `urgent`", ",class=NAME"][..]),
        ("--trace t.csv,class=interactive", 1, &["t.csv: line 4", "no model `huge`", ",model=NAME"]),
        ("--trace bad.csv", 1, &["bad.csv: line 2", "`output` is `x`"]),
        ("--trace none.csv", 1, &["cannot read none.csv"]),
        ("--trace t.csv --skip 1h", 1, &["--skip leaves nothing"]),
        ("--trace t.csv --length 2s --protect nobody", 1, &["nobody"]),
        ("--trace t.csv --report none/r.html", 1, &["a folder that exists"]),
        ("--load 1000", 1, &["at most 2000000"]),
        ("--trace t.csv,klass=x", 2, &["`klass`"]),
        ("--load 0", 2, &["from 0.001 to 1000"]),
        ("--target 99", 2, &["%"]),
    ] {
        assert_fails(&mut folder.simulate(flags), status, words);
    }
}

#[test]
fn a_trace_repeats_only_the_prompts_that_it_says_are_the_same() {
    let rows = ["0,a", "0.5,a", "5,a", "5,b", "6,", "7,", "70,a"].map(|row| format!("\n{row},100,200,1"));
    let trace = "time_s,Prompt Hash,input_tokens,output_tokens,duration_s".to_owned() + &rows.concat();
    let folder = Folder::with(TWO_SLOTS.replace("max_wait: 20s", "cache: {ttl: 1m}"));
    let folder = folder.and("calls.csv", trace).and("old.yaml", TWO_SLOTS);
    let compared = folder.simulated("--trace calls.csv --compare old.yaml --report page.html", 0);
    let totals = |name| each(&compared["results"], &format!("/weirgate/figures/total/{name}"));
    assert_eq!(json!(["useful", "cached", "attempts"].map(totals)), json!([[7, 7], [2, 0], [5, 7]]));
    let doubled = folder.simulated("--trace calls.csv --load 2", 0);
    assert_eq!(doubled["weirgate"]["figures"]["total"]["cached"], 4);
}

#[test]
fn too_few_calls_to_tell_are_no_pass() {
    let late = "time_s,input,output,first_output_s,duration_s\n0,9,9,8,9";
    let folder = Folder::with(TWO_SLOTS).and("late.csv", late).and("queued.csv", steady(4, 0.0, 1.0));
    let verdicts = &folder.simulated("--trace late.csv", 0)["verdicts"];
    assert_eq!(each(verdicts, "/finding"), ["not_exercised"; 7]);
    let answer = verdicts[0]["answer"].as_str().unwrap();
    assert!(answer.starts_with("Too few calls to tell. In doubt: `interactive` 0 of 1 useful."), "{answer}");

    let verdicts = &folder.simulated("--trace queued.csv", 0)["verdicts"];
    assert_eq!(each(verdicts, "/finding"), ["not_exercised"; 7]);
    assert!(verdicts[1]["answer"].as_str().unwrap().starts_with("Too few calls to tell."), "{verdicts}");
    assert_fails(&mut folder.simulate("--trace late.csv --least-capacity"), 1, &["does not meet the target"]);

    let folder = folder.and("down.yaml", "{length: 1m, faults: [{kind: error}], expect: {exercised: retries}}");
    let verdicts = &folder.simulated("down.yaml --trace late.csv", 1)["verdicts"];
    assert!(
        !each(verdicts, "/finding").contains(&&json!("passed")) && verdicts[2]["finding"] == "failed",
        "{verdicts}"
    );
}

#[test]
fn callers_that_each_lose_their_only_call_are_not_protected() {
    let rows: String = (0..30).map(|number| format!("\n{},9,9,8,9,team-{number}", 10 * number)).collect();
    let folder = Folder::with(TWO_SLOTS).and("t.csv", format!("time_s,input,output,ttft_s,duration_s,tenant{rows}"));
    let verdict = &folder.simulated("--trace t.csv", 1)["verdicts"][0];
    assert!(verdict["finding"] == "failed" && verdict.to_string().contains("together: 0% useful"), "{verdict}");
}
