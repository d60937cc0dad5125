//! Whether the `wait` route foretells the real wait under steady overload.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use weirgate_cli::traffic::{Caller, Ending, Flow, schedule};

use crate::report::{per_cent, quartiles, verdict};
use crate::rig::{Rig, Run, compare};

const COUNTED: Range<Duration> = Duration::from_secs(15)..Duration::from_secs(55);
/// The overload goes on while the last counted calls wait.
const LENGTH: Duration = Duration::from_secs(80);
/// In seconds. Below this, the trip through Envoy can't be told from a wait.
const NO_WAIT: f64 = 0.05;

/// A name, and each flow's class, tenant, load as a multiple of capacity, and median tokens.
struct Case(&'static str, &'static [(&'static str, &'static str, f64, f64)]);

const CASES: [Case; 5] = [
    Case("one tenant", &[("interactive", "chat", 1.5, 100.0)]),
    Case("long answers", &[("interactive", "chat", 2.0, 800.0)]),
    Case("weights 1 and 4", &[("interactive", "chat", 0.6, 100.0), ("interactive", "heavy", 1.2, 100.0)]),
    Case("loud and quiet", &[("interactive", "loud", 1.5, 100.0), ("interactive", "quiet", 0.12, 100.0)]),
    Case("two classes", &[("interactive", "chat", 0.35, 100.0), ("background", "etl", 1.5, 200.0)]),
];

pub async fn run() -> Result<()> {
    compare("The expected wait beside the real one. Target: within a factor of 2 for 90% of calls", &CASES).await
}

impl Run for Case {
    const SLOTS: usize = 16;
    const HEADER: &'static [&'static str] =
        &["overload", "calls", "median wait", "expected / real (quartiles)", "within 2 times", "target"];

    /// The route never says more than `max_wait`, so a queue that this bounded would flatter it.
    fn edit(&self, policy: &mut Value) {
        for class in ["interactive", "background"] {
            let terms = &mut policy["classes"][class];
            (terms["deadline"], terms["max_wait"], terms["max_queue"]) = (json!("5m"), json!("2m"), json!(48));
        }
        policy["tenants"]["heavy"] = json!({"weight": 4});
    }

    async fn play(&self, rig: Rig) -> Result<Vec<String>> {
        let flow = |&(class, tenant, load, median_tokens): &(_, _, f64, _)| {
            let caller = Caller { asks_wait: true, ..Caller::new(class, tenant) };
            Flow::new(caller, load * Self::SLOTS as f64, median_tokens)
        };
        let flows: Vec<_> = self.1.iter().map(flow).collect();
        let record = rig.play(schedule(&flows, Self::PACE, LENGTH, 1)?, LENGTH).await?;

        let arrivals: HashMap<_, _> = record.served().map(|(call, _, attempt)| (call.id, attempt.from)).collect();
        let mut waits = Vec::new();
        for (call, seen) in record.calls.iter().filter(|(call, _)| COUNTED.contains(&call.at)) {
            let (expected, started) = (seen.expected_wait.context("the wait route did not answer")?, seen.started());
            // A call that was neither refused nor served counts as a miss.
            let real = arrivals.get(&call.id).map_or(f64::INFINITY, |&arrival| (arrival - started).as_secs_f64());
            if !matches!(seen.ending(), Ending::Refused(_)) && real.max(expected.as_secs_f64()) >= NO_WAIT {
                waits.push((real, expected.as_secs_f64() / real));
            }
        }
        let [low, ratio, high] = quartiles(waits.iter().map(|&(_, ratio)| ratio));
        let close = waits.iter().filter(|(_, ratio)| (0.5..=2.0).contains(ratio)).count() as f64 / waits.len() as f64;
        Ok(vec![
            self.0.into(),
            waits.len().to_string(),
            format!("{:.1}s", quartiles(waits.iter().map(|&(real, _)| real))[1]),
            format!("{ratio:.2} ({low:.2} to {high:.2})"),
            per_cent(close),
            verdict(close >= 0.9),
        ])
    }
}
