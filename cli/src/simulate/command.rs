//! The arguments of `weirgate simulate`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};

use super::demand::{self, Demand};
use super::{capacity, simulate};
use crate::evaluation::Comparison;
use crate::humanize::{paragraph, time};
use crate::output::Output;
use crate::plan::Plan;
use crate::policy_file::PolicyFile;
use crate::scenario::{DEFAULT_SCENARIO, Scenario};
use crate::trace::{Source, Trace};

#[derive(Args, Debug)]
pub struct Simulate {
    /// A YAML or JSON file
    policy: PathBuf,
    /// Built-in scenarios by name, or YAML files [default: none with --trace, else background-flood]
    #[arg(value_parser = PathBufValueParser::new().try_map(Scenario::locate))]
    scenario: Vec<PathBuf>,
    /// Play every built-in scenario
    #[arg(long, conflicts_with = "scenario")]
    all: bool,
    /// Recorded traffic, as CSV or JSON Lines; repeat the flag to mix several. It replaces a scenario's usual load.
    /// The keys are class, tenant, workload, model, embeds, respond_async, time, decimal and period, as in `batch.csv,class=background`
    #[arg(long, value_name = "FILE[,KEY=VALUE]...")]
    trace: Vec<Source>,
    #[command(flatten)]
    demand: demand::Options,
    /// Play the same calls under this policy too. The exit status is still that of the first
    #[arg(long, value_name = "POLICY")]
    compare: Option<PathBuf>,
    /// Find the smallest size of a pool that meets --target [default: the pool that most calls ask for]
    #[arg(long, value_name = "POOL", require_equals = true, conflicts_with = "compare")]
    least_capacity: Option<Option<String>>,
    #[command(flatten)]
    output: Output,
}

impl Simulate {
    /// Whether every expectation held.
    pub fn run(&self) -> Result<bool> {
        let policy = PolicyFile::open(&self.policy)?;
        let rival = self.compare.as_deref().map(PolicyFile::open).transpose()?;
        let scenarios = self.scenarios()?;
        let mut publisher = self.output.publisher(scenarios.len())?;
        let traces = self.trace.iter().map(Trace::open).collect::<Result<Vec<_>>>()?;

        for scenario in scenarios {
            let demand = Demand::new(&self.demand, scenario, &traces, self.output.seed)?;
            let plan = demand.plan(&policy, None)?;
            announce(&plan);
            if let Some(pool) = &self.least_capacity {
                publisher.add(capacity::search(&demand, &policy, pool.as_deref())?)?;
            } else if let Some((rival, path)) = rival.as_ref().zip(self.compare.as_ref()) {
                let other = demand.plan(rival, Some(&policy)).with_context(|| path.display().to_string())?;
                publisher.add_comparison(Comparison {
                    policies: [&self.policy, path].map(|path| path.display().to_string()),
                    results: [simulate(&plan, demand.started)?, simulate(&other, demand.started)?],
                })?;
            } else {
                publisher.add(simulate(&plan, demand.started)?)?;
            }
        }
        publisher.finish()
    }

    /// `None` stands for the traces alone.
    fn scenarios(&self) -> Result<Vec<Option<Scenario>>> {
        let scenarios = match &self.scenario[..] {
            _ if self.all => Scenario::built_in()?,
            [] if !self.trace.is_empty() => return Ok(vec![None]),
            [] => vec![Scenario::find(DEFAULT_SCENARIO.as_ref())?],
            names => names.iter().map(|name| Scenario::find(name)).collect::<Result<_>>()?,
        };
        Ok(scenarios.into_iter().map(Some).collect())
    }
}

fn announce(plan: &Plan) {
    eprintln!("\n{}", plan.title());
    let rig = format!("{} in {}, on a fake clock.", plan.traffic(), time(plan.length));
    [&rig].into_iter().chain(&plan.notes).for_each(|note| eprintln!("{}", paragraph(note, "  ")));
    for event in &plan.events {
        eprintln!("  From {} to {}, {}.", time(event.during.start), time(event.during.end), event.label);
    }
    eprintln!();
}
