//! When calls come, and for how long an answer.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, Gamma, LogNormal};

use super::agent::Agent;
use super::pace::Pace;
use super::tasks::first_calls;
use super::workload::{Call, Caller, USUAL_INPUT_TOKENS};

/// Of the gamma-distributed gaps between arrivals. Below 1, they are burstier than Poisson's.
const GAP_SHAPE: f64 = 0.5;
/// Of the log-normal output lengths.
const LENGTH_SIGMA: f64 = 0.6;

/// Agents start within this time, or within a quarter of theirs.
const AGENTS_START: Duration = Duration::from_secs(6);

/// One caller's steady, bursty demand.
#[derive(Clone, Debug)]
pub struct Flow {
    pub caller: Caller,
    /// How many slots it would keep busy on average, if every call were served. Of agents, how many there are.
    pub slots: f64,
    pub median_tokens: f64,
    pub input_tokens: u32,
    pub during: Range<Duration>,
    /// Each call asks one of so many questions. With `None`, no two are alike.
    pub questions: Option<u32>,
}

impl Flow {
    /// With prompts of the usual size, for the whole run.
    pub fn new(caller: Caller, slots: f64, median_tokens: f64) -> Self {
        let during = Duration::ZERO..Duration::MAX;
        Self { caller, slots, median_tokens, input_tokens: USUAL_INPUT_TOKENS, during, questions: None }
    }

    pub fn mean_tokens(&self) -> f64 {
        self.median_tokens * (LENGTH_SIGMA.powi(2) / 2.0).exp()
    }

    pub fn calls_per_second(&self, pace: Pace) -> f64 {
        self.slots / pace.mean_duration(self.mean_tokens()).as_secs_f64()
    }
}

/// The calls that `flows` make during `length`, in order; of an agent, only its first. One seed gives one schedule.
pub fn schedule(flows: &[Flow], pace: Pace, length: Duration, seed: u64) -> Result<Vec<Call>> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut calls = Vec::new();
    for flow in flows {
        if let Some(agent) = &flow.caller.agent {
            let (from, until) = (flow.during.start, length.min(flow.during.end));
            let caller = Arc::new(Caller { agent: Some(Agent { until, ..agent.clone() }), ..flow.caller.clone() });
            let start = from..from + AGENTS_START.min(until.saturating_sub(from) / 4);
            calls.extend(first_calls(&caller, flow.slots.ceil() as usize, start, &mut rng));
            continue;
        }
        let gaps = Gamma::new(GAP_SHAPE, 1.0 / flow.calls_per_second(pace) / GAP_SHAPE)?;
        let lengths = LogNormal::new(flow.median_tokens.ln(), LENGTH_SIGMA)?;

        let caller = Arc::new(flow.caller.clone());
        let mut at = flow.during.start;
        let arrivals = iter::repeat_with(|| {
            at = at.saturating_add(Duration::try_from_secs_f64(gaps.sample(&mut rng)).unwrap_or(Duration::MAX));
            let output_tokens = lengths.sample(&mut rng).ceil() as u32;
            let question = flow.questions.map(|count| rng.random_range(0..count).into());
            Call { at, input_tokens: flow.input_tokens, question, ..Call::new(caller.clone(), output_tokens) }
        });
        calls.extend(arrivals.take_while(|call| call.at < length.min(flow.during.end)));
    }
    Ok(in_order(calls))
}

/// Sorts calls by their time, and numbers them from 0.
pub fn in_order(mut calls: Vec<Call>) -> Vec<Call> {
    calls.sort_by_key(|call| call.at);
    calls.into_iter().zip(0..).map(|(call, id)| Call { id, ..call }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls(seed: u64) -> Vec<Call> {
        let flow = Flow::new(Caller::new("interactive", "acme"), 32.0, 100.0);
        schedule(&[flow], Pace::TYPICAL, Duration::from_secs(1000), seed).unwrap()
    }

    #[test]
    fn a_flow_offers_the_load_that_it_names() {
        let work: Duration = calls(1).iter().map(|call| Pace::TYPICAL.duration(call.output_tokens)).sum();
        let slots = work.as_secs_f64() / 1000.0;
        assert!((31.3..32.7).contains(&slots), "{slots}");
    }

    #[test]
    fn a_vanishing_load_makes_no_calls() {
        let flow = Flow::new(Caller::new("interactive", "acme"), 1e-30, 100.0);
        assert!(schedule(&[flow], Pace::TYPICAL, Duration::from_secs(1000), 1).unwrap().is_empty());
    }

    #[test]
    fn the_seed_decides_the_schedule() {
        assert!(calls(1) == calls(1));
        assert!(calls(1) != calls(2));
    }
}
