//! Whether backlogged tenants get the provider's time by their weights.

use std::array;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep_until;
use weirgate_cli::traffic::{Caller, Driver, Ending, Flow, schedule};

use crate::report::{per_cent, verdict};
use crate::rig::{Rig, Run, compare};

/// Each tenant is named after its weight.
const WEIGHTS: [u8; 3] = [1, 2, 4];
const MEDIAN_TOKENS: f64 = 60.0;
/// From the very start: whoever first finds the pool empty pays that back later, which would look unfair alone.
const COUNTED: Range<Duration> = Duration::ZERO..Duration::from_secs(120);
const TOLERANCE: f64 = 0.05;

/// The weights of the tenant whose answers are ten times as long, and of the one that is on one worker.
struct Case {
    long: Option<u8>,
    on_one_worker: Option<u8>,
}

pub async fn run() -> Result<()> {
    let cases = [None, Some(1), Some(4)].map(|long| [None, Some(4)].map(|on_one_worker| Case { long, on_one_worker }));
    let title = "Shares of slot time, for weights 1, 2 and 4. Target: each within 5% of 14.3%, 28.6% and 57.1%";
    compare(title, cases.as_flattened()).await
}

impl Run for Case {
    const SLOTS: usize = 16;
    const HEADER: &'static [&'static str] =
        &["ten times as long", "on one worker", "1", "2", "4", "worst error", "target"];

    fn edit(&self, policy: &mut Value) {
        policy["classes"]["interactive"] = json!({"deadline": "5m", "max_wait": "2m", "max_queue": 200});
        for weight in WEIGHTS {
            policy["tenants"][weight.to_string()] = json!({"weight": weight});
        }
    }

    async fn play(&self, rig: Rig) -> Result<Vec<String>> {
        let flows = WEIGHTS.map(|weight| {
            let median_tokens = MEDIAN_TOKENS * if self.long == Some(weight) { 10.0 } else { 1.0 };
            Flow::new(Caller::new("interactive", &weight.to_string()), 2.0 * Self::SLOTS as f64, median_tokens)
        });
        let calls = &schedule(&flows, Self::PACE, COUNTED.end, 1)?;
        let (address, start) = (rig.gate.address(), rig.start_clock());
        let end = start + COUNTED.end;

        // Each tenant keeps more calls open than the pool has slots, so it always has some waiting.
        let backlog = async |weight: u8| {
            let connect = if self.on_one_worker == Some(weight) { Driver::multiplexed } else { Driver::new };
            let driver = &connect(address, start);
            let own = stream::iter(calls.iter().filter(|call| call.caller.tenant == weight.to_string()));
            let made = own
                .take_until(sleep_until(end))
                .map(|call| async move { (call.clone(), driver.call(call, end).await) });
            made.buffer_unordered(2 * Self::SLOTS).collect::<Vec<_>>().await
        };
        let record = rig.record(join_all(WEIGHTS.map(backlog)).await.concat())?;
        let mut endings = record.calls.iter().map(|(_, seen)| seen.ending());
        if let Some(ending) = endings.find(|ending| !matches!(ending, Ending::Whole | Ending::Unfinished)) {
            bail!("a call was not answered: {ending:?}");
        }

        let times = flows.map(|flow| record.slot_share(&COUNTED, |call, _| *call.caller == flow.caller));
        let shares = times.map(|time| time / times.iter().sum::<f64>());
        let all_weights = f64::from(WEIGHTS.iter().sum::<u8>());
        let errors: [f64; 3] = array::from_fn(|i| (shares[i] * all_weights / f64::from(WEIGHTS[i]) - 1.0).abs());
        let mut row =
            [self.long, self.on_one_worker].map(|it| it.map_or("none".into(), |it| format!("weight {it}"))).to_vec();
        row.extend(shares.map(per_cent));
        row.push(per_cent(errors.into_iter().fold(0.0, f64::max)));
        row.push(verdict(errors.iter().all(|&error| error <= TOLERANCE)));
        Ok(row)
    }
}
