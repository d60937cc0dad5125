//! Times the whole of `weirgate simulate`: reading, both runs, the verdicts and the page.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use weirgate_cli::table::table;
use weirgate_cli::trace::{Source, Trace};

use crate::report::{quartiles, verdict};

const POLICY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../envoy/policy.yaml");
const COPIES: u32 = 10;
const ROUNDS: usize = 5;
const MOST_SECONDS: f64 = 2.0;
const MOST_GROWTH: f64 = 12.0;

#[derive(Args)]
pub struct Options {
    /// Absolute paths of traces. The last of several is background work
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

pub fn run(Options { files }: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let traces = files.iter().map(|path| Trace::open(&Source::of(path))).collect::<Result<Vec<_>>>()?;
    let period = traces.iter().map(Trace::span).max().unwrap_or_default();
    let longer =
        traces.iter().enumerate().map(|(at, trace)| repeat(trace, period, folder.path().join(format!("{at}.csv"))));
    let longer = longer.collect::<Result<Vec<_>>>()?;

    let report = folder.path().join("report.html");
    let rounds = (0..ROUNDS).map(|_| Ok([time(files, &report)?, time(&longer, &report)?]));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    let rows = ["wall clock", "CPU, all threads"].into_iter().enumerate().map(|(clock, title)| {
        let median = |figure: &dyn Fn(&[[f64; 2]; 2]) -> f64| quartiles(rounds.iter().map(figure))[1];
        let [once, tenfold] = [0, 1].map(|size| median(&|round| round[size][clock]));
        let growth = median(&|round| round[1][clock] / round[0][clock]);
        let figures = [format!("{once:.2} s"), format!("{tenfold:.2} s"), format!("{growth:.1}")];
        [title.into()]
            .into_iter()
            .chain(figures)
            .chain([verdict(once < MOST_SECONDS && growth <= MOST_GROWTH)])
            .collect()
    });
    let count: usize = traces.iter().map(|trace| trace.rows.len()).sum();
    println!("\nThe median of {ROUNDS} rounds. Target: under {MOST_SECONDS} s, and a ratio of at most {MOST_GROWTH}\n");
    println!("{}", table(&["", &format!("{count} rows"), &format!("{COPIES} times as many"), "ratio", "target"], rows));
    Ok(())
}

/// Writes the trace `COPIES` times, one after another.
fn repeat(trace: &Trace, period: Duration, path: PathBuf) -> Result<PathBuf> {
    let mut text = "timestamp,input_tokens,output_tokens\n".to_owned();
    for copy in 0..COPIES {
        let start = Timestamp::UNIX_EPOCH.checked_add(trace.start.unwrap_or_default() + period * copy)?;
        for row in &trace.rows {
            writeln!(text, "{},{},{}", start.checked_add(row.at)?, row.input_tokens, row.output_tokens)?;
        }
    }
    fs::write(&path, text)?;
    Ok(path)
}

/// Seconds on the wall clock, and of CPU.
fn time(files: &[PathBuf], report: &Path) -> Result<[f64; 2]> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weirgate"));
    command.args(["simulate", POLICY, "--report"]).arg(report);
    for (at, file) in files.iter().enumerate() {
        let class = if at > 0 && at + 1 == files.len() { "background" } else { "interactive" };
        command.arg(format!("--trace={},class={class}", file.display()));
    }
    let (cpu, start) = (cpu_of_children()?, Instant::now());
    let output = command.output()?;
    let seconds = [start.elapsed().as_secs_f64(), cpu_of_children()? - cpu];
    // A failed verdict also exits with 1, but only a whole run writes the page.
    ensure!(fs::remove_file(report).is_ok(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(seconds)
}

/// Linux's `cutime` and `cstime`, which count hundredths of a second.
fn cpu_of_children() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat").context("this benchmark needs Linux")?;
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    Ok(after_name.split_whitespace().skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}
