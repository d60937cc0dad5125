//! Plays each incident through each gate, and prints the means over the seeds.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use futures_util::future::try_join_all;
use tokio::time::Instant;
use weirgate_cli::drill::Lag;
use weirgate_cli::table::table;
use weirgate_cli::traffic::{Behaviour, Call, Driver, Pace, Provider, Record, Score, schedule};

use crate::gate::{Gate, Running};
use crate::incident::{Incident, Shape};

/// Calls arrive from the start, but the time in which the queues fill is not counted.
const COUNTED: Range<Duration> = Duration::from_secs(6)..Duration::from_secs(40);
/// The last foreground calls get time to end: enough for this many median answers.
const DRAIN_ANSWERS: u32 = 12;
/// By default, runs with this many slots in all are played at once.
const SLOTS_AT_ONCE: usize = 128;

#[derive(Parser)]
pub struct Options {
    /// The gates to compare [default: all; haproxy only if it is installed]
    #[arg(long, value_enum, value_delimiter = ',')]
    gates: Vec<Gate>,
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Incident::value_variants().to_vec())]
    incidents: Vec<Incident>,
    /// Each seed gives one schedule of calls, the same for every gate
    #[arg(long, value_delimiter = ',', default_values_t = [1, 2, 3])]
    seeds: Vec<u64>,
    #[command(flatten)]
    shape: Shape,
    /// How many runs to play at once [default: 8, and fewer above 16 slots]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub incident: Incident,
    pub gate: Gate,
    pub seed: u64,
}

pub async fn run(options: &Options) -> Result<()> {
    let (shape, slots) = (options.shape, usize::from(options.shape.slots));
    let gates = if options.gates.is_empty() { installed_gates() } else { options.gates.clone() };
    let mut runs = Vec::new();
    for &incident in &options.incidents {
        for &gate in gates.iter().filter(|&&gate| gate != Gate::Preemptible || incident == Incident::Flood) {
            runs.extend(options.seeds.iter().map(|&seed| Run { incident, gate, seed }));
        }
    }
    let (scores, lag) = measure(&runs, shape, options.jobs).await?;

    let seeds = options.seeds.len();
    println!("\nIncidents on {slots} slots, in per cent: the mean (least to most) of {seeds} seeds");
    for &incident in &options.incidents {
        let rows = runs.chunks(seeds).zip(scores.chunks(seeds)).filter(|(runs, _)| runs[0].incident == incident);
        let header = [&name(incident), "protected on time", "useful capacity", "background", "thrown away"];
        println!("\n{}", table(&header, rows.map(|(runs, scores)| row(runs[0].gate, scores))));
    }
    lag.print();
    Ok(())
}

/// Plays the runs in real Envoy, `jobs` at a time.
pub async fn measure(runs: &[Run], shape: Shape, jobs: Option<NonZeroUsize>) -> Result<(Vec<Score>, Lag)> {
    let (slots, mut scores, mut lag) = (usize::from(shape.slots), Vec::new(), Lag::default());
    let waves = runs.chunks(jobs.map_or((SLOTS_AT_ONCE / slots).clamp(1, 8), NonZeroUsize::get));
    for (wave, number) in waves.clone().zip(1..) {
        eprintln!("Incidents: round {number} of {}, which takes {:?}", waves.len(), length(shape));
        // Compiling the module is heavy, so no run begins until all of this round's gates are up.
        let rigs = try_join_all(wave.iter().map(|run| run.set_up(slots))).await?;
        let playing = try_join_all(wave.iter().zip(rigs).map(|(run, rig)| run.play(rig, shape)));
        scores.extend(lag.during(playing).await?);
    }
    Ok((scores, lag))
}

pub fn length(shape: Shape) -> Duration {
    COUNTED.end + Pace::TYPICAL.duration(shape.foreground_tokens.max(100) * DRAIN_ANSWERS)
}

impl Run {
    pub fn calls(self, shape: Shape) -> Result<Vec<Call>> {
        schedule(&self.incident.flows(shape), Pace::TYPICAL, COUNTED.end, self.seed)
    }

    pub fn score(self, record: &Record) -> Score {
        record.score(&COUNTED, |caller| self.incident.protects(caller))
    }

    async fn set_up(self, slots: usize) -> Result<(Provider, Running)> {
        let provider = Provider::start(Behaviour::healthy(slots, Pace::TYPICAL))?;
        let gate = self.gate.start(&provider, slots).await.with_context(|| format!("{self:?}"))?;
        Ok((provider, gate))
    }

    async fn play(self, (provider, mut gate): (Provider, Running), shape: Shape) -> Result<Score> {
        let calls = self.calls(shape)?;
        let start = Instant::now();
        provider.start_clock(start);
        let results = Driver::new(gate.address(), start).play(calls, start + length(shape)).await;
        gate.require_alive().with_context(|| format!("{self:?}"))?;
        Ok(self.score(&Record::new(results, [(shape.slots.into(), provider.attempts())])))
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

pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
