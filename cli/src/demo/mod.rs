//! `weirgate demo`: a short overload and an outage, through real Envoy.

mod report;

use std::num::NonZeroU16;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep_until};

use crate::envoy::{self, Envoy, Module, Ports};
use crate::policy_file::PolicyFile;
use crate::traffic::{Caller, Driver, Ending, Flow, Pace, Provider, schedule};

/// Of each provider, as in policy.yaml.
const SLOTS: usize = 8;
/// Class, tenant, and demand as a multiple of the main provider's capacity.
const DEMAND: [(&str, &str, f64); 3] =
    [("critical", "oncall", 0.15), ("interactive", "chat", 0.45), ("background", "etl", 1.4)];
const MEDIAN_TOKENS: f64 = 60.0;
const LENGTH: Duration = Duration::from_secs(12);
const OUTAGE: Range<Duration> = Duration::from_secs(5)..Duration::from_secs(7);
const DRAIN_LIMIT: Duration = Duration::from_secs(15);
const SEED: u64 = 1;

pub async fn demo(module: &Module) -> Result<()> {
    module.require()?;
    let main = Provider::start(SLOTS, Pace::TYPICAL)?;
    let spare = Provider::start(SLOTS, Pace::TYPICAL)?;
    let policy = PolicyFile::parse(include_bytes!("policy.yaml"))?.edit(|policy| {
        policy["pools"]["main"]["url"] = main.url().into();
        policy["pools"]["spare"]["url"] = spare.url().into();
    })?;
    let envoy = Envoy::start(&envoy::render(&policy, Ports::ANY_ON_LOOPBACK, module)?, NonZeroU16::new(4)).await?;

    let flows = DEMAND.map(|(class, tenant, load)| Flow {
        caller: Caller::new(class, tenant),
        slots: load * SLOTS as f64,
        median_tokens: MEDIAN_TOKENS,
    });
    let calls = schedule(&flows, Pace::TYPICAL, LENGTH, SEED)?;
    let load: f64 = DEMAND.iter().map(|(.., load)| load).sum();
    println!("Envoy is running with Weirgate, in front of a simulated provider with {SLOTS} slots.");
    println!("For {LENGTH:?}, callers ask for {load:.1} times what it can serve.");
    println!("Critical and interactive calls may fall back to a spare provider; background calls may not.\n");

    let start = Instant::now();
    let outage = async {
        for (at, is_down, news) in [(OUTAGE.start, true, "goes down"), (OUTAGE.end, false, "is back")] {
            sleep_until(start + at).await;
            main.set_down(is_down);
            println!("At {at:?}, the provider {news}.");
        }
    };
    let driver = Driver::new(envoy.address);
    let (results, ()) = tokio::join!(driver.play(calls, start, start + LENGTH + DRAIN_LIMIT), outage);

    println!("\n{}", report::report(&DEMAND.map(|(class, ..)| class), &results));
    println!("The provider had at most {} calls at once.", main.peak_demand());
    ensure!(results.iter().any(|(_, outcome)| outcome.ending == Ending::Whole), "no call was answered");
    Ok(())
}
