//! A machine's speed drifts, so gates take turns in many short bursts, and each round gives one ratio.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rand::seq::SliceRandom;
use tokio::time::Instant;
use weirgate_cli::traffic::{Call, Driver, Ending, Posting};

use crate::gate::Running;
use crate::process::cpu_time;
use crate::report::{quartiles, verdict};

pub const ROUNDS: usize = 36;
const WARM_UP_ROUNDS: usize = 6;
const BURST: Duration = Duration::from_millis(220);
const CALL_LIMIT: Duration = Duration::from_secs(60);

pub struct Side {
    pub name: String,
    pub gate: Running,
    driver: Driver,
}

pub struct Burst {
    pub cpu: Duration,
    pub latencies: Vec<Duration>,
    pub pieces: u32,
}

impl Burst {
    pub fn cpu_per_call(&self) -> f64 {
        micros(self.cpu) / self.latencies.len() as f64
    }

    pub fn latency(&self) -> f64 {
        quartiles(self.latencies.iter().copied().map(micros))[1]
    }
}

pub fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

impl Side {
    pub fn new(name: impl Into<String>, gate: impl Into<Running>) -> Self {
        let gate = gate.into();
        Self { name: name.into(), driver: Driver::new(gate.address(), Instant::now()), gate }
    }

    pub fn posting(mut self, posting: Posting) -> Self {
        self.driver.posting = Some(posting);
        self
    }

    /// Every connection calls again and again until the burst's time is up.
    async fn burst(&self, call: &Call, connections: usize) -> Result<Burst> {
        let cpu_before = cpu_time(self.gate.pid())?;
        let end = Instant::now() + BURST;
        let connection = || async move {
            let mut calls = Vec::new();
            while calls.is_empty() || Instant::now() < end {
                let start = Instant::now();
                let seen = self.driver.call(call, start + CALL_LIMIT).await;
                ensure!(*seen.ending() == Ending::Whole, "{} did not answer a call: {:?}", self.name, seen.ending());
                calls.push((start.elapsed(), seen.last().pieces));
            }
            Ok(calls)
        };
        let calls = try_join_all((0..connections).map(|_| connection())).await?.concat();
        Ok(Burst {
            cpu: cpu_time(self.gate.pid())?.saturating_sub(cpu_before),
            latencies: calls.iter().map(|&(latency, _)| latency).collect(),
            pieces: calls.iter().map(|&(_, pieces)| pieces).sum(),
        })
    }
}

/// The bursts of each turn, round by round. Within a round the order is random.
pub async fn race(turns: &[(&Side, &Call)], connections: usize, rounds: usize) -> Result<Vec<Vec<Burst>>> {
    let mut order: Vec<_> = (0..turns.len()).collect();
    let mut bursts: Vec<_> = turns.iter().map(|_| Vec::new()).collect();
    for _ in 0..WARM_UP_ROUNDS + rounds {
        order.shuffle(&mut rand::rng());
        for &at in &order {
            bursts[at].push(turns[at].0.burst(turns[at].1, connections).await?);
        }
    }
    Ok(bursts.iter_mut().map(|bursts| bursts.split_off(WARM_UP_ROUNDS)).collect())
}

/// The same call at every side, for the usual rounds.
pub async fn race_all(sides: &[Side], call: &Call, connections: usize) -> Result<Vec<Vec<Burst>>> {
    race(&sides.iter().map(|side| (side, call)).collect::<Vec<_>>(), connections, ROUNDS).await
}

/// The medians of two sides' figures, and the quartiles of their ratio.
pub struct Comparison {
    pub base: f64,
    pub other: f64,
    pub ratio: [f64; 3],
}

impl Comparison {
    pub fn of<T>(base: &[T], other: &[T], measure: impl Fn(&T) -> f64) -> Self {
        Self {
            base: quartiles(base.iter().map(&measure))[1],
            other: quartiles(other.iter().map(&measure))[1],
            ratio: quartiles(base.iter().zip(other).map(|(base, other)| measure(other) / measure(base))),
        }
    }

    pub fn ratio_text(&self) -> String {
        let [low, ratio, high] = self.ratio;
        format!("{ratio:.2} ({low:.2} to {high:.2})")
    }

    pub fn verdict(&self, target: f64) -> String {
        format!("{target}: {}", verdict(self.ratio[1] <= target))
    }

    /// For figures in microseconds.
    pub fn row(&self, name: &str, target: f64) -> Vec<String> {
        let [base, other] = [self.base, self.other].map(|time| format!("{time:.1} µs"));
        vec![name.into(), base, other, self.ratio_text(), self.verdict(target)]
    }
}
