//! `weirgate drill`: plays a scenario through real Envoy, against simulated providers on loopback.

mod command;
mod lag;
mod progress;
mod side;
mod stock;
mod store;

use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use futures_util::future::try_join;
use jiff::Timestamp;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::Instant;

pub use self::command::{Demo, Drill};
pub use self::lag::Lag;
use self::side::Side;
pub use self::stock::{Lane, stock_envoy};
use crate::envoy::Module;
use crate::evaluation::{Engine, Evaluation};
use crate::plan::Plan;
use crate::traffic::{Ending, Record};

/// Each takes about 100 MB.
const MOST_ENVOYS: i64 = 16;
/// In any one second of a drill.
const MOST_CALLS: usize = 1000;
const MOST_INPUT_TOKENS: u64 = 5_000_000;
/// Beyond these, the machine may have decided a verdict: our own latest timer, and the usual trip through Envoy.
const HARMLESS_LAG: Duration = Duration::from_millis(250);
const HARMLESS_TRIP: Duration = Duration::from_millis(50);

/// The Envoy that holds the filter.
#[derive(Args, Debug)]
pub struct Gateway {
    /// Envoy's worker threads
    #[arg(long, value_name = "N", default_value = "4")]
    pub workers: NonZeroU16,
    /// Spread the calls over a fleet of so many Envoys, with an etcd of its own ($ETCD, or from PATH)
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MOST_ENVOYS))]
    pub envoys: Option<u16>,
    /// The port of the first Envoy's admin pages and metrics, on loopback [default: any free one]
    #[arg(long, value_name = "N")]
    pub admin_port: Option<u16>,
    #[command(flatten)]
    pub module: Module,
}

/// Plays the plan through Weirgate and through its first-come-first-served twin at once.
pub async fn drill(plan: &Plan, gateway: &Gateway) -> Result<Evaluation> {
    raise_open_files_limit();
    let (ours, twin) = tokio::try_join!(Side::weirgate(plan, gateway), Side::twin(plan))?;

    let (start, started, mut lag) = (Instant::now(), Timestamp::now(), Lag::default());
    let playing = lag.during(try_join(ours.play(plan, start), twin.play(plan, start)));
    let (ours, twin) = progress::show(plan, start, playing).await?;

    let mut evaluation = Evaluation::judge(plan, Engine::Envoy, started, ours, twin)?;
    let trip = slow_trip(&evaluation.weirgate.record).filter(|trip| *trip > HARMLESS_TRIP);
    if let Some(lag) = lag.worst().filter(|lag| *lag > HARMLESS_LAG).max(trip) {
        let note =
            format!("This machine ran {lag:.0?} late at times, which may have made calls late. Try a quieter one.");
        eprintln!("warning: {note}");
        evaluation.notes.push(note);
    }
    Ok(evaluation)
}

/// The 90th percentile of the time from caller to provider, less the wait in a queue. Envoy can be short of CPU
/// while our own timers keep time.
fn slow_trip(record: &Record) -> Option<Duration> {
    let attempts = record.attempts_by_call();
    let trips = record.calls.iter().filter_map(|(call, seen)| match (&seen.tries[..], &attempts.get(&call.id)?[..]) {
        ([only], [arrival]) if only.ending == Ending::Whole => {
            Some(arrival.from.saturating_sub(only.sent + only.queued))
        }
        _ => None,
    });
    let mut trips: Vec<_> = trips.collect();
    trips.sort_unstable();
    trips.get(trips.len() * 9 / 10).copied()
}

/// Every queued call holds a connection. Where the limit cannot be raised, it may still be enough.
pub fn raise_open_files_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}

fn check_rate(plan: &Plan) -> Result<()> {
    for second in plan.calls.chunk_by(|one, next| one.at.as_secs() == next.at.as_secs()) {
        let (calls, tokens) = (second.len(), second.iter().map(|call| u64::from(call.input_tokens)).sum::<u64>());
        ensure!(
            calls <= MOST_CALLS && tokens <= MOST_INPUT_TOKENS,
            "the traffic reaches {calls} calls and {tokens} input tokens a second, and a drill plays at most \
             {MOST_CALLS} and {MOST_INPUT_TOKENS}; lower `load`, `input_tokens` or --max-slots, or use `weirgate simulate`"
        );
    }
    Ok(())
}
