//! Plays the same incidents in the simulator and in real Envoy, and prints how far their figures differ.

use std::num::NonZeroUsize;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use weirgate_cli::simulate::{Script, USUAL_START, play_first_come, play_policy};
use weirgate_cli::table::table;
use weirgate_cli::traffic::{Behaviour, Pace, Score};

use crate::gate::{self, Gate};
use crate::incident::{Incident, Shape};
use crate::incidents::{Run, length, measure, name};
use crate::report::verdict;

const MOST_POINTS: f64 = 3.0;

type Figure = fn(&Score) -> Option<f64>;
const FIGURES: [(&str, Figure); 3] = [
    ("protected on time", |score| score.on_time),
    ("useful capacity", |score| Some(score.useful)),
    ("background", |score| Some(score.background)),
];

#[derive(Parser)]
pub struct Options {
    /// Each seed gives one schedule of calls, the same for both
    #[arg(long, value_delimiter = ',', default_values_t = [1, 2, 3, 4])]
    seeds: Vec<u64>,
    #[command(flatten)]
    shape: Shape,
    /// How many runs to play at once [default: 8, and fewer above 16 slots]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
}

pub async fn run(Options { seeds, shape, jobs }: &Options) -> Result<()> {
    let mut runs = Vec::new();
    for &incident in Incident::value_variants() {
        for gate in [Gate::Weirgate, Gate::OneQueue] {
            runs.extend(seeds.iter().map(|&seed| Run { incident, gate, seed }));
        }
    }
    let simulated = runs.iter().map(|run| simulate(*run, *shape)).collect::<Result<Vec<_>>>()?;
    let (real, lag) = measure(&runs, *shape, *jobs).await?;

    let mut rows = Vec::new();
    for (at, run) in runs.iter().enumerate().step_by(seeds.len()) {
        for (title, figure) in FIGURES {
            let pairs = (at..at + seeds.len()).filter_map(|at| figure(&real[at]).zip(figure(&simulated[at])));
            let label = format!("{}, {}: {title}", name(run.incident), name(run.gate));
            rows.push(row(
                label,
                &pairs.map(|(real, simulated)| (real * 100.0, simulated * 100.0)).collect::<Vec<_>>(),
            ));
        }
    }
    println!("\nIn per cent, as the mean of {} seeds. Target: within {MOST_POINTS} points\n", seeds.len());
    println!("{}", table(&["", "Envoy", "simulator", "difference", "worst seed", "target"], rows));
    lag.print();
    Ok(())
}

fn simulate(run: Run, shape: Shape) -> Result<Score> {
    let (slots, calls) = (shape.slots.into(), run.calls(shape)?);
    let script = Script { calls: &calls, providers: &[Behaviour::healthy(slots, Pace::TYPICAL)], end: length(shape) };
    let policy = gate::sized_policy(slots)?;
    Ok(run.score(&match run.gate {
        Gate::OneQueue => play_first_come(script, gate::long_queue(slots)),
        _ => play_policy(script, policy.policy(), USUAL_START, run.seed)?,
    }))
}

fn row(label: String, pairs: &[(f64, f64)]) -> Vec<String> {
    let mean = |side: fn(&(f64, f64)) -> f64| pairs.iter().map(side).sum::<f64>() / pairs.len() as f64;
    let (real, simulated) = (mean(|pair| pair.0), mean(|pair| pair.1));
    let worst = pairs.iter().map(|(real, simulated)| (simulated - real).abs()).fold(0.0, f64::max);
    let figures = [format!("{real:.1}"), format!("{simulated:.1}"), format!("{:+.1}", simulated - real)];
    let is_met = (simulated - real).abs() <= MOST_POINTS;
    [label].into_iter().chain(figures).chain([format!("{worst:.1}"), verdict(is_met)]).collect()
}
