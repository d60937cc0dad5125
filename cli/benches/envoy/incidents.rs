//! Plays each incident through each gate, and prints the means over the seeds.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};
use weirgate_cli::table::table;
use weirgate_cli::traffic::{Driver, Pace, Provider, Record, Score, schedule};

use crate::gate::{Gate, Running};
use crate::incident::Incident;

/// Calls arrive from the start, but the time in which the queues fill is not counted.
const COUNTED: Range<Duration> = Duration::from_secs(6)..Duration::from_secs(40);
/// Lets the last foreground calls end.
const DRAIN: Duration = Duration::from_secs(6);
const LAG_PROBE: Duration = Duration::from_millis(20);

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// The gates to compare [default: all; haproxy only if it is installed]
    #[arg(long, value_enum, value_delimiter = ',')]
    gates: Vec<Gate>,
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Incident::value_variants().to_vec())]
    incidents: Vec<Incident>,
    /// Each seed gives one schedule of calls, the same for every gate
    #[arg(long, value_delimiter = ',', default_values_t = [1, 2, 3])]
    seeds: Vec<u64>,
    /// The provider's capacity. The load and every gate's limits follow it
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(4..=1000))]
    slots: u16,
    /// How many runs to play at once
    #[arg(long, default_value = "8")]
    jobs: NonZeroUsize,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    incident: Incident,
    gate: Gate,
    seed: u64,
}

pub async fn run(options: &Options) -> Result<()> {
    let slots = usize::from(options.slots);
    let gates = if options.gates.is_empty() { installed_gates() } else { options.gates.clone() };
    let mut runs = Vec::new();
    for &incident in &options.incidents {
        for &gate in gates.iter().filter(|&&gate| gate != Gate::Preemptible || incident == Incident::Flood) {
            runs.extend(options.seeds.iter().map(|&seed| Run { incident, gate, seed }));
        }
    }

    let (mut scores, mut lags) = (Vec::new(), Vec::new());
    let waves = runs.chunks(options.jobs.get());
    for (wave, number) in waves.clone().zip(1..) {
        eprintln!("Incidents: round {number} of {}, which takes {:?}", waves.len(), COUNTED.end + DRAIN);
        // Compiling the module is heavy, so no run begins until all of this round's gates are up.
        let rigs = try_join_all(wave.iter().map(|run| run.set_up(slots))).await?;
        let playing = try_join_all(wave.iter().zip(rigs).map(|(run, rig)| run.play(rig, slots)));
        tokio::select! {
            played = playing => scores.extend(played?),
            () = measure_lag(&mut lags) => {}
        }
    }

    let seeds = options.seeds.len();
    println!("\nIncidents on {slots} slots, in per cent: the mean (least to most) of {seeds} seeds");
    for &incident in &options.incidents {
        let rows = runs.chunks(seeds).zip(scores.chunks(seeds)).filter(|(runs, _)| runs[0].incident == incident);
        let header = [&name(incident), "protected on time", "useful capacity", "background", "thrown away"];
        println!("\n{}", table(&header, rows.map(|(runs, scores)| row(runs[0].gate, scores))));
    }
    lags.sort();
    if let Some(lag) = lags.get(lags.len() * 99 / 100) {
        println!("\nThe driver's timers ran {lag:.1?} late at the 99th percentile. Above 20ms, lower --jobs.\n");
    }
    Ok(())
}

impl Run {
    async fn set_up(self, slots: usize) -> Result<(Provider, Running)> {
        let provider = Provider::start(slots, Pace::TYPICAL)?;
        let gate = self.gate.start(&provider, slots).await.with_context(|| format!("{self:?}"))?;
        Ok((provider, gate))
    }

    async fn play(self, (provider, mut gate): (Provider, Running), slots: usize) -> Result<Score> {
        let calls = schedule(&self.incident.flows(slots), Pace::TYPICAL, COUNTED.end, self.seed)?;
        let start = Instant::now();
        let results = Driver::new(gate.address()).play(calls, start, start + COUNTED.end + DRAIN).await;
        gate.require_alive().with_context(|| format!("{self:?}"))?;
        let record = Record { start, slots, results, occupancies: provider.occupancies() };
        Ok(record.score(COUNTED, |caller| self.incident.protects(caller)))
    }
}

fn installed_gates() -> Vec<Gate> {
    let mut gates = Gate::value_variants().to_vec();
    if which::which("haproxy").is_err() {
        println!("HAProxy is left out of the comparison: install it on PATH to include it.");
        gates.retain(|&gate| gate != Gate::Haproxy);
    }
    gates
}

/// Shows whether the machine kept up. It runs until it is dropped.
async fn measure_lag(lags: &mut Vec<Duration>) {
    loop {
        let due = Instant::now() + LAG_PROBE;
        sleep_until(due).await;
        lags.push(due.elapsed());
    }
}

fn row(gate: Gate, scores: &[Score]) -> Vec<String> {
    let column = |share: fn(&Score) -> Option<f64>| {
        let mut figures: Vec<_> = scores.iter().filter_map(share).map(|share| share * 100.0).collect();
        figures.sort_by(f64::total_cmp);
        let mean = figures.iter().sum::<f64>() / figures.len() as f64;
        match figures[..] {
            [least, .., most] if least < most => format!("{mean:.1} ({least:.0} to {most:.0})"),
            [] => "no calls".to_owned(),
            _ => format!("{mean:.1}"),
        }
    };
    vec![
        name(gate),
        column(|score| score.on_time),
        column(|score| Some(score.useful)),
        column(|score| Some(score.background)),
        column(|score| Some(score.thrown_away)),
    ]
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
