use std::sync::Arc;

use super::*;

const CLEAN: &str = "\
timestamp,input_tokens,output_tokens,tenant,duration_s
2024-03-14 21:15:00.25,1200,10,café,1.5
2024-03-14 21:15:02,30,2500,acme,12.25
2024-03-15 09:00:00,7,1,acme,0.5
";
const TIMES: [&str; 3] = ["2024-03-14 21:15:00.25", "2024-03-14 21:15:02", "2024-03-15 09:00:00"];

fn read(bytes: impl AsRef<[u8]>, options: &str) -> Result<Trace> {
    Trace::parse(bytes.as_ref(), &format!("trace{options}").parse()?)
}

/// Without the line numbers, which a title or a blank row moves.
#[track_caller]
fn rows(bytes: impl AsRef<[u8]>, options: &str) -> Vec<Row> {
    read(bytes, options).unwrap().rows.into_iter().map(|row| Row { line: 0, ..row }).collect()
}

fn with_times(times: [&str; 3]) -> String {
    TIMES.iter().zip(times).fold(CLEAN.into(), |text, (old, new)| text.replace(old, &format!("\"{new}\"")))
}

fn millis(trace: &Trace) -> Vec<u128> {
    trace.rows.iter().map(|row| row.at.as_millis()).collect()
}

#[test]
fn a_clean_file_gives_its_requests() {
    let trace = read(CLEAN, "").unwrap();
    let first = Row {
        turn: None,
        question: None,
        line: 2,
        at: Duration::ZERO,
        sender: Arc::new(Sender { tenant: Some("café".into()), ..Sender::default() }),
        input_tokens: 1200,
        output_tokens: 10,
        first_output: None,
        duration: Some(Duration::from_millis(1500)),
        was_unanswered: false,
    };
    assert_eq!(trace.rows[0], first);
    assert_eq!(millis(&trace), [0, 1750, 42_299_750]);
    assert_eq!((trace.start, trace.notes), (Some(Duration::from_millis(1_710_450_900_250)), vec![]));
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_result() {
    let (header, body) = CLEAN.split_once('\n').unwrap();
    let (semicolons, tabs) = (CLEAN.replace(',', ";"), CLEAN.replace(',', "\t"));
    let reversed: Vec<_> = body.lines().rev().collect();
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        format!("\u{feff}{}", CLEAN.trim_end()),
        CLEAN.replace('\n', "\n\n  \n,,,,\n"),
        CLEAN.replace('\n', ",\n").replace(',', " , "),
        format!("Requests by time, March\n\nsep=,\n{CLEAN}"),
        format!("TIMESTAMP,ContextTokens,Generated Tokens,Tenant,Duration (s)\n{body}"),
        format!("{header}\n{}", reversed.join("\n")),
        CLEAN.replace("1.5\n", &format!("1.5\n{header}\n")),
        CLEAN.replace("1200", "\"1,200\"").replace(",30,", ",30.0,").replace("1.5", "1500 ms"),
        CLEAN.replace('é', "e\u{301}"),
        CLEAN.replace("timestamp", "date,time").replace(' ', ","),
        semicolons.replace('.', ",").replace("1200", "1.200").replace("2500", "2\u{a0}500"),
        semicolons,
        tabs.replace('.', ","),
    ];
    for text in texts {
        assert_eq!(rows(&text, ""), rows(CLEAN, ""), "{text}");
    }
    for encode in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<_> = format!("\u{feff}{tabs}").encode_utf16().flat_map(encode).collect();
        assert_eq!(rows(bytes, ""), rows(CLEAN, ""));
    }
}

#[test]
fn times_may_be_spelled_in_many_ways() {
    let spellings = [
        ["2024-03-14T21:15:00.250Z", "2024-03-15T02:45:02+05:30", "2024-03-15T04:00:00-0500"],
        ["14/03/2024 21:15:00.25", "14/03/2024 21:15:02", "15/03/2024 09:00:00"],
        ["3/14/24 9:15:00.25 PM", "3/14/24 9:15:02 PM", "3/15/24 9:00:00 AM"],
        ["14.03.2024 21:15:00.25", "14.03.2024 21:15:02", "15.03.2024 09:00:00"],
        ["2024/03/14 21:15:00.25 UTC", "2024/03/14 21:15:02 UTC", "2024/03/15 09:00:00 UTC"],
        ["14 Mar 2024 21:15:00.25", "14 Mar 2024 21:15:02", "15 Mar 2024 09:00:00"],
        ["14/Mar/2024:22:15:00.25 +0100", "14/Mar/2024:21:15:02 +0000", "15/Mar/2024:09:00:00 +0000"],
        ["1710450900.25", "1710450902", "1710493200"],
        ["1710450900250", "1710450902000", "1710493200000"],
        ["1710450900250000000", "1710450902000000000", "1710493200000000000"],
    ];
    for times in spellings {
        assert_eq!(read(with_times(times), "").unwrap(), read(CLEAN, "").unwrap(), "{times:?}");
    }
    let serial = with_times(["45365.8854195602", "45365.8854398148", "45366.375"]);
    assert_eq!(rows(serial, ",time=days"), rows(CLEAN, ""));
}

#[test]
fn published_formats_bring_their_own_units() {
    let burst = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type,Elapsed time\n\
                 5,ChatGPT,472,18,490,API log,3\n45,GPT-4,10,0,10,API log,1\n";
    let trace = read(burst, "").unwrap();
    assert_eq!((millis(&trace), trace.start), (vec![0, 40_000], None));
    assert_eq!(trace.rows[0].duration, Some(Duration::from_secs(3)));
    assert_eq!(trace.rows[1].sender.model.as_deref(), Some("GPT-4"));

    let mooncake = r#"{"timestamp": 0, "input_length": 900, "output_length": 5, "hash_ids": [1, 2]}
                      {"timestamp": 45, "input_length": 800, "output_length": 6, "hash_ids": []}"#;
    assert_eq!(millis(&read(mooncake, "").unwrap()), [0, 45]);
    assert_eq!(millis(&read(mooncake, ",time=s").unwrap()), [0, 45_000]);
}

#[test]
fn decision_records_are_a_trace_and_a_refusal_gets_its_classs_usual_output() {
    let records = [
        r#""class":"chat","input_tokens":9,"output_tokens":40,"first_output_ms":80,"duration_ms":950,"dispatch_ms":50"#,
        r#""class":"etl","input_tokens":2,"cache_read_tokens":7,"output_tokens":700,"streams":false,"reason":null"#,
        r#""class":"chat","input_tokens":55,"output_tokens":0,"duration_ms":400,"action":"refused""#,
        r#""class":"etl","input_tokens":66,"output_tokens":3,"action":"served","outcome":"failure""#,
    ];
    let log = |line: fn(usize, &str) -> String| {
        records.iter().enumerate().map(|(second, record)| line(second, record)).collect::<Vec<_>>().join("\n")
    };
    let flat = log(|at, record| format!(r#"{{"start_time":"2026-03-10T12:00:0{at}Z",{record}}}"#));
    let nested =
        log(|at, it| format!(r#"{{"start_time":"2026-03-10T12:00:0{at}Z","duration":7,"weirgate":{{{it}}}}}"#));
    let trace = read(nested + "\n{\"start_time\":\"2026-03-10T12:00:09Z\",\"weirgate\":null}", "").unwrap();
    assert_eq!(trace.rows, read(flat + "\n-\n{\"action\":\"passed\",\"input_tokens\":0}", "").unwrap().rows);
    let in_strings = log(|at, it| {
        let record = format!(r#"{{"start_time":"2026-03-10T12:00:0{at}Z",{it}}}"#);
        serde_json::json!({"weirgate": record}).to_string()
    });
    assert_eq!(trace.rows, read(in_strings, "").unwrap().rows);

    let shapes: Vec<_> = trace.rows.iter().map(|row| (row.input_tokens, row.output_tokens, row.duration)).collect();
    assert_eq!(shapes, [(9, 40, Some(Duration::from_millis(900))), (9, 700, None), (55, 40, None), (66, 700, None)]);
    assert_eq!(
        (trace.rows[0].first_output, trace.rows[1].sender.streams),
        (Some(Duration::from_millis(80)), Some(false))
    );
    assert!(trace.notes[0].starts_with("1 row with no token counts, from line 5"), "{:?}", trace.notes);
    assert!(trace.notes[1].starts_with("2 rows with no whole answer"), "{:?}", trace.notes);
}

#[test]
fn only_real_answers_say_how_long_an_answer_is() {
    let lines = ["40,served,no", "0,served,yes", "0,served,yes", "0,deferred,no", "0,cached,no"];
    let lines = lines.iter().enumerate().map(|(second, line)| format!("\n{second},9,{line}"));
    let text = "time_s,input,output,action,embeds".to_owned() + &lines.collect::<String>();
    assert_eq!(rows(text, "").iter().map(|row| row.output_tokens).collect::<Vec<_>>(), [40, 0, 0, 40, 40]);
}

#[test]
fn an_ambiguous_file_is_refused_until_it_is_explained() {
    let dates = with_times(["04/03/2024 21:15:00.25", "04/03/2024 21:15:02", "05/03/2024 09:00:00"]);
    let numbers = "time_s;input_tokens;output_tokens\n0;1;1\n1.500;1;1\n";
    let units = "time,input_tokens,output_tokens\n0,1,1\n1500,1,1\n";
    let imitation = "timestamp,input_length,output_length\n0,1,1\n1.5,1,1\n";
    let cases = [
        (&*dates, "line 4: `timestamp` is `05/03/2024 09:00:00`", ",time=day-first", 42_299_750),
        (numbers, "line 3: `1.500`", ",decimal=comma", 1_500_000),
        (units, "line 2: `time` is `0`", ",time=ms", 1500),
        (imitation, "line 3: `timestamp` is `1.5`", ",time=s", 1500),
    ];
    for (text, start, fix, span_ms) in cases {
        let message = format!("{:#}", read(text, "").unwrap_err());
        assert!(message.starts_with(start) && message.contains(fix), "{message}");
        assert_eq!(read(text, fix).unwrap().span().as_millis(), span_ms);
    }
}

#[test]
fn a_broken_file_names_its_line_and_the_cause() {
    let spaced = CLEAN.replace("1.5\n", "1.5\n\n\n").replace('\n', "\r\n");
    let cases = [
        (spaced.replace("2500", "many"), "line 5: `output_tokens` is `many`: that is not a number"),
        (CLEAN.replace("2500", "-3"), "line 3: `output_tokens` is `-3`: it must be from 0"),
        (CLEAN.replace("2500", "2.5"), "line 3: `output_tokens` is `2.5`: that is not a whole number"),
        (CLEAN.replace("2500", "2,500"), "line 3: the header has 5 cells, and this line has 6"),
        (CLEAN.replace(",30,", ",,"), "line 3: it has no `input_tokens`"),
        (CLEAN.replace("12.25", "NaN"), "line 3: `duration_s` is `NaN`"),
        (CLEAN.replace("12.25", "\"12"), "line 3: a quote opens here"),
        (CLEAN.replace("duration_s", "duration"), "line 2: `duration` is `1.5`: its unit is unknown"),
        (CLEAN.replace("café", "\u{1b}[31m"), "line 2: `tenant` is `\\u{1b}[31m`: a name cannot hold"),
        (CLEAN.replace("2024-03-15", "1970-01-01"), "line 4: its time is 19796 days from that of line 3"),
        (CLEAN.replace("2024-03-15", "2024-02-30"), "line 4: `timestamp` is `2024-02-30 09:00:00`: that is not"),
        (format!("{CLEAN}Total,1237,2511,,\n"), "line 5: `timestamp` is `Total`"),
        (format!("Title\n{}", CLEAN.replace("input_tokens", "size")), "line 2: no column is called `input_tokens`"),
        (CLEAN.replace("tenant", "Input Tokens"), "line 1: two columns are called `Input Tokens`"),
        (format!("{CLEAN}{}", "x".repeat(MAX_LINE_BYTES + 1)), "line 5: it is longer than 1 MiB"),
        ("1,2,3\n".into(), "line 1: no header"),
        ("time,input,output\n".into(), "it has no requests"),
        ("time_s,input,output\n1,2,\n".into(), "no request has output tokens"),
        ("{\"time_s\":1,\"input\":1,\"output\":1}\n\n{\"time_s\":".into(), "line 3: it is not one whole JSON object"),
        ("[{\"time_s\":1}]".into(), "it is one JSON array"),
        (" \n".into(), "it is empty"),
    ];
    for (text, start) in cases {
        let message = format!("{:#}", read(text, "").unwrap_err());
        assert!(message.starts_with(start), "expected {start}, got {message}");
    }
    let latin: Vec<_> = CLEAN.chars().map(|letter| letter as u8).collect();
    assert!(format!("{:#}", read(latin, "").unwrap_err()).ends_with("save the file as UTF-8"));
}

#[test]
fn options_after_the_name_replace_the_columns() {
    let source: Source = "a,b.csv,class=background,tenant=etl".parse().unwrap();
    assert_eq!(source.path.to_str(), Some("a,b.csv"));
    let sender = Sender { class: Some("background".into()), tenant: Some("etl".into()), ..Sender::default() };
    assert!(Trace::parse(CLEAN.as_bytes(), &source).unwrap().rows.iter().all(|row| *row.sender == sender));
    let odd = format!("time_s,input,output,tenant,embeds,respond_async\n0,1,1,{},maybe,maybe", "x".repeat(512));
    assert_eq!(rows(odd, ",embeds=no,respond_async=yes")[0].sender.respond_async, Some(true));
    for (flag, words) in [("a,clas=x", "`clas` is not"), ("a,time=h", "day-first"), ("a,model=x,model=y", "twice")] {
        assert!(flag.parse::<Source>().unwrap_err().to_string().contains(words));
    }
}

const TOTALS: &str = "\
start_time,end_time,start_time_iso,end_time_iso,num_model_requests,model,input_tokens,output_tokens,input_cached_tokens
1773144000,1773144060,2026-03-10T12:00:00+00:00,2026-03-10T12:01:00+00:00,3000.0,big,9000000007.0,50003.0,512.0
1773144060,1773144120,2026-03-10T12:01:00+00:00,2026-03-10T12:02:00+00:00,,,,,
1773144120,1773144180,2026-03-10T12:02:00+00:00,2026-03-10T12:03:00+00:00,0,,0,0,0
1773144180,1773144240,2026-03-10T12:03:00+00:00,2026-03-10T12:04:00+00:00,200,small,1000,400,0
";

#[test]
fn a_row_of_totals_is_that_many_calls_within_its_period_and_keeps_every_token() {
    let trace = read(TOTALS, "").unwrap();
    let mut minutes = BTreeMap::<_, (u32, u64, u64)>::new();
    for row in &trace.rows {
        let since_noon = (trace.start.unwrap() + row.at).as_secs() - 1_773_144_000;
        let sums = minutes.entry((since_noon / 60, row.sender.model.as_deref().unwrap())).or_default();
        *sums = (sums.0 + 1, sums.1 + u64::from(row.input_tokens), sums.2 + u64::from(row.output_tokens));
    }
    assert_eq!(minutes, [((0, "big"), (3000, 9_000_000_007, 50_003)), ((3, "small"), (200, 1000, 400))].into());
    assert!(trace.rows[0].at.is_zero() && trace.rows.is_sorted_by_key(|row| row.at));
    assert!((1350..1650).contains(&trace.rows.partition_point(|row| row.at.as_secs() < 30)));
    assert!(trace.notes[1].starts_with("2 rows with totals: played as 3200 calls"), "{:?}", trace.notes);
}

#[test]
fn totals_take_their_period_from_a_date_or_the_command_line() {
    let daily = read("date,requests,prompt_tokens,completion_tokens\n2026-03-10,500,5000,500", "").unwrap();
    assert_eq!((daily.rows.len(), daily.span().as_secs() / 3600), (500, 23));
    let line = r#"{"timestamp": "2026-03-10T12:00:00Z", "request_count": 500, "input": 5000, "output": 500}"#;
    assert_eq!(read(line, ",period=1h").unwrap().span().as_secs() / 60, 59);
    assert_eq!(rows(CLEAN.replace('\n', ",1\n").replacen(",1\n", ",requests\n", 1), ""), rows(CLEAN, ""));
}

#[test]
fn totals_that_cannot_be_played_are_refused_with_that_cause() {
    let modest = TOTALS.replace("9000000007", "9000");
    for (text, words) in [
        (modest.replace("end_time", "other"), "line 2: it is a total of 3000 requests, but does not say over what"),
        (modest.replace("num_model_requests", "x"), "line 2: each row starts and ends on a whole minute, so it is a"),
        (modest.replace(",200,", ",,"), "line 5: it has tokens, but no `num_model_requests`"),
        (modest.replace(",200,", ",4997001,"), "line 5: the totals up to here are over 5000000 requests"),
        (modest.replace("1773144240,", "1773144000,"), "line 5: its end must be within 31 days after its start"),
        ("usage_date_utc,usage_input_tokens_no_cache,usage_output_tokens\n2026-03-10,9,9".into(), "a day's total"),
    ] {
        let message = format!("{:#}", read(text, "").unwrap_err());
        assert!(message.contains(words), "expected {words}, got {message}");
    }
}

#[test]
fn openrouters_export_is_read_with_its_durations() {
    let export = "\
generation_id,created_at,tokens_prompt,tokens_completion,tokens_reasoning,tokens_cached,model_permaslug,streamed,\
generation_time_ms,time_to_first_token_ms
gen-1,2026-03-10 12:00:00.250,900,120,20,512,acme/big,true,2400,600
gen-2,2026-03-10 12:00:02.000,30,4,0,0,acme/big,false,50,700
";
    let shape = |row: &Row| {
        let [first, end] = [row.first_output, row.duration].map(|span| span.unwrap().as_millis());
        (row.at.as_millis(), row.input_tokens, row.output_tokens, row.sender.streams.unwrap(), first, end)
    };
    let rows = rows(export, "");
    assert_eq!(
        rows.iter().map(shape).collect::<Vec<_>>(),
        [(0, 900, 120, true, 600, 2400), (1750, 30, 4, false, 700, 750)]
    );
    assert_eq!(rows[0].sender.model.as_deref(), Some("acme/big"));
}

#[test]
fn conversations_are_found_by_their_ids_their_blocks_or_their_cached_tokens() {
    for (column, cells) in [
        ("Session ID", ["a", "b", "a", "b"]),
        ("hash_ids", ["[1, 2, 3, 4]", "[1, 5, 6, 7, 8, 9]", "[1, 2, 3, 10, 11]", "[1, 5, 6, 7, 8, 12, 13]"]),
        ("cached_tokens", ["0", "512", "1920", "3010"]),
    ] {
        let lines = [2000, 3000, 2500, 3500].iter().zip(cells).zip(1..);
        let lines: String = lines.map(|((input, cell), at)| format!("{at},{input},10,\"{cell}\"\n")).collect();
        let rows = rows(format!("time_s,input_tokens,output_tokens,{column}\n{lines}"), "");
        let turns: Vec<_> = rows.iter().map(|row| row.turn.as_ref().unwrap()).collect();
        assert!(rows.iter().zip(&turns).all(|(row, turn)| row.input_tokens == turn.tokens()), "{column}");
        assert!(turns[2].parts().starts_with(&turns[0].parts()) && turns[3].parts().starts_with(&turns[1].parts()));
        assert_ne!(turns[0].conversation, turns[1].conversation, "{column}");
    }
}
