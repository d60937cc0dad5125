//! Plays each incident with agents through each gate, and prints the means over the seeds.

use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use futures_util::future::try_join_all;
use tokio::time::Instant;
use weirgate_cli::drill::Lag;
use weirgate_cli::table::table;
use weirgate_cli::traffic::{Driver, Provider, Record};

use crate::agent_incident::{Incident, Run, Score, Setting};
use crate::gate::{self, Running, WEIRGATE_WORKERS};
use crate::incidents::name;
use crate::routers;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Gate {
    Weirgate,
    /// The filter's core on a fake clock
    Simulated,
    /// Its program scheduler, given a session header, the cache's size and the reading speed
    VllmRouter,
    /// With `cache_aware`
    Smg,
}

#[derive(Parser)]
pub struct Options {
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = [Gate::Weirgate, Gate::VllmRouter, Gate::Smg])]
    gates: Vec<Gate>,
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Incident::value_variants().to_vec())]
    incidents: Vec<Incident>,
    /// Each seed gives the same tasks to every gate
    #[arg(long, value_delimiter = ',', default_values_t = [1, 2, 3])]
    seeds: Vec<u64>,
    #[command(flatten)]
    setting: Setting,
    /// How many runs to play at once
    #[arg(long, default_value = "8")]
    jobs: NonZeroUsize,
}

pub async fn run(options: &Options) -> Result<()> {
    let mut runs = Vec::new();
    for &incident in &options.incidents {
        for &gate in &options.gates {
            runs.extend(options.seeds.iter().map(|&seed| (gate, Run { incident, setting: options.setting, seed })));
        }
    }
    let (waves, mut scores, mut lag) = (runs.chunks(options.jobs.get()), Vec::new(), Lag::default());
    for (wave, number) in waves.clone().zip(1..) {
        eprintln!("Agents: round {number} of {}", waves.len());
        // Starting a gate is heavy, so no run begins until all of this round's are up.
        let rigs = try_join_all(wave.iter().map(|&(gate, run)| set_up(gate, run))).await?;
        scores.extend(lag.during(try_join_all(wave.iter().zip(rigs).map(|(run, rig)| play(*run, rig)))).await?);
    }
    let seeds = options.seeds.len();
    println!("\nIncidents with agents: the mean of {seeds} seeds, and their longest wait of a new conversation\n");
    let header = ["incident", "gate", "turns a second", "chat on time", "tasks", "cached", "429s", "longest wait"];
    println!("{}", table(&header, runs.chunks(seeds).zip(scores.chunks(seeds)).map(|(runs, it)| row(runs[0], it))));
    lag.print();
    Ok(())
}

enum Rig {
    Real(Vec<Provider>, Box<Running>),
    Simulated(Record),
}

async fn set_up(gate: Gate, run: Run) -> Result<Rig> {
    let behaviours = run.providers();
    let providers = behaviours.iter().cloned().map(Provider::start).collect::<Result<Vec<_>, _>>()?;
    let urls: Vec<_> = providers.iter().map(Provider::url).collect();
    let running = match gate {
        Gate::Simulated => return run.simulate().map(Rig::Simulated),
        Gate::Weirgate => gate::weirgate(run.policy(&urls)?, WEIRGATE_WORKERS).await?.into(),
        Gate::VllmRouter => routers::vllm_router(&urls, Some(&behaviours[0])).await?,
        Gate::Smg => routers::smg(&urls).await?,
    };
    Ok(Rig::Real(providers, running.into()))
}

async fn play((gate, run): (Gate, Run), rig: Rig) -> Result<Score> {
    let (providers, mut running) = match rig {
        Rig::Real(providers, running) => (providers, running),
        Rig::Simulated(record) => return Ok(run.score(&record)),
    };
    let (calls, start) = (run.calls((gate == Gate::VllmRouter).then_some("x-session-id"))?, Instant::now());
    providers.iter().for_each(|provider| provider.start_clock(start));
    let results = Driver::new(running.address(), start).play(calls, start + run.end()).await;
    running.require_alive().with_context(|| format!("{gate:?} in {run:?}"))?;
    let slots = run.providers().into_iter().map(|behaviour| behaviour.slots);
    Ok(run.score(&Record::new(results, slots.zip(providers.iter().map(Provider::attempts)))))
}

fn row((gate, run): (Gate, Run), scores: &[Score]) -> Vec<String> {
    let mean = |figure: fn(&Score) -> f64| scores.iter().map(figure).sum::<f64>() / scores.len() as f64;
    let longest = scores.iter().map(|score| score.agents.longest_first_wait).max().unwrap_or_default();
    vec![
        name(run.incident),
        name(gate),
        format!("{:.1}", mean(|score| score.turns_a_second)),
        format!("{:.1}%", 100.0 * mean(|score| score.chat_on_time)),
        format!("{:.0}", mean(|score| score.agents.finished as f64)),
        format!("{:.0}%", 100.0 * mean(|score| score.agents.cached)),
        format!("{:.1}%", 100.0 * mean(|score| score.throttled)),
        format!("{longest:.1?}"),
    ]
}
