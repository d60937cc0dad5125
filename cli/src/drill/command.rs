//! The arguments of `weirgate drill` and `weirgate demo`, and what the two print.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};

use super::drill;
use super::side::Gateway;
use crate::evaluation::{Evaluation, Headline};
use crate::humanize::{paragraph, time};
use crate::output::Output;
use crate::plan::{Plan, Staging};
use crate::policy_file::PolicyFile;
use crate::scenario::{BUILT_IN, DEFAULT_SCENARIO, Scenario};

/// With Envoy's start and the last calls' end, a drill then takes under a minute.
const LONGEST_BY_DEFAULT: Duration = Duration::from_secs(36);
const LONGEST: Duration = Duration::from_secs(3600);
const MAX_SPEED: f64 = 3000.0;
const DEMO_SPEED: f64 = 10.0;
/// A caller in demo.yaml.
const DEMO_CHAT: &str = "chat";
const MAX_SLOTS: u32 = 32;

#[derive(Args, Debug)]
pub struct Drill {
    /// A YAML or JSON file
    #[arg(required_unless_present_any = ["list", "print"])]
    policy: Option<PathBuf>,
    /// Built-in scenarios by name, or YAML files
    #[arg(default_value = DEFAULT_SCENARIO, value_parser = PathBufValueParser::new().try_map(Scenario::locate))]
    scenario: Vec<PathBuf>,
    /// Play every built-in scenario
    #[arg(long, conflicts_with = "scenario")]
    all: bool,
    /// List the built-in scenarios
    #[arg(long)]
    list: bool,
    /// Print a built-in scenario, as a start for your own
    #[arg(long, value_name = "NAME", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(BUILT_IN.map(|(name, _)| name)))]
    print: Option<String>,
    /// The model that callers ask for [default: the one that most fallbacks stand in for]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// How many times as fast as written [default: so that the scenario takes at most 36 seconds]
    #[arg(long, value_name = "N", value_parser = speed)]
    speed: Option<f64>,
    /// A larger pool is shrunk to this, and the rest of the policy with it
    #[arg(long, value_name = "N", default_value_t = MAX_SLOTS, value_parser = value_parser!(u32).range(1..=1000))]
    max_slots: u32,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    gateway: Gateway,
}

#[derive(Args, Debug)]
pub struct Demo {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    gateway: Gateway,
}

fn speed(text: &str) -> Result<f64> {
    let speed = text.parse().ok().filter(|speed| (1.0..=MAX_SPEED).contains(speed));
    speed.with_context(|| format!("give a number from 1 to {MAX_SPEED}"))
}

impl Drill {
    /// Whether every expectation held.
    pub async fn run(&self) -> Result<bool> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(name, _)| Some(*name) == self.print.as_deref()) {
            io::stdout().write_all(text.as_bytes())?;
            return Ok(true);
        }
        let Some(policy) = self.policy.as_ref().filter(|_| !self.list) else {
            for Scenario { name, written } in Scenario::built_in()? {
                writeln!(io::stdout(), "{name:18}{}", written.description())?;
            }
            return Ok(true);
        };

        let policy = PolicyFile::open(policy)?;
        let named = || self.scenario.iter().map(|name| Scenario::find(name)).collect::<Result<_>>();
        let scenarios = if self.all { Scenario::built_in()? } else { named()? };
        // A mistake in the last scenario should not cost the minutes of the others.
        let plan = |scenario: &Scenario| self.plan(&policy, scenario).with_context(|| scenario.name.clone());
        let plans = scenarios.iter().map(plan).collect::<Result<Vec<_>>>()?;
        let mut publisher = self.output.publisher(plans.len())?;
        for plan in &plans {
            publisher.add(play(plan, &self.gateway).await?)?;
        }
        publisher.finish()
    }

    fn plan(&self, policy: &PolicyFile, scenario: &Scenario) -> Result<Plan> {
        let fitting = scenario.written.length().div_duration_f64(LONGEST_BY_DEFAULT).max(1.0);
        let staging = Staging {
            seed: self.output.seed,
            model: self.model.clone(),
            speed: self.speed.unwrap_or(fitting),
            most_slots: Some(self.max_slots),
        };
        let plan = Plan::new(policy, scenario, &staging)?;
        ensure!(plan.length <= LONGEST, "a drill may take at most an hour; raise --speed, or use `weirgate simulate`");
        plan.check()?;
        super::check_rate(&plan).map(|()| plan)
    }
}

impl Demo {
    pub async fn run(&self) -> Result<bool> {
        let policy = PolicyFile::parse(include_bytes!("../../../envoy/policy.yaml"))?;
        let scenario = Scenario::parse("demo", include_bytes!("demo.yaml"))?;
        let staging = Staging { seed: self.output.seed, speed: DEMO_SPEED, ..Staging::default() };
        let (plan, mut publisher) = (Plan::new(&policy, &scenario, &staging)?, self.output.publisher(1)?);
        let result = play(&plan, &self.gateway).await?;
        publisher.add(Evaluation { headline: Headline::of(&result, DEMO_CHAT), ..result })?;
        publisher.finish()
    }
}

async fn play(plan: &Plan, gateway: &Gateway) -> Result<Evaluation> {
    eprintln!("\n{}", plan.title());
    let envoys = gateway.envoys.map_or("Envoy".into(), |count| format!("a fleet of {count} Envoys"));
    let rig = format!(
        "{} in {}, through {envoys} with {} workers, to simulated providers.",
        plan.traffic(),
        time(plan.length),
        gateway.workers
    );
    let alone = "One Envoy has the whole of each limit here; --envoys rehearses the fleet.".to_owned();
    let alone = Some(&alone).filter(|_| gateway.envoys.is_none() && !plan.fleet.is_null());
    [&rig].into_iter().chain(alone).chain(&plan.notes).for_each(|note| eprintln!("{}", paragraph(note, "  ")));
    drill(plan, gateway).await
}
