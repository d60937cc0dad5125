//! Weirgate beside other gates, in real Envoy. docs/benchmarks.md gives the method.

mod adaptive;
mod agent_incident;
mod agent_turn;
mod agents;
mod agreement;
mod bursts;
mod cost;
mod crowd;
mod fairness;
mod fleet;
mod gate;
mod incident;
mod incidents;
mod names;
mod pools;
mod process;
mod replay;
mod report;
mod rig;
mod rivals;
mod routers;
mod traces;
mod wait;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use weirgate_cli::drill::raise_open_files_limit;

#[derive(Subcommand)]
enum Benchmark {
    /// CPU and latency per request, beside other gateways
    Overhead(cost::Options),
    /// CPU for an agent's turn of 425 KB, beside other gateways, and translated
    Turn(cost::Options),
    /// Envoy's CPU per request on 32 workers, against one
    Workers(cost::Options),
    /// Envoy's CPU for its start
    Start(cost::Options),
    /// Envoy's CPU per streamed chunk
    Stream(cost::Options),
    /// Envoy's CPU for bodies of 1 and 10 MB
    Bodies(cost::Options),
    /// CPU and memory with 10,000 waiters, and how soon a freed slot is taken
    Crowd,
    /// Who is served when capacity is scarce
    Incidents(incidents::Options),
    /// What agents get done on several replicas or accounts, beside other routers
    Agents(agents::Options),
    /// Envoy's CPU for a turn with 64 pools, and with 100,000 conversations
    Pools,
    /// How backlogged tenants share a pool
    Fairness,
    /// How the limit follows a provider that shrinks and grows
    Adaptive,
    /// How well the wait route foretells the wait
    Wait,
    /// Memory and metrics under 100,000 tenant and model names
    Names,
    /// How several Envoys share one limit, and what that adds to their CPU
    Fleet,
    /// Recorded traffic against a limit on tokens a minute
    Traces(traces::Options),
    /// The simulator beside real Envoy, on the four incidents
    Agreement(agreement::Options),
    /// How long `weirgate simulate` takes over traces, and over ten times their rows
    Replay(replay::Options),
}

/// With no command, runs every benchmark but those that need traces.
#[derive(Parser)]
#[command(bin_name = "./build.sh bench")]
struct Options {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true, global = true)]
    _bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    raise_open_files_limit();

    let all = || {
        use Benchmark::*;
        let (incidents, agreement) = (Parser::parse_from(["incidents"]), Parser::parse_from(["agreement"]));
        let costs =
            [Overhead, Turn, Workers, Start, Stream, Bodies].map(|benchmark| benchmark(Parser::parse_from(["cost"])));
        let others = [Crowd, Incidents(incidents), Fairness, Adaptive, Wait, Names, Fleet, Agreement(agreement)];
        costs.into_iter().chain(others).chain([Agents(Parser::parse_from(["agents"])), Pools]).collect()
    };
    for benchmark in options.benchmark.map_or_else(all, |one| vec![one]) {
        match benchmark {
            Benchmark::Overhead(options) => cost::overhead(&options).await?,
            Benchmark::Turn(options) => cost::turn(&options).await?,
            Benchmark::Workers(options) => cost::workers(&options).await?,
            Benchmark::Start(options) => cost::start(&options).await?,
            Benchmark::Stream(options) => cost::stream(&options).await?,
            Benchmark::Bodies(options) => cost::bodies(&options).await?,
            Benchmark::Crowd => crowd::run().await?,
            Benchmark::Incidents(options) => incidents::run(&options).await?,
            Benchmark::Agents(options) => agents::run(&options).await?,
            Benchmark::Pools => pools::run().await?,
            Benchmark::Fairness => fairness::run().await?,
            Benchmark::Adaptive => adaptive::run().await?,
            Benchmark::Wait => wait::run().await?,
            Benchmark::Names => names::run().await?,
            Benchmark::Fleet => {
                fleet::run().await?;
                cost::fleet().await?;
            }
            Benchmark::Traces(options) => traces::run(&options).await?,
            Benchmark::Agreement(options) => agreement::run(&options).await?,
            Benchmark::Replay(options) => replay::run(&options)?,
        }
    }
    Ok(())
}

/// Reads a flag that multiplies something.
fn factor(text: &str) -> Result<f64> {
    let factor = text.parse()?;
    ensure!((0.01..=1000.0).contains(&factor), "it must be from 0.01 to 1000");
    Ok(factor)
}
