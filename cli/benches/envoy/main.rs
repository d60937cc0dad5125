//! Weirgate beside other gates, in real Envoy. docs/benchmarks.md gives the method.

mod cost;
mod gate;
mod incident;
mod incidents;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// Envoy's CPU and added latency per request
    Overhead,
    /// Envoy's CPU per streamed chunk
    Stream,
    /// Who is served when capacity is scarce
    Incidents,
}

#[derive(Parser)]
#[command(bin_name = "./build.sh bench")]
struct Options {
    #[arg(value_enum, default_values_t = Benchmark::value_variants().to_vec())]
    benchmarks: Vec<Benchmark>,
    #[command(flatten, next_help_heading = "Options of `incidents`")]
    incidents: incidents::Options,
    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    // Every queued call holds a connection. Where the limit cannot be raised, it may still be enough.
    let open_files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files }).ok();

    for benchmark in options.benchmarks {
        match benchmark {
            Benchmark::Overhead => cost::overhead().await?,
            Benchmark::Stream => cost::stream().await?,
            Benchmark::Incidents => incidents::run(&options.incidents).await?,
        }
    }
    Ok(())
}
