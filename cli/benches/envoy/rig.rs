//! Weirgate on several workers, in front of a provider of its own.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::time::Instant;
use weirgate_cli::drill::Lag;
use weirgate_cli::table::table;
use weirgate_cli::traffic::{Behaviour, Call, Driver, Outcome, Pace, Provider, Record};

use crate::gate::{self, Running, WEIRGATE_WORKERS};

pub struct Rig {
    provider: Provider,
    pub gate: Running,
    slots: usize,
}

/// One row of a benchmark's table.
pub trait Run {
    const SLOTS: usize;
    const PACE: Pace = Pace::TYPICAL;
    const HEADER: &'static [&'static str];

    /// Changes policy.yaml for this run.
    fn edit(&self, policy: &mut Value);

    fn behaviour(&self) -> Behaviour {
        Behaviour::healthy(Self::SLOTS, Self::PACE)
    }

    async fn play(&self, rig: Rig) -> Result<Vec<String>>;
}

/// Plays all `runs` at once, and prints their table.
pub async fn compare<R: Run>(title: &str, runs: &[R]) -> Result<()> {
    println!("\n{title}\n");
    // Compiling the module is heavy, so no run begins until every gate is up.
    let rigs = try_join_all(runs.iter().map(Rig::start)).await?;
    let mut lag = Lag::default();
    let rows = lag.during(try_join_all(runs.iter().zip(rigs).map(|(run, rig)| run.play(rig)))).await?;
    println!("{}", table(R::HEADER, rows));
    lag.print();
    Ok(())
}

impl Rig {
    async fn start<R: Run>(run: &R) -> Result<Self> {
        let provider = Provider::start(run.behaviour())?;
        let policy = gate::policy(&provider, R::SLOTS)?.edit(|policy| run.edit(policy))?;
        Ok(Self { gate: Running::Envoy(gate::weirgate(policy, WEIRGATE_WORKERS).await?), provider, slots: R::SLOTS })
    }

    /// The run's times count from now.
    pub fn start_clock(&self) -> Instant {
        let start = Instant::now();
        self.provider.start_clock(start);
        start
    }

    /// Makes each call at its time, and hangs up on those still open after `length`.
    pub async fn play(self, calls: Vec<Call>, length: Duration) -> Result<Record> {
        let start = self.start_clock();
        let results = Driver::new(self.gate.address(), start).play(calls, start + length).await;
        self.record(results)
    }

    pub fn record(mut self, results: Vec<(Call, Outcome)>) -> Result<Record> {
        self.gate.require_alive()?;
        Ok(Record::new(results, [(self.slots, self.provider.attempts())]))
    }
}
