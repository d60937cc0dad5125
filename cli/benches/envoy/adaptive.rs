//! Whether `adaptive` follows a provider that silently loses most of its slots, and gets them back.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use weirgate_cli::traffic::{Behaviour, Caller, Effect, Fault, Flow, schedule};

use crate::report::{per_cent, verdict};
use crate::rig::{Rig, Run, compare};

const FEW_SLOTS: usize = 8;
const LOAD: f64 = 1.5;
const DROP: Range<Duration> = Duration::from_secs(15)..Duration::from_secs(85);
const GRACE: Duration = Duration::from_secs(10);
const RECOVERY_SECONDS: u64 = 60;
/// Capacity is back in use at the end of the first such span in which 90% of it was.
const SPAN: Duration = Duration::from_secs(5);

struct Case {
    median_tokens: f64,
    max_active: usize,
}

pub async fn run() -> Result<()> {
    let cases = [100.0, 800.0].map(|median_tokens| [32, 64].map(|max_active| Case { median_tokens, max_active }));
    let title =
        "A provider drops from 32 slots to 8 and returns. Target: under 5% get a 429, and 90% in use within 60 s";
    compare(title, cases.as_flattened()).await
}

impl Run for Case {
    const SLOTS: usize = 32;
    const HEADER: &'static [&'static str] =
        &["median tokens", "max_active", "attempts", "got a 429", "of 8 in use", "90% of 32 after", "target"];

    fn edit(&self, policy: &mut Value) {
        policy["pools"]["main"]["max_active"] = self.max_active.into();
        policy["pools"]["main"]["adaptive"] = json!({"min_active": 2});
        policy["classes"]["interactive"] = json!({"deadline": "2m", "max_wait": "10s", "max_queue": 100});
    }

    fn behaviour(&self) -> Behaviour {
        let effect = Effect::Throttle { capacity: FEW_SLOTS as f64 / Self::SLOTS as f64, retry_after: None };
        let faults = vec![Fault { during: DROP, share: 1.0, effect }];
        Behaviour { faults, ..Behaviour::healthy(Self::SLOTS, Self::PACE) }
    }

    async fn play(&self, rig: Rig) -> Result<Vec<String>> {
        let flow = Flow::new(Caller::new("interactive", "chat"), LOAD * Self::SLOTS as f64, self.median_tokens);
        let length = DROP.end + Duration::from_secs(RECOVERY_SECONDS);
        let record = rig.play(schedule(&[flow], Self::PACE, length, 1)?, length).await?;

        let in_use = |window| record.slot_share(&window, |_, _| true);
        let low = DROP.start + GRACE..DROP.end;
        let (attempts, rejected) = record.throttled(&low);
        let mut times = (SPAN.as_secs()..=RECOVERY_SECONDS).map(Duration::from_secs);
        let recovery = times.find(|&after| in_use(DROP.end + after - SPAN..DROP.end + after) >= 0.9);
        Ok(vec![
            self.median_tokens.to_string(),
            self.max_active.to_string(),
            attempts.to_string(),
            per_cent(rejected),
            per_cent(in_use(low) * Self::SLOTS as f64 / FEW_SLOTS as f64),
            recovery.map_or(format!("over {RECOVERY_SECONDS}s"), |after| format!("{after:?}")),
            verdict(rejected < 0.05 && recovery.is_some()),
        ])
    }
}
