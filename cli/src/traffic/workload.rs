//! Who calls, when, and for how long an answer.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand_distr::{Distribution, Gamma, LogNormal};

use super::Pace;

/// Of the gamma-distributed gaps between arrivals. Below 1, they are burstier than Poisson's.
const GAP_SHAPE: f64 = 0.5;
/// Of the log-normal output lengths.
const LENGTH_SIGMA: f64 = 0.6;
/// Makes a request's body about 2 KB.
const USUAL_INPUT_TOKENS: u32 = 462;

#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub class: String,
    pub tenant: String,
    pub model: String,
    pub streams: bool,
    /// It asks the `wait` route just before each call.
    pub asks_wait: bool,
    /// It hangs up if no output has come by then. It never retries.
    pub patience: Option<Duration>,
}

impl Caller {
    /// A patient caller that streams from the model `big`.
    pub fn new(class: &str, tenant: &str) -> Self {
        Self {
            class: class.into(),
            tenant: tenant.into(),
            model: "big".into(),
            streams: true,
            asks_wait: false,
            patience: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: u64,
    /// Since the start of the run.
    pub at: Duration,
    pub caller: Arc<Caller>,
    pub input_tokens: u32,
    pub output_tokens: u32,
}

impl Call {
    /// With a prompt of the usual size, at the start of the run.
    pub fn new(caller: impl Into<Arc<Caller>>, output_tokens: u32) -> Self {
        Self { id: 0, at: Duration::ZERO, caller: caller.into(), input_tokens: USUAL_INPUT_TOKENS, output_tokens }
    }

    pub fn tokens(&self) -> f64 {
        f64::from(self.input_tokens) + f64::from(self.output_tokens)
    }
}

/// One caller's steady, bursty demand.
#[derive(Clone, Debug)]
pub struct Flow {
    pub caller: Caller,
    /// How many slots it would keep busy on average, if every call were served.
    pub slots: f64,
    pub median_tokens: f64,
}

/// The calls that `flows` make during `length`, in order. One seed gives one schedule.
pub fn schedule(flows: &[Flow], pace: Pace, length: Duration, seed: u64) -> Result<Vec<Call>> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut calls = Vec::new();
    for flow in flows {
        let mean_tokens = flow.median_tokens * (LENGTH_SIGMA.powi(2) / 2.0).exp();
        let mean_gap = pace.mean_duration(mean_tokens).as_secs_f64() / flow.slots;
        let gaps = Gamma::new(GAP_SHAPE, mean_gap / GAP_SHAPE)?;
        let lengths = LogNormal::new(flow.median_tokens.ln(), LENGTH_SIGMA)?;

        let caller = Arc::new(flow.caller.clone());
        let mut at = Duration::ZERO;
        let arrivals = iter::repeat_with(|| {
            at += Duration::from_secs_f64(gaps.sample(&mut rng));
            Call { at, ..Call::new(caller.clone(), lengths.sample(&mut rng).ceil() as u32) }
        });
        calls.extend(arrivals.take_while(|call| call.at < length));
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
        let flow = Flow { caller: Caller::new("interactive", "acme"), slots: 32.0, median_tokens: 100.0 };
        schedule(&[flow], Pace::TYPICAL, Duration::from_secs(1000), seed).unwrap()
    }

    #[test]
    fn a_flow_offers_the_load_that_it_names() {
        let work: Duration = calls(1).iter().map(|call| Pace::TYPICAL.duration(call.output_tokens)).sum();
        let slots = work.as_secs_f64() / 1000.0;
        assert!((31.3..32.7).contains(&slots), "{slots}");
    }

    #[test]
    fn the_seed_decides_the_schedule() {
        assert!(calls(1) == calls(1));
        assert!(calls(1) != calls(2));
    }
}
